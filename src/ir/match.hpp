// Questions that the passes and the lowering ask about a node and its neighbours.
#pragma once

#include <optional>

#include "ir/build.hpp"

namespace hotloop::ir {

/// A vector load can start at any multiple of this many columns, in halves too.
inline constexpr int64_t kColumnMultiple = 8;

/// Where a matmul or a convolution has its columns, and its first operand has the depth.
size_t column_axis(const Value& product);

bool is_map(const Value& x, ScalarOp op);

/// A Reindex that gathers nothing.
bool is_view(const Value& x);

/// What `x` is a view of, or else `x`.
const Value& source_of(const Value& x);

/// Whether `x` plainly has the same elements at every position along `axis`.
bool is_invariant(const Value& x, size_t axis);

/// The first slice of `x` along each of `axes`, which stay with size 1.
Value first_along(const Value& x, const std::vector<size_t>& axes);

/// A view of a Map as a Map of views, and anything else as it is.
Value as_map(const Value& x);

/// The value of every element, if `x` is a uniform float32 or float64.
std::optional<double> uniform_real(const Value& x);

/// The type in which the target multiplies matrices of `dtype`, if it has a step for that.
std::optional<DType> operand_dtype(DType dtype, bool half_operands);

}  // namespace hotloop::ir
