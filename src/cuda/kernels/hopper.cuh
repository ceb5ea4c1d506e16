// The instructions that came with Hopper: mbarriers, TMA and clusters, which later cards have too,
// and `wgmma`, which needs sm_90a.
#pragma once

#include "prelude.cuh"

struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

/// An mbarrier in shared memory. A phase ends when its arrivals and its expected bytes are all in.
struct Barrier {
  unsigned long long state;
};

inline void initialize(Barrier* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals)
               : "memory");
}

/// Makes initialised barriers visible to TMA and to the cluster, before a sync.
inline void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
}

/// Makes this thread's stores to shared memory visible to `wgmma`, before it arrives.
inline void publish_stores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

inline void arrive(Barrier* barrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

inline void arrive_expecting(Barrier* barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
               "r"(bytes)
               : "memory");
}

/// Waits for the end of the phase with this parity. On a new barrier, parity 1 passes at once.
inline void await(Barrier* barrier, int parity) {
  asm volatile(
      "{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;"
      " @!done bra AGAIN; }" ::"r"(shared_address(barrier)),
      "r"(parity)
      : "memory");
}

/// Every thread of the cluster must call it.
inline void sync_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

inline unsigned address_in_block(const void* shared, int rank) {
  unsigned remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(remote)
      : "r"(shared_address(shared)), "r"(rank));
  return remote;
}

/// Stores to `to` in the cluster's block `rank`, and counts the bytes on that block's `barrier`.
template <class T>
inline void send(int rank, T* to, Barrier* barrier, const Pack<T, 4>& values) {
  const auto words = scalar::bitcast<Pack<unsigned, 4>>(values);
  asm volatile(
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2,%3,%4,%5}, [%1];" ::
          "r"(address_in_block(to, rank)),
      "r"(address_in_block(barrier, rank)), "r"(words.lane[0]), "r"(words.lane[1]),
      "r"(words.lane[2]), "r"(words.lane[3])
      : "memory");
}

inline void prefetch_map(const TensorMap* map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

// sm_120 copies at full speed only if it is told that the target is the block's own memory.
#if __CUDA_ARCH__ >= 1000
#define HOTLOOP_TMA_LOAD "cp.async.bulk.tensor.4d.shared::cta.global"
#else
#define HOTLOOP_TMA_LOAD "cp.async.bulk.tensor.4d.shared::cluster.global"
#endif

/// Copies the box at these coordinates of a tiled map of four axes, and counts its bytes on
/// `barrier`.
inline void copy_box(void* shared, const TensorMap* map, Barrier* barrier, int c0, int c1, int c2,
                     int c3) {
  asm volatile(HOTLOOP_TMA_LOAD
               ".mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3,%4,%5,%6}], [%2];" ::"r"(shared_address(shared)),
               "l"(map), "r"(shared_address(barrier)), "r"(c0), "r"(c1), "r"(c2), "r"(c3)
               : "memory");
}

/// Brings such a box into L2.
inline void prefetch_box(const TensorMap* map, int c0, int c1, int c2, int c3) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1,%2,%3,%4}];" ::"l"(map),
               "r"(c0), "r"(c1), "r"(c2), "r"(c3)
               : "memory");
}

/// Copies a run of pixels through an im2col map: the windows from the one at (x, y, image) on,
/// each read at its tap (tap_x, tap_y).
inline void copy_pixels(void* shared, const TensorMap* map, Barrier* barrier, int channel, int x,
                        int y, int image, int tap_x, int tap_y) {
  asm volatile(HOTLOOP_TMA_LOAD
               ".im2col.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3,%4,%5,%6}], [%2], {%7,%8};" ::"r"(shared_address(shared)),
               "l"(map), "r"(shared_address(barrier)), "r"(channel), "r"(x), "r"(y), "r"(image),
               "h"(static_cast<unsigned short>(tap_x)), "h"(static_cast<unsigned short>(tap_y))
               : "memory");
}

/// A whole warpgroup gives up registers, or takes those given up.
template <int kRegisters>
inline void lower_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
inline void raise_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

/// Names a tile in shared memory whose rows are 32, 64 or 128 bytes, in the swizzle of that size.
/// It counts in 16 bytes, and the swizzle follows the address, so adding to it moves along the rows
/// or down to any other row.
template <int kRowBytes>
inline unsigned long long tile_descriptor(const void* tile) {
  constexpr unsigned long long kSwizzle = kRowBytes == 128 ? 1 : kRowBytes == 64 ? 2 : 3;
  return (shared_address(tile) & 0x3ffff) >> 4 | (kRowBytes / 2ULL) << 32 | kSwizzle << 62;
}

inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
inline void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from reading a register before `await_products`, or from writing it after
/// `begin_products`.
inline void pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
inline void pin(int& sum) { asm volatile("" : "+r"(sum)::"memory"); }
inline void pin(unsigned& word) { asm volatile("" : "+r"(word)::"memory"); }

template <class T, int kCount>
inline void pin_all(T (&values)[kCount]) {
#pragma unroll
  for (T& value : values) pin(value);
}

