// float32 functions without calls or branches, so that loops over them vectorise. Each is within
// 4e-7 of the true value, relatively, and treats NaN and the infinities as the C library does.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace hotloop::cpu::math {

/// Works on the bits, so that no compiler makes branches of several of these in a row.
inline float choose(bool condition, float if_true, float if_false) {
  const uint32_t mask = -static_cast<uint32_t>(condition);
  return std::bit_cast<float>((std::bit_cast<uint32_t>(if_true) & mask) |
                              (std::bit_cast<uint32_t>(if_false) & ~mask));
}

inline float minimum(float a, float b) { return choose(a != a, a, a < b ? a : b); }
inline float maximum(float a, float b) { return choose(a != a, a, a > b ? a : b); }

/// The highest power's coefficient comes first.
template <class... Coefficients>
inline float polynomial(float x, float total, Coefficients... lower) {
  ((total = total * x + lower), ...);
  return total;
}

inline float power_of_two(int32_t exponent) {
  return std::bit_cast<float>(static_cast<uint32_t>(exponent + 127) << 23);
}

inline float exp(float x) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves an integer in the low bits.
  const bool vanishes = x < -104;        // Computing these would be slow, as subnormals are.
  const float capped = x > 89 ? 89 : x;
  const float bounded = vanishes ? 0 : capped;
  const float shifted = bounded * 1.442695F + kRounder;
  const float doublings = shifted - kRounder;
  const float rest = bounded - doublings * 0x1.62e4p-1F - doublings * 1.4286068e-6F;
  const float mantissa = polynomial(rest, 0.0013751318F, 0.008368969F, 0.04166954F, 0.16666518F,
                                    0.49999988F, 1.0F, 1.0F);
  const auto exponent =
      static_cast<int32_t>(std::bit_cast<uint32_t>(shifted) - std::bit_cast<uint32_t>(kRounder));
  const int32_t half = exponent >> 1;
  const float result = mantissa * power_of_two(half) * power_of_two(exponent - half);
  return vanishes ? 0 : result;
}

inline float log(float x) {
  const bool is_subnormal = x < 0x1p-126F;
  const auto bits = std::bit_cast<uint32_t>(choose(is_subnormal, x * 0x1p24F, x));
  // x is a power of two times a number between the root of a half and the root of two.
  const int32_t exponent = static_cast<int32_t>(bits - std::bit_cast<uint32_t>(0.70710677F)) >> 23;
  const float rest = std::bit_cast<float>(bits - (static_cast<uint32_t>(exponent) << 23)) - 1;
  const float ratio = rest / (2 + rest);  // log(1 + rest) is twice its inverse hyperbolic tangent.
  const float square = ratio * ratio;
  const float series = square * polynomial(square, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3);
  const float doublings = static_cast<float>(exponent) - (is_subnormal ? 24.0F : 0.0F);
  const float result = doublings * 0.6931472F + (rest - ratio * (rest - series));
  const float special = choose(x < 0, NAN, choose(x == 0, -INFINITY, x));
  return choose((x > 0) & (x < INFINITY), result, special);
}

/// `sin` and `cos` take only angles below this.
inline constexpr float kLargestAngle = 0x1p14F;

/// The sine of `x` plus that many quarter turns.
inline float turned_sine(float x, int32_t quarters) {
  const float turns = std::rint(x * 0.63661975F);
  const auto rest = static_cast<float>(x - static_cast<double>(turns) * 1.5707963267948966);
  const float square = rest * rest;
  const float sine =
      rest + rest * square * polynomial(square, 1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6);
  const float cosine = polynomial(square, 1.0F / 40320, -1.0F / 720, 1.0F / 24, -0.5F, 1.0F);
  quarters += static_cast<int32_t>(turns);
  const float value = choose((quarters & 1) != 0, cosine, sine);
  return choose((quarters & 2) != 0, -value, value);
}

inline float sin(float x) { return choose(x == 0, x, turned_sine(x, 0)); }
inline float cos(float x) { return turned_sine(x, 1); }

inline float sigmoid(float x) { return 1 / (1 + exp(-x)); }

/// `value` where `x` is within `limit`, and never beyond 1; elsewhere 1 with the sign of `x`.
inline float saturate(float value, float x, float limit) {
  const float magnitude = std::fabs(x) > limit ? 1 : std::fabs(value);
  return std::copysign(magnitude > 1 ? 1 : magnitude, x);
}

// These two are minimax rational functions over the range in which they are not 1.

inline float tanh(float x) {
  const float square = x * x;
  const float above =
      polynomial(square, 1.3419811e-8F, 2.0661255e-5F, 0.0034989954F, 0.1338398F, 1.0F);
  const float below =
      polynomial(square, 7.804725e-7F, 0.00032910376F, 0.025890205F, 0.467173F, 1.0F);
  return saturate(x * above / below, x, 9);
}

inline float erf(float x) {
  const float square = x * x;
  const float above =
      polynomial(square, 0.0002293996F, 0.0035461294F, 0.051389974F, 0.18892035F, 1.1283792F);
  const float below = polynomial(square, -1.12518315e-7F, 2.3132807e-5F, 0.0010450124F,
                                 0.014356667F, 0.11246669F, 0.500759F, 1.0F);
  return saturate(x * above / below, x, 3.92F);
}

}  // namespace hotloop::cpu::math
