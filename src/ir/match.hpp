// Questions that the passes and the lowering ask about a node and its neighbours.
#pragma once

#include <optional>

#include "ir/build.hpp"
#include "ir/target.hpp"

namespace hotloop::ir {

/// A vector load can start at any multiple of this many columns, in halves too.
inline constexpr int64_t kColumnMultiple = 8;

/// Where a matmul or a convolution has its columns, and its first operand has the depth.
size_t column_axis(const Value& product);

bool is_map(const Value& x, ScalarOp op);

/// A matmul of either kind, a convolution or attention.
bool is_product(const Value& x);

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

/// Whether `x` can be evaluated now: it follows from constants, and mentions no symbol.
bool is_known(const Value& x);

/// The axes before `end` that are longer than 1, and along which `x` is invariant.
std::vector<size_t> repeated_axes(const Value& x, size_t end);

/// `x` in the type that its products are summed in.
Value summable(const Value& x);

/// The type that `a` takes in a step that multiplies it by `b`, if the target has such a step.
std::optional<DType> operand_dtype(const Value& a, const Value& b, const Target& target);

/// Whether an AttentionStep can take heads of these sizes.
bool suits_attention_step(const Value& queries, const Value& keys, const Value& values);

}  // namespace hotloop::ir
