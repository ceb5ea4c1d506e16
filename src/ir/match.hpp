// Questions that the passes ask about a node and its neighbours.
#pragma once

#include <optional>

#include "ir/build.hpp"

namespace hotloop::passes {

/// A vector load can start at any multiple of this many columns, in halves too.
inline constexpr int64_t kColumnMultiple = 8;

/// Where a matmul or a convolution has its columns, and its first operand has the depth.
size_t column_axis(const ir::Value& product);

bool is_map(const ir::Value& x, ir::ScalarOp op);

/// A Reindex that gathers nothing.
bool is_view(const ir::Value& x);

/// What `x` is a view of, or else `x`.
const ir::Value& source_of(const ir::Value& x);

/// Whether `x` plainly has the same elements at every position along `axis`.
bool is_invariant(const ir::Value& x, size_t axis);

/// The first slice of `x` along each of `axes`, which stay with size 1.
ir::Value first_along(const ir::Value& x, const std::vector<size_t>& axes);

/// A view of a Map as a Map of views, and anything else as it is.
ir::Value as_map(const ir::Value& x);

/// The value of every element, if `x` is a uniform float32 or float64.
std::optional<double> uniform_real(const ir::Value& x);

/// The type in which the target multiplies matrices of `dtype`, if it has a step for that.
std::optional<DType> operand_dtype(DType dtype, bool half_operands);

}  // namespace hotloop::passes
