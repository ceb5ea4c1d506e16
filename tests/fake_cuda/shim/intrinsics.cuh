// src/cuda/kernels/intrinsics.cuh, for the host.
#pragma once

// Before __CUDA_ARCH__ is defined, so that it takes its host forms.
#include "operands.cuh"
#include "simulator.hpp"

#define __CUDA_ARCH__ SHIM_ARCHITECTURE
#define __device__
#define __forceinline__ inline
#define __noinline__
#define threadIdx simulator::place.thread
#define blockIdx simulator::place.block
#define blockDim simulator::place.block_size
#define gridDim simulator::place.grid_size

#define HOTLOOP_KERNEL(name, threads, blocks)                                             \
  static void name##_body(const Arguments& arguments);                                    \
  extern "C" __attribute__((visibility("default"))) const simulator::Entry kernel_##name{ \
      [](const void* bytes) { name##_body(*static_cast<const Arguments*>(bytes)); },      \
      sizeof(Arguments), threads, blocks};                                                \
  static void name##_body(const Arguments& arguments)

struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

using simulator::await_inputs;
using simulator::commit_copies;
using simulator::copy_async;
using simulator::expect_change;
using simulator::set_condition;
using simulator::shared_address;
using simulator::shared_memory;
using simulator::sync_block;
using simulator::sync_warp;

inline unsigned shuffle(unsigned word, int lane) { return simulator::shuffle(word, lane & 31); }

inline unsigned shuffle_xor(unsigned word, int mask) {
  return simulator::shuffle(word, (threadIdx.x ^ mask) & 31);
}

inline unsigned ballot(bool flag) {
  unsigned word = flag ? 1U << threadIdx.x % 32 : 0;
  for (int mask = 1; mask < 32; mask *= 2) word |= shuffle_xor(word, mask);
  return word;
}

inline int count_ones(unsigned word) { return __builtin_popcount(word); }

inline unsigned multiply_high(unsigned a, unsigned b) {
  return static_cast<unsigned>(static_cast<unsigned long long>(a) * b >> 32);
}

inline float flush_to_zero(float x) { return fabsf(x) < 0x1p-126F ? copysignf(0, x) : x; }
inline float fast_exp2(float x) { return flush_to_zero(exp2f(x)); }

inline void post(unsigned* global, unsigned word) { *global = word; }

inline void peek(unsigned (&words)[4], const unsigned* global) {
  for (int at = 0; at < 4; ++at) words[at] = global[at];
}

inline void prefetch_line(const void* /*global*/) {}

inline void copy_or_clear(void* shared, const void* global, bool copies) {
  copy_async(shared, global, copies ? 16 : 0);
}

template <class T>
inline T* settled(T* pointer) {
  return pointer;
}

inline void stream_async(void* shared, const void* global, int valid_bytes) {
  copy_async(shared, global, valid_bytes);
}

inline unsigned mask_and_set(unsigned word, unsigned mask, unsigned bits) {
  return (word & mask) | bits;
}

template <int kPending>
inline void await_copies() {
  simulator::await_copies(kPending);
}

constexpr auto type_of(Operands<float, float>) { return simulator::Operand::TF32; }
constexpr auto type_of(Operands<Half, Half>) { return simulator::Operand::Half; }
constexpr auto type_of(Operands<BFloat, BFloat>) { return simulator::Operand::BFloat; }
constexpr auto type_of(Operands<Float8, Float8>) { return simulator::Operand::Float8; }
constexpr auto type_of(Operands<signed char, signed char>) {
  return simulator::Operand::SignedByte;
}
constexpr auto type_of(Operands<unsigned char, signed char>) {
  return simulator::Operand::UnsignedByte;
}

template <class A, class B, class Sum>
inline void mma(Operands<A, B> types, Sum (&sums)[4], const unsigned (&a)[4],
                const unsigned (&b)[2]) {
  simulator::mma(type_of(types), sums, a, b);
}

inline unsigned fma_halves(unsigned a, unsigned b, unsigned c) {
  unsigned result = 0;
  for (int shift = 0; shift < 32; shift += 16) {
    const auto half = [&](unsigned word) {
      return hotloop::scalar::widen(Half{static_cast<unsigned short>(word >> shift)});
    };
    result |= unsigned{hotloop::scalar::to_half(fmaf(half(a), half(b), half(c))).bits} << shift;
  }
  return result;
}

inline unsigned permute_bytes(unsigned a, unsigned b, unsigned choice) {
  const unsigned long long bytes = static_cast<unsigned long long>(b) << 32 | a;
  unsigned result = 0;
  for (int at = 0; at < 4; ++at)
    result |= static_cast<unsigned>(bytes >> 8 * (choice >> 4 * at & 7) & 0xff) << 8 * at;
  return result;
}

template <bool kTransposed>
inline void load_matrices(unsigned (&words)[4], const void* line) {
  simulator::load_matrices(words, line, kTransposed);
}

inline unsigned round_to_tf32(float x) {
  const auto bits = hotloop::scalar::bitcast<unsigned>(x);
  return x != x ? 0x7fffe000U : (bits + 0x1000U) & ~0x1fffU;
}
