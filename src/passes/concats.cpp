#include "passes/concats.hpp"

#include "base/dtype.hpp"
#include "ir/match.hpp"

namespace hotloop::passes {

using namespace ir;

namespace {

/// What `x` is the negative of, if anything. Halves are negated as float32.
Value before_negation(const Value& x) {
  if (is_map(x, ScalarOp::Negate)) return x.operand(0);
  if (!is_half(x.dtype()) || !is_map(x, ScalarOp::Cast) || !is_map(x.operand(0), ScalarOp::Negate))
    return {};
  const Value& wide = x.operand(0).operand(0);
  return wide.dtype() == DType::Float32 && is_map(wide, ScalarOp::Cast) &&
                 wide.operand(0).dtype() == x.dtype()
             ? wide.operand(0)
             : Value();
}

/// The views `first` and `second` as one, if the second goes on where the first ends.
Value rejoined(const Value& first, const Value& second, size_t axis) {
  if (!is_view(first) || !is_view(second) || !(first.operand(0) == second.operand(0))) return {};
  const Shape& coordinates = first.as<Reindex>()->coordinates;
  Shape beyond = axes_of(second.shape());
  beyond[axis] = beyond[axis] + first.shape()[axis];
  if (!same(substitute(coordinates, beyond), second.as<Reindex>()->coordinates)) return {};
  const Shape shape = resized(first.shape(), axis, first.shape()[axis] + second.shape()[axis]);
  return reindex(first.operand(0), shape, substitute(coordinates, axes_of(shape)));
}

}  // namespace

Value with_slices_rejoined(const Value& x) {
  const size_t axis = x.as<Concat>()->axis;
  if (!x.shape()[axis].is_constant()) return {};
  Values parts;
  for (const Value& part : x.node().operands) {
    if (const Value longer = parts.empty() ? Value() : rejoined(parts.back(), part, axis)) {
      parts.back() = longer;
    } else {
      parts.push_back(part);
    }
  }
  return parts.size() < x.node().operands.size() ? concat(parts, static_cast<int64_t>(axis))
                                                 : Value();
}

Value as_rolled_view(const Value& x) {
  const size_t axis = x.as<Concat>()->axis;
  const Dim& size = x.shape()[axis];
  if (x.node().operands.size() != 2 || !size.is_constant()) return {};
  const Value positive = before_negation(x.operand(0));
  const Value whole = rejoined(x.operand(1), positive ? positive : x.operand(0), axis);
  const Dim& shift = x.operand(1).shape()[axis];
  // Any other shift along the last axis would break up the runs that are read as vectors.
  if (!whole || (axis + 1 == x.rank() && !size.same(2 * shift))) return {};
  Shape coordinates = axes_of(x.shape());
  coordinates[axis] = mod(coordinates[axis] + shift, size);
  const Value rolled = reindex(whole, x.shape(), coordinates);
  if (!positive) return rolled;
  const Value positions = iota(x.shape(), axes_of(x.shape())[axis]);
  return where(less(positions, scalar(size - shift)), cast(-widened(rolled), x.dtype()), rolled);
}

}  // namespace hotloop::passes
