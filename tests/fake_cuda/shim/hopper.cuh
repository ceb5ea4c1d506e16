// src/cuda/kernels/hopper.cuh, for the host.
#pragma once

#include "prelude.cuh"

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
inline void publish_stores() {}
inline void arrive(Barrier* barrier) { simulator::arrive(barrier, 0); }
inline void arrive_expecting(Barrier* barrier, int bytes) { simulator::arrive(barrier, bytes); }
inline void await(Barrier* barrier, int parity) { simulator::await_phase(barrier, parity); }

template <class T>
inline void send(int rank, T* to, Barrier* barrier, const Pack<T, 4>& values) {
  simulator::send(rank, to, barrier, values.lane, sizeof(values));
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

template <int kRowBytes>
inline unsigned long long tile_descriptor(const void* tile) {
  constexpr unsigned long long kSwizzle = kRowBytes == 128 ? 1 : kRowBytes == 64 ? 2 : 3;
  return (shared_address(tile) & 0x3ffff) >> 4 | (kRowBytes / 2ULL) << 32 | kSwizzle << 62;
}

template <int kPending>
inline void await_products() {
  simulator::await_products(kPending);
}

template <class T, int kCount>
inline void pin_all(T (&/*values*/)[kCount]) {}

template <class A, class B, class Sum, int kCount>
inline void wgmma(Operands<A, B> types, Sum (&sums)[kCount], unsigned long long a,
                  unsigned long long b, int keep) {
  simulator::wgmma(type_of(types), sums, kCount, a, b, keep != 0);
}

template <class T, int kCount>
inline void wgmma_held(Operands<T, T> types, float (&sums)[kCount], const unsigned (&a)[4],
                       unsigned long long b) {
  simulator::wgmma_held(type_of(types), sums, kCount, a, b);
}