// `wgmma(Operands<A, B>, sums, a, b, keep)` is a warpgroup's `sums = a b' + (keep ? sums : 0)` for
// 64 rows of `a`, twice as many rows of `b` as there are sums, and 32 bytes of depth. Warp w has
// rows 16w to 16w + 15, and each four sums are an m16n8 fragment.
// clang-format off
#define HOTLOOP_TEXT_16 "%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18"
#define HOTLOOP_TEXT_32 HOTLOOP_TEXT_16 ",%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34"
#define HOTLOOP_TEXT_48 HOTLOOP_TEXT_32 ",%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50"
#define HOTLOOP_TEXT_64 HOTLOOP_TEXT_48 ",%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65,%66"
#define HOTLOOP_TEXT_96 HOTLOOP_TEXT_64 ",%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82" \
                                        ",%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97,%98"
#define HOTLOOP_TEXT_128 HOTLOOP_TEXT_96 ",%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113,%114" \
                                         ",%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127,%128,%129,%130"
#define HOTLOOP_SUMS_4(as, at) as(sums[at]), as(sums[at + 1]), as(sums[at + 2]), as(sums[at + 3])
#define HOTLOOP_SUMS_AT(as, at) HOTLOOP_SUMS_4(as, at), HOTLOOP_SUMS_4(as, at + 4), HOTLOOP_SUMS_4(as, at + 8), HOTLOOP_SUMS_4(as, at + 12)
#define HOTLOOP_SUMS_16(as) HOTLOOP_SUMS_AT(as, 0)
#define HOTLOOP_SUMS_32(as) HOTLOOP_SUMS_16(as), HOTLOOP_SUMS_AT(as, 16)
#define HOTLOOP_SUMS_48(as) HOTLOOP_SUMS_32(as), HOTLOOP_SUMS_AT(as, 32)
#define HOTLOOP_SUMS_64(as) HOTLOOP_SUMS_48(as), HOTLOOP_SUMS_AT(as, 48)
#define HOTLOOP_SUMS_96(as) HOTLOOP_SUMS_64(as), HOTLOOP_SUMS_AT(as, 64), HOTLOOP_SUMS_AT(as, 80)
#define HOTLOOP_SUMS_128(as) HOTLOOP_SUMS_96(as), HOTLOOP_SUMS_AT(as, 96), HOTLOOP_SUMS_AT(as, 112)

// Each is a template, so that only the one in use costs the compiler more than reading it.
#define HOTLOOP_WGMMA(A, B, Sum, as, count, form, tail)                                          \
  template <int = 0>                                                                             \
  inline void wgmma(Operands<A, B>, Sum (&sums)[count], unsigned long long a,                    \
                    unsigned long long b, int keep) {                                            \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %2, 0; wgmma.mma_async.sync.aligned."     \
                 form " {" HOTLOOP_TEXT_##count "}, %0, %1, keep" tail "; }"                     \
                 : "+l"(a), "+l"(b), "+r"(keep), HOTLOOP_SUMS_##count(as));                      \
  }
#define HOTLOOP_WGMMAS(count, columns)                                                                        \
  HOTLOOP_WGMMA(float, float, float, "+f", count, "m64n" #columns "k8.f32.tf32.tf32", ", 1, 1")               \
  HOTLOOP_WGMMA(Half, Half, float, "+f", count, "m64n" #columns "k16.f32.f16.f16", ", 1, 1, 0, 0")            \
  HOTLOOP_WGMMA(BFloat, BFloat, float, "+f", count, "m64n" #columns "k16.f32.bf16.bf16", ", 1, 1, 0, 0")      \
  HOTLOOP_WGMMA(Float8, Float8, float, "+f", count, "m64n" #columns "k32.f32.e4m3.e4m3", ", 1, 1")            \
  HOTLOOP_WGMMA(signed char, signed char, int, "+r", count, "m64n" #columns "k32.s32.s8.s8", "")              \
  HOTLOOP_WGMMA(unsigned char, signed char, int, "+r", count, "m64n" #columns "k32.s32.u8.s8", "")
HOTLOOP_WGMMAS(16, 32)
HOTLOOP_WGMMAS(32, 64)
HOTLOOP_WGMMAS(48, 96)
HOTLOOP_WGMMAS(64, 128)
HOTLOOP_WGMMAS(96, 192)
HOTLOOP_WGMMAS(128, 256)

// `wgmma_held(Operands<T, T>, sums, a, b)` is `sums += a b` for 16 of depth. Each warp holds its
// rows of `a` as for `mma`, and `b` names 16 rows that are as long as their swizzle.
#define HOTLOOP_HELD_16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define HOTLOOP_HELD_32 HOTLOOP_HELD_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define HOTLOOP_WGMMA_HELD(T, count, form, operands)                                             \
  template <int = 0>                                                                             \
  inline void wgmma_held(Operands<T, T>, float (&sums)[count], const unsigned (&a)[4],           \
                         unsigned long long b) {                                                 \
    asm volatile("wgmma.mma_async.sync.aligned." form " {" HOTLOOP_HELD_##count "}, " operands   \
                 ", 1, 1, 1, 1;"                                                                 \
                 : HOTLOOP_SUMS_##count("+f")                                                    \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));                          \
  }
HOTLOOP_WGMMA_HELD(Half, 16, "m64n32k16.f32.f16.f16", "{%16,%17,%18,%19}, %20")
HOTLOOP_WGMMA_HELD(Half, 32, "m64n64k16.f32.f16.f16", "{%32,%33,%34,%35}, %36")
HOTLOOP_WGMMA_HELD(BFloat, 16, "m64n32k16.f32.bf16.bf16", "{%16,%17,%18,%19}, %20")
HOTLOOP_WGMMA_HELD(BFloat, 32, "m64n64k16.f32.bf16.bf16", "{%32,%33,%34,%35}, %36")
// clang-format on
