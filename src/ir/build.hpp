// The vocabulary that operators and passes are written in. Operands broadcast as in NumPy, negative
// axes count from the end, and operands that do not fit raise a ModelError.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/graph.hpp"
#include "ir/shape.hpp"

namespace hotloop::ir {

using Axes = std::vector<int64_t>;

/// `axis` as a position in [0, rank).
size_t normalize_axis(int64_t axis, size_t rank);

/// The axes in [first, end).
Axes axis_range(size_t first, size_t end);

/// The sizes of all but the last two axes.
inline Shape batch_of(const Value& x) { return {x.shape().begin(), x.shape().end() - 2}; }

// Leaves.

Value input(size_t index, Type type);
Value constant(Tensor tensor);
Value scalar(Scalar value);
Value scalar(DType dtype, double value);
Value full(const Shape& shape, DType dtype, double value);

/// An int64 tensor whose elements are `value`, an expression over `axes_of(shape)`.
Value iota(const Shape& shape, const Dim& value);

/// An int64 scalar.
Value scalar(const Dim& value);

/// The value of every element, if `x` is a one-element constant or a view of one.
std::optional<Scalar> uniform_value(const Value& x);

// Element by element. Operands have one dtype; halves are computed in float32 and rounded back.

Value map(ScalarOp op, Values operands);
Value where(const Value& condition, const Value& if_true, const Value& if_false);
Value cast(const Value& x, DType dtype);
Value bitcast(const Value& x, DType dtype);

/// `x` in float32 if it is a half, and otherwise as it is.
Value widened(const Value& x);

/// A Value, or a number that takes the dtype of the other operand.
class Operand {
 public:
  Operand(Value value) : value_(std::move(value)) {}  // NOLINT(google-explicit-constructor)
  Operand(double number) : number_(number) {}         // NOLINT(google-explicit-constructor)
  Value beside(const Operand& other) const;

 private:
  Value value_;
  double number_ = 0;
};

Value binary(ScalarOp op, const Operand& a, const Operand& b);
Value operator+(const Operand& a, const Operand& b);
Value operator-(const Operand& a, const Operand& b);
Value operator*(const Operand& a, const Operand& b);
Value operator/(const Operand& a, const Operand& b);
Value operator&(const Operand& a, const Operand& b);
Value operator|(const Operand& a, const Operand& b);
Value operator-(const Value& x);
Value operator~(const Value& x);
Value equal(const Operand& a, const Operand& b);
Value less(const Operand& a, const Operand& b);
Value less_equal(const Operand& a, const Operand& b);
Value minimum(const Operand& a, const Operand& b);
Value maximum(const Operand& a, const Operand& b);
Value clamp(const Value& x, const Operand& lowest, const Operand& highest);
inline Value abs(const Value& x) { return map(ScalarOp::Abs, {x}); }
inline Value floor(const Value& x) { return map(ScalarOp::Floor, {x}); }
inline Value sqrt(const Value& x) { return map(ScalarOp::Sqrt, {x}); }
inline Value exp(const Value& x) { return map(ScalarOp::Exp, {x}); }
inline Value log(const Value& x) { return map(ScalarOp::Log, {x}); }
inline Value tanh(const Value& x) { return map(ScalarOp::Tanh, {x}); }
inline Value sigmoid(const Value& x) { return map(ScalarOp::Sigmoid, {x}); }

// Index arithmetic. None of these moves data unless something needs the result in memory.

/// `coordinates` are expressions over `axes_of(shape)`, and `Dim::gathered(i, size)` for the
/// element of `indices[i]`: int64, broadcast to `shape`, and already in range.
Value reindex(const Value& x, Shape shape, Shape coordinates, Values indices = {});

Shape broadcast_shapes(const Shape& a, const Shape& b);
Value broadcast_to(const Value& x, const Shape& shape);
Value reshape(const Value& x, const Shape& shape);
Value transpose(const Value& x, const Axes& order);
Value swap_axes(const Value& x, int64_t a, int64_t b);
Value unsqueeze(const Value& x, int64_t axis);
Value squeeze(const Value& x, int64_t axis);

/// `count` elements from `start` on. One out of range is a ModelError, unless that depends on a
/// loop's iteration or on a count: the caller must then rule it out.
Value slice(const Value& x, int64_t axis, const Dim& start, const Dim& count, const Dim& step = 1);

/// The slice at `position`, without the axis.
Value take(const Value& x, int64_t axis, const Dim& position);

/// Integer `indices` as int64 in [0, size). See ScalarOp::CheckIndex.
Value checked_indices(const Value& indices, const Dim& size);

/// Replaces `axis` by the axes of `indices`, which are int64 and already in range.
Value gather(const Value& x, int64_t axis, const Value& indices);

/// As `reindex`, but a coordinate may be out of range, and the result there is the scalar `fill`.
Value reindex_or_fill(const Value& x, const Shape& shape, Shape coordinates, const Value& fill);

/// Negative amounts crop.
Value pad(const Value& x, const Shape& before, const Shape& after, const Value& fill);

Value concat(const Values& parts, int64_t axis);

/// The same elements, which are to be stored in row-major order unless they are few. It is for
/// gathers that should read, or be computed, along the last axis.
Value row_major_copy(const Value& x);

/// A window sliding over the trailing axes of a tensor.
struct Window {
  Shape taps;
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  Shape pads;   ///< Before each axis.
  Shape sizes;  ///< The number of positions along each axis.
};

/// The positions that a window takes along an axis whose size, with its padding, is `padded`.
Dim window_count(const Dim& padded, const Dim& taps, int64_t stride, int64_t dilation);

/// [leading..., axes...] becomes [leading..., window.sizes..., window.taps...].
Value unfold(const Value& x, const Window& window, const Value& fill);

// Structured operations. Halves accumulate in float32 and are rounded back.

/// The reduced axes stay, with size 1. With no axes, `x` is returned.
Value reduce(ScalarOp combine, const Value& x, const Axes& axes);
inline Value sum(const Value& x, const Axes& axes) { return reduce(ScalarOp::Add, x, axes); }
Value mean(const Value& x, const Axes& axes);
Value softmax(const Value& x, int64_t axis);
Value prefix(ScalarOp combine, const Value& x, int64_t axis);
Value arg_sort(const Value& x, int64_t axis, bool descending);

/// The shape of `positions` is the start of that of `updates`, whose other axes make a run. See
/// Scatter.
Value scatter(const Value& base, const Value& positions, const Value& updates,
              std::optional<ScalarOp> combine = {});

/// The same, where no position comes twice.
Value scatter_distinct(const Value& base, const Value& positions, const Value& updates);

/// `least` may be absent. See Suppress.
Value suppress(const Value& boxes, const Value& scores, const Value& overlap, const Value& least,
               const Dim& most);

/// As numpy.matmul, with the types of MatMul. Halves give float32, so that a bias is added before
/// rounding.
Value matmul(const Value& a, const Value& b, MatMul how = {});

/// The window's taps are the weights' trailing axes. The types are as for MatMul.
Value conv(const Value& image, const Value& weights, const Window& window, int64_t groups);

// Loops whose shapes do not change.

/// The states inside the loop whose counter is `iteration`, from SymbolTable::iteration.
Values begin_loop(const Dim& iteration, const Values& initial);

/// Returns the final states, then each of `collected` stacked along a new first axis.
Values end_loop(const Dim& iteration, const Values& states, const Values& next,
                const Values& collected);

/// The same for an open loop, as Loop describes it. `iteration` only names it.
Values end_open_loop(const Dim& iteration, const Values& states, const Values& next);

}  // namespace hotloop::ir
