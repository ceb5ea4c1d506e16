// src/cuda/kernels/hopper.cuh, for the host.
#pragma once

#include "intrinsics.cuh"

struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

struct Barrier {
  unsigned long long state;
};

using simulator::begin_products;
using simulator::commit_products;
using simulator::sync_cluster;

inline void initialize(Barrier* barrier, int arrivals) {
  simulator::initialize_barrier(barrier, arrivals);
}
inline void publish_barriers() {}
inline void arrive(Barrier* barrier) { simulator::arrive(barrier, 0); }
inline void arrive_expecting(Barrier* barrier, int bytes) { simulator::arrive(barrier, bytes); }
inline void await(Barrier* barrier, int parity) { simulator::await_phase(barrier, parity); }

inline void send(int rank, float* to, Barrier* barrier, float a, float b, float c, float d) {
  const float values[] = {a, b, c, d};
  simulator::send(rank, to, barrier, values, sizeof(values));
}

inline void prefetch_map(const TensorMap* /*map*/) {}
inline void prefetch_box(const TensorMap* /*map*/, int /*c0*/, int /*c1*/, int /*c2*/, int /*c3*/) {
}

inline void copy_box(void* shared, const TensorMap* map, Barrier* barrier, int c0, int c1, int c2,
                     int c3) {
  simulator::copy_box(shared, map, barrier, {c0, c1, c2, c3});
}

inline void copy_pixels(void* shared, const TensorMap* map, Barrier* barrier, int channel, int x,
                        int y, int image, int tap_x, int tap_y) {
  simulator::copy_pixels(shared, map, barrier, {channel, x, y, image}, tap_x, tap_y);
}

template <int kRegisters>
inline void lower_registers() {
  simulator::set_registers(kRegisters);
}

template <int kRegisters>
inline void raise_registers() {
  simulator::set_registers(kRegisters);
}

inline unsigned long long tile_descriptor(const void* tile) {
  return (shared_address(tile) & 0x3ffff) >> 4 | 64ULL << 32 | 1ULL << 62;
}

template <int kPending>
inline void await_products() {
  simulator::await_products(kPending);
}

inline void pin(float& /*sum*/) {}

#define SHIM_WGMMA(name, type)                                                                   \
  template <int kCount>                                                                          \
  inline void name(float(&sums)[kCount], unsigned long long a, unsigned long long b, int keep) { \
    simulator::wgmma(simulator::Operand::type, sums, kCount, a, b, keep != 0);                   \
  }
SHIM_WGMMA(wgmma_tf32, TF32)
SHIM_WGMMA(wgmma_half, Half)
SHIM_WGMMA(wgmma_bfloat, BFloat)
#undef SHIM_WGMMA
