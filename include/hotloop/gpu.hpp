// Tensors in GPU memory and in pinned host memory, for callers that keep their data near the GPU.
//
// A session reads its inputs at once and returns complete results. So before a call, `wait` for the
// stream that writes an input; and before the last copy of a result is destroyed, finish the work
// that reads it, or hand it to `release_when_idle`.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "hotloop/tensor.hpp"

namespace hotloop::gpu {

/// A cudaStream_t or a CUstream. Null is the legacy default stream.
using Stream = void*;

/// Uninitialised GPU memory, from a pool.
Tensor empty(DType dtype, std::vector<int64_t> shape, int ordinal = 0);

/// Uninitialised host memory that every GPU reads and writes with no staging copy. It is ordinary
/// memory if that GPU cannot be used.
Tensor pinned_empty(DType dtype, std::vector<int64_t> shape, int ordinal = 0);

/// The first GPU that this process has opened, through hotloop or another library, or else 0.
/// Pinning memory through it opens no further one.
int ordinal_in_use();

/// A view of GPU memory that the caller keeps alive.
inline Tensor borrow(DType dtype, std::vector<int64_t> shape, const void* data) {
  return {
      dtype, std::move(shape), {std::shared_ptr<void>(), const_cast<void*>(data)}, Memory::Device};
}

/// The GPU that has this address. Raises an InputError if none has.
int ordinal_of(const void* data);

/// Copies between tensors of as many bytes, in any memory. It comes after the work on the default
/// stream, and is complete when it returns.
void copy(const Tensor& to, const Tensor& from);

/// A row-major copy of a GPU array whose elements are `byte_strides` apart. `array` gives its
/// dtype, its shape and the address of its first element. It is ordered and complete as for `copy`.
Tensor packed(const Tensor& array, std::span<const int64_t> byte_strides);

/// Returns when the work that is on the stream has finished.
void wait(int ordinal, Stream stream = nullptr);

/// The same, for all of the GPU's streams.
void wait_for_all(int ordinal);

/// Keeps a GPU tensor's memory from being used again until the work that is on any stream now has
/// finished. It does not wait.
void release_when_idle(Tensor tensor, int ordinal);

}  // namespace hotloop::gpu
