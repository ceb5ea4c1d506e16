// What every kernel starts from. All that is particular to a GPU comes through intrinsics.cuh and
// hopper.cuh, so the tests can run the same kernels on the host by replacing those two.
#pragma once

#include "intrinsics.cuh"
#include "scalar_functions.hpp"

using namespace hotloop;

/// Division of 31-bit numbers by one that is fixed at launch, as a multiplication.
struct Divisor {
  unsigned multiplier;
  unsigned shift;
};

inline int divide(int number, Divisor divisor) {
  const auto bits = static_cast<unsigned>(number);
  return static_cast<int>((multiply_high(bits, divisor.multiplier) + bits) >> divisor.shift);
}

template <class T>
inline T floor_divide(T a, T b) {
  return b <= 0 ? 0 : a / b - (a % b < 0 ? 1 : 0);
}

template <class T>
constexpr T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

inline int own_lane() { return static_cast<int>(threadIdx.x % 32); }

/// Within 2e-7, in half the instructions of `erff`, which must keep its precision near 0 as well.
/// The polynomial is a minimax fit of log2(erfc(t)) / t up to 4, past which erf rounds to 1.
inline float one_plus_erf(float x) {
  constexpr float kTerms[] = {1.00210892e-4F, -4.61516602e-4F, -2.30235468e-3F, 2.94526277e-2F,
                              -0.148963721F,  -0.918328634F,   -1.62791373F};
  const float t = scalar::minimum(fabsf(x), 4.0F);
  float power = kTerms[0];
#pragma unroll
  for (int term = 1; term < 7; ++term) power = power * t + kTerms[term];
  return 1 + copysignf(1 - fast_exp2(power * t), x);
}

/// `x / divisor` for a finite divisor of at least 1, to the last bit unless the result is nearly
/// subnormal. `/` branches on that case, which keeps an epilogue's elements from overlapping.
inline float divide_by_constant(float x, float divisor) {
  const float reciprocal = 1 / divisor;
  const float guess = x * reciprocal;
  const float rest = fmaf(-guess, divisor, x);
  return fabsf(rest) > 0 ? fmaf(rest, reciprocal, guess) : guess;
}

/// Elements that are loaded or stored with one instruction.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount > 16 ? 16 : sizeof(T) * kCount) Pack {
  T lane[kCount];
};

template <int kCount, class T>
inline Pack<T, kCount> load_pack(const T* from) {
  return *reinterpret_cast<const Pack<T, kCount>*>(from);
}

template <int kCount, class T>
inline void store_pack(T* to, const Pack<T, kCount>& pack) {
  *reinterpret_cast<Pack<T, kCount>*>(to) = pack;
}

/// The value held by the lane whose number differs from this one's by `mask`, for any type.
template <class T>
inline T exchange(T value, int mask) {
  unsigned words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
  for (unsigned& word : words) word = shuffle_xor(word, mask);
  memcpy(&value, words, sizeof(T));
  return value;
}
