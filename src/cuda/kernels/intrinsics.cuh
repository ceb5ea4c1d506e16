// The GPU instructions that kernels use on every architecture. Kernels are compiled with NVRTC's
// -default-device, so functions need no annotation, and with a HAS_ macro for each capability.
#pragma once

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

#ifdef HAS_MMA
// One warp's `sums += a b`, with PTX's fragment layouts: m16n8k8 for TF32, m16n8k16 for halves.
#define HOTLOOP_MMA(name, shape, type)                                              \
  inline void name(float(&sums)[4], const unsigned(&a)[4], const unsigned(&b)[2]) { \
    asm("mma.sync.aligned." shape ".row.col.f32." type "." type                     \
        ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));        \
  }
HOTLOOP_MMA(mma_tf32, "m16n8k8", "tf32")
HOTLOOP_MMA(mma_half, "m16n8k16", "f16")
HOTLOOP_MMA(mma_bfloat, "m16n8k16", "bf16")
#undef HOTLOOP_MMA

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
  unsigned bits;
#if __CUDA_ARCH__ >= 900  // One instruction, where the older form takes three.
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#endif
  return bits;
}
#endif
