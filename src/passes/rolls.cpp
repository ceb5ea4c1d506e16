#include "passes/rolls.hpp"

#include "ir/match.hpp"

namespace hotloop::passes {

using namespace ir;

Value as_rolled_view(const Value& x) {
  const size_t axis = x.as<Concat>()->axis;
  const Dim& size = x.shape()[axis];
  if (x.node().operands.size() != 2 || !size.is_constant()) return {};
  const bool negates = is_map(x.operand(0), ScalarOp::Negate);
  const Value& end = negates ? x.operand(0).operand(0) : x.operand(0);
  const Value& start = x.operand(1);
  if (!is_view(end) || !is_view(start) || !(end.operand(0) == start.operand(0))) return {};
  const Dim& shift = start.shape()[axis];
  // Any other shift along the last axis would break up the runs that are read as vectors.
  if (axis + 1 == x.rank() && !size.same(2 * shift)) return {};

  const auto start_at = [&](const Shape& shape, const auto& position) {
    Shape axes = axes_of(shape);
    axes[axis] = position(axes[axis]);
    return substitute(start.as<Reindex>()->coordinates, axes);
  };
  const Shape continued = start_at(end.shape(), [&](const Dim& along) { return along + shift; });
  if (!same(continued, end.as<Reindex>()->coordinates)) return {};
  const Value rolled =
      reindex(start.operand(0), x.shape(),
              start_at(x.shape(), [&](const Dim& along) { return mod(along + shift, size); }));
  if (!negates) return rolled;
  const Value positions = iota(x.shape(), axes_of(x.shape())[axis]);
  return where(less(positions, scalar(size - shift)), -rolled, rolled);
}

}  // namespace hotloop::passes
