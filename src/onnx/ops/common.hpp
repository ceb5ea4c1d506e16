// Small words that the builders of several families share, beyond those of ir/build.hpp.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "base/dtype.hpp"
#include "base/fail.hpp"
#include "ir/build.hpp"
#include "ir/counts.hpp"
#include "onnx/registry.hpp"

namespace hotloop::onnx {

using ir::Axes;
using ir::axis_range;
using ir::Dim;
using ir::has_count;
using ir::Operand;
using ir::ScalarOp;
using ir::Shape;
using ir::Value;
using ir::Values;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Checks something that the specification demands of a node.
template <class... Arguments>
void require(bool holds, fmt::format_string<Arguments...> message, Arguments&&... arguments) {
  if (!holds) fail<ModelError>(message, std::forward<Arguments>(arguments)...);
}

/// Input `index`, which must have `rank` axes.
Value input_of_rank(const Context& node, size_t index, size_t rank);

/// Input `index`, which must have exactly this shape. Absent if the node leaves it out.
Value optional_of_shape(const Context& node, size_t index, const Shape& shape);

/// Input `index`, which must have an element for each channel of `x`, so that it broadcasts along
/// axis 1. Absent if the node leaves it out.
Value per_channel(const Context& node, size_t index, const Value& x);

/// An integer attribute that must be at least 1.
int64_t positive(const Context& node, std::string_view name, std::optional<int64_t> fallback = {});

/// The "axis" attribute as a position among `rank` axes.
int64_t axis_of(const Context& node, size_t rank, std::optional<int64_t> fallback = {});

/// A list that older versions hold in an attribute and newer ones in an input. Empty if neither.
Shape attribute_or_input(const Context& node, std::string_view name, size_t index);

/// As `attribute_or_input` for "axes", as distinct positions among `rank` axes.
Axes listed_axes(const Context& node, size_t index, size_t rank);

// Sizes and axes.

Shape head(const Shape& shape, size_t end);
Shape tail(const Shape& shape, size_t first);
Shape join(Shape first, const Shape& second);
Shape with(Shape shape, int64_t axis, const Dim& entry);

/// Asks whether `a <= b`. Inside a loop, it first asks whether that holds in every iteration.
bool at_most(const Dim& a, const Dim& b);

/// Whether it follows from elements, as a count of detections does, and not just from inputs'
/// sizes. It may then be anything from call to call, so each question asked of it costs a program.
bool follows_data(const Dim& size);

/// `size` if it is positive, and otherwise 0, which is a constant unless the size has a count.
Dim size_or_zero(const Dim& size);

/// Sizes that a model computed, none of which may be negative.
Shape checked_sizes(Shape sizes);

/// `size / parts`, which must leave no remainder.
Dim divided(const Dim& size, const Dim& parts);

// Elements.

/// As `where`, but one of the two results may be a number.
Value select(const Value& condition, const Operand& if_true, const Operand& if_false);

Value number(const Dim& value, DType dtype);

/// The scalar with no bit set, of any type.
Value zero(DType dtype);

/// `x` in a type that Domain::Real holds: halves in float32 and integers in float64.
Value as_real(const Value& x);

inline Value square(const Value& x) { return x * x; }
inline Value rounded(const Value& x) { return map(ScalarOp::Round, {x}); }
inline Value is_nan(const Value& x) { return ~equal(x, x); }
inline Value is_finite(const Value& x) { return less(abs(x), kInfinity); }
inline Value shift_left(const Value& x, const Operand& bits) {
  return binary(ScalarOp::ShiftLeft, x, bits);
}
inline Value shift_right(const Value& x, const Operand& bits) {
  return binary(ScalarOp::ShiftRight, x, bits);
}

/// A float `x` to a power that is known. The common powers are multiplies and roots.
Value power(const Value& x, double exponent);

/// The remainder that has the sign of `b`.
Value floor_mod(const Value& a, const Value& b);

/// `x + bias` in the type of `x`, or `x` if there is no bias.
Value plus_optional(const Value& x, const Value& bias);

// Views.

/// 0, 1, ..., size - 1 as int64, followed by `trailing` axes of size 1.
Value arange(const Dim& size, size_t trailing = 0);

/// `x` as a vector that broadcasts along `axis` of a tensor with `rank` axes. Absent if `x` is.
Value along(const Value& x, int64_t axis, size_t rank);

/// `x` without `axes`, which have size 1.
Value drop_axes(const Value& x, const Axes& axes);

Value move_axis(const Value& x, int64_t from, int64_t to);

/// `x` with the axes from `axis` on made into one.
Value merge_from(const Value& x, int64_t axis);

Value pad_axis(const Value& x, int64_t axis, const Dim& before, const Dim& after,
               const Value& fill);

/// Each slice along `axis` `times` times in a row, cut off at `size` slices.
Value repeat(const Value& x, int64_t axis, const Dim& times, const Dim& size);

/// Where to read along one axis: an expression over the result's axes, or int64 indices that are
/// in range and broadcast to the result.
struct Coordinate {
  Coordinate(Dim dim) : dim(std::move(dim)) {}                // NOLINT(google-explicit-constructor)
  Coordinate(Value indices) : indices(std::move(indices)) {}  // NOLINT(google-explicit-constructor)

  Dim dim;
  Value indices;
};
using Coordinates = std::vector<Coordinate>;

Coordinates coordinates_of(const Shape& expressions);
Value read_at(const Value& x, const Shape& shape, const Coordinates& coordinates);

/// As numpy.take_along_axis, for int64 indices that are in range.
Value take_along(const Value& x, int64_t axis, const Value& indices);

/// The first or the last position along `axis` of the Min or Max, or of a NaN. The axis stays.
Value arg_extreme(ScalarOp extreme, const Value& x, int64_t axis, bool last = false);

/// log(sum(exp(x))) over `axes`, with no shift. It stays precise where one element is 0 and the
/// others are far below, as they are after a shift by the largest.
Value log_of_exponentials(const Value& x, const Axes& axes);

Value log_softmax(const Value& x, int64_t axis);

}  // namespace hotloop::onnx
