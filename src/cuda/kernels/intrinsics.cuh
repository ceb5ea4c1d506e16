// The GPU instructions that kernels use on every architecture. Kernels are compiled with NVRTC's
// -default-device, so functions need no annotation, and with a HAS_ macro for each capability.
#pragma once

#include "operands.cuh"

/// Declares a kernel. `blocks` is how many should fit on a multiprocessor.
#define HOTLOOP_KERNEL(name, threads, blocks)                   \
  extern "C" __global__ void __launch_bounds__(threads, blocks) \
      name(const __grid_constant__ Arguments arguments)

/// The launch's shared memory, aligned to 1024 bytes. Kernels declare none of their own.
inline char* shared_memory() {
  extern __shared__ __align__(1024) char memory[];
  return memory;
}

inline unsigned shared_address(const void* shared) {
  return static_cast<unsigned>(__cvta_generic_to_shared(shared));
}

inline void sync_block() { __syncthreads(); }
inline void sync_warp() { __syncwarp(); }

/// All 32 lanes of the warp must call these.
inline unsigned shuffle_xor(unsigned word, int mask) { return __shfl_xor_sync(~0U, word, mask); }
inline unsigned shuffle(unsigned word, int lane) { return __shfl_sync(~0U, word, lane); }
inline unsigned ballot(bool flag) { return __ballot_sync(~0U, flag); }

inline int count_ones(unsigned word) { return __popc(word); }
inline unsigned multiply_high(unsigned a, unsigned b) { return __umulhi(a, b); }

/// Good to about two units in the last place.
inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

inline void prefetch_line(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

/// Waits for the kernels that this one depends on, then lets the next ones start their prologues.
inline void await_inputs() {
#ifdef HAS_PDL
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(unsigned long long handle,
                                                                      unsigned value);

/// Decides whether the graph's conditional node with this handle runs its body.
inline void set_condition(unsigned long long handle, bool runs) {
  cudaGraphSetConditional(handle, runs);
}

/// For words that pass between running blocks. They go straight to L2, in no order among others.
inline void post(unsigned* global, unsigned word) {
  asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(global), "r"(word) : "memory");
}
inline void peek(unsigned (&words)[4], const unsigned* global) {
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(global)
               : "memory");
}

/// Comes between two looks at a word that has not been posted yet.
inline void expect_change(const unsigned* /*global*/, unsigned /*stale*/) {}

/// Starts copying 16 aligned bytes to shared memory, of which all past `valid_bytes` become zero.
/// Those are not read, and need not exist.
inline void copy_async(void* shared, const void* global, int valid_bytes) {
#ifdef HAS_ASYNC_COPY
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
               "l"(global), "r"(valid_bytes)
               : "memory");
#else
  if (valid_bytes == 16) {
    *static_cast<uint4*>(shared) = *static_cast<const uint4*>(global);
    return;
  }
  *static_cast<uint4*>(shared) = uint4{};
  for (int i = 0; i < valid_bytes; ++i) {
    static_cast<char*>(shared)[i] = static_cast<const char*>(global)[i];
  }
#endif
}

/// The same for all 16 bytes or none, which takes far fewer instructions.
inline void copy_or_clear(void* shared, const void* global, bool copies) {
#ifdef HAS_ASYNC_COPY
  asm volatile(
      "{\n.reg .pred clears;\nsetp.eq.b32 clears, %2, 0;\n"
      "cp.async.cg.shared.global [%0], [%1], 16, clears;\n}" ::"r"(shared_address(shared)),
      "l"(global), "r"(int{copies})
      : "memory");
#else
  copy_async(shared, global, copies ? 16 : 0);
#endif
}

/// Hides how a pointer came about, so that the compiler keeps it and does not work it out again.
template <class T>
inline T* settled(T* pointer) {
  asm("" : "+l"(pointer));
  return pointer;
}

/// As `copy_async`, for a reader that will want the bytes that follow too. Memory delivers long
/// runs faster, so L2 is asked for the 256 bytes around these.
inline void stream_async(void* shared, const void* global, int valid_bytes) {
#ifdef HAS_ASYNC_COPY
  asm volatile(
      "cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
      "l"(global), "r"(valid_bytes)
      : "memory");
#else
  copy_async(shared, global, valid_bytes);
#endif
}

