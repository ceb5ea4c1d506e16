// Host routines that move elements about, shared by the evaluator and the CPU back end. Strides and
// positions count elements.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "ir/scalar_op.hpp"

namespace hotloop::ir {

struct CopyAxis {
  int64_t size;
  int64_t target_stride;
  int64_t source_stride;
};

using BlockCopy = void (*)(void* target, const void* source, const CopyAxis& rows,
                           const CopyAxis& columns);

/// For blocks that fit in the cache.
BlockCopy block_copy(size_t element_bytes);

/// Copies a tensor of any rank and strides, in blocks if it transposes.
void strided_copy(void* target, const void* source, size_t element_bytes,
                  const std::vector<CopyAxis>& axes);

/// `target[i] = source[positions[i]]`, and `target[positions[i]] = source[i]`.
using IndexedCopy = void (*)(void* target, const void* source, const int64_t* positions,
                             int64_t count);
IndexedCopy gathering_copy(size_t element_bytes);
IndexedCopy scattering_copy(size_t element_bytes);

/// ir::ArgSort of a dense [rows, length] source.
void sort_rows(int64_t* target, const void* source, DType dtype, int64_t rows, int64_t length,
               bool descending);

/// ir::Scatter, in place and in the order of the updates.
void scatter_into(void* target, int64_t target_count, DType dtype,
                  std::span<const int64_t> positions, const void* updates, int64_t width,
                  std::optional<ScalarOp> combine);

}  // namespace hotloop::ir
