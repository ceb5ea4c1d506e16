// src/cuda/kernels/intrinsics.cuh, for the host.
#pragma once

// Before __CUDA_ARCH__ is defined, so that it takes its host forms.
#include "scalar_functions.hpp"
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
using simulator::shared_address;
using simulator::shared_memory;
using simulator::sync_block;
using simulator::sync_warp;

inline unsigned shuffle(unsigned word, int lane) { return simulator::shuffle(word, lane & 31); }

inline unsigned shuffle_xor(unsigned word, int mask) {
  return simulator::shuffle(word, (threadIdx.x ^ mask) & 31);
}

inline unsigned multiply_high(unsigned a, unsigned b) {
  return static_cast<unsigned>(static_cast<unsigned long long>(a) * b >> 32);
}

inline float flush_to_zero(float x) { return fabsf(x) < 0x1p-126F ? copysignf(0, x) : x; }
inline float fast_exp2(float x) { return flush_to_zero(exp2f(x)); }

inline void prefetch_line(const void* /*global*/) {}

template <int kPending>
inline void await_copies() {
  simulator::await_copies(kPending);
}

#define SHIM_MMA(name, type)                                                        \
  inline void name(float(&sums)[4], const unsigned(&a)[4], const unsigned(&b)[2]) { \
    simulator::mma(simulator::Operand::type, sums, a, b);                           \
  }
SHIM_MMA(mma_tf32, TF32)
SHIM_MMA(mma_half, Half)
SHIM_MMA(mma_bfloat, BFloat)
#undef SHIM_MMA

template <bool kTransposed>
inline void load_matrices(unsigned (&words)[4], const void* line) {
  simulator::load_matrices(words, line, kTransposed);
}

inline unsigned round_to_tf32(float x) {
  const auto bits = hotloop::scalar::bitcast<unsigned>(x);
  return x != x ? 0x7fffe000U : (bits + 0x1000U) & ~0x1fffU;
}