/// Closes the group of copies that this thread has started.
inline void commit_copies() {
#ifdef HAS_ASYNC_COPY
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits until at most `kPending` of this thread's groups are unfinished.
template <int kPending>
inline void await_copies() {
#ifdef HAS_ASYNC_COPY
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

/// `a * b + c` for two halves in each word.
inline unsigned fma_halves(unsigned a, unsigned b, unsigned c) {
  asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

/// `word & mask | bits`, in one instruction even if both are constants.
inline unsigned mask_and_set(unsigned word, unsigned mask, unsigned bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(mask), "r"(bits));
  return word;
}

/// Each hexadecimal digit of `choice` picks a byte: 0 to 3 are those of `a`, and 4 to 7 those of
/// `b`.
inline unsigned permute_bytes(unsigned a, unsigned b, unsigned choice) {
  return __byte_perm(a, b, choice);
}

// `mma(Operands<A, B>, sums, a, b)` is one warp's `sums += a b`, for 16 rows, 8 columns and 32
// bytes of depth, with PTX's fragment layouts.
// clang-format off
#define HOTLOOP_MMA(A, B, Sum, holder, form)                                                      \
  inline void mma(Operands<A, B>, Sum (&sums)[4], const unsigned (&a)[4], const unsigned (&b)[2]) { \
    asm("mma.sync.aligned." form " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"         \
        : holder(sums[0]), holder(sums[1]), holder(sums[2]), holder(sums[3])                      \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));                      \
  }
#ifdef HAS_MMA
HOTLOOP_MMA(float, float, float, "+f", "m16n8k8.row.col.f32.tf32.tf32.f32")
HOTLOOP_MMA(Half, Half, float, "+f", "m16n8k16.row.col.f32.f16.f16.f32")
HOTLOOP_MMA(BFloat, BFloat, float, "+f", "m16n8k16.row.col.f32.bf16.bf16.f32")
HOTLOOP_MMA(signed char, signed char, int, "+r", "m16n8k32.row.col.s32.s8.s8.s32")
HOTLOOP_MMA(unsigned char, signed char, int, "+r", "m16n8k32.row.col.s32.u8.s8.s32")
#else
// sm_75 has tensor cores for halves and bytes alone, and its instructions are smaller.
inline void mma(Operands<Half, Half>, float (&sums)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  for (int part = 0; part < 2; ++part) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[2 * part]), "r"(a[2 * part + 1]), "r"(b[part]));
  }
}
#define HOTLOOP_SMALL_MMA(A, type)                                                                \
  inline void mma(Operands<A, signed char>, int (&sums)[4], const unsigned (&a)[4],               \
                  const unsigned (&b)[2]) {                                                       \
    for (int part = 0; part < 4; ++part) {                                                        \
      asm("mma.sync.aligned.m8n8k16.row.col.s32." type ".s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"    \
          : "+r"(sums[part % 2 * 2]), "+r"(sums[part % 2 * 2 + 1])                                \
          : "r"(a[part]), "r"(b[part / 2]));                                                      \
    }                                                                                             \
  }
HOTLOOP_SMALL_MMA(signed char, "s8")
HOTLOOP_SMALL_MMA(unsigned char, "u8")
#undef HOTLOOP_SMALL_MMA
#endif
#if __CUDA_ARCH__ >= 890
HOTLOOP_MMA(Float8, Float8, float, "+f", "m16n8k32.row.col.f32.e4m3.e4m3.f32")
#endif
#undef HOTLOOP_MMA
// clang-format on

/// Loads a word from each of four matrices of eight 16-byte lines in shared memory. Lane l names
/// line l % 8 of matrix l / 8, and gets word l % 4 of line l / 4. If `kTransposed`, each matrix is
/// first transposed as 8 x 8 halves.
template <bool kTransposed>
inline void load_matrices(unsigned (&words)[4], const void* line) {
#define HOTLOOP_LDMATRIX(form)                                                         \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])        \
               : "r"(shared_address(line))                                             \
               : "memory")
  if constexpr (kTransposed) {
    HOTLOOP_LDMATRIX(".trans");
  } else {
    HOTLOOP_LDMATRIX("");
  }
#undef HOTLOOP_LDMATRIX
}

/// Tensor cores truncate, which would bias every layer the same way.
inline unsigned round_to_tf32(float x) {
  unsigned bits = 0;
#if __CUDA_ARCH__ >= 900  // One instruction, where the older form takes three.
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#elif __CUDA_ARCH__ >= 800
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#endif
  return bits;
}
