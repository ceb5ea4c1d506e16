#include "ir/match.hpp"

#include <algorithm>

#include "base/dtype.hpp"

namespace hotloop::ir {

size_t column_axis(const Value& product) {
  return product.as<Conv>() != nullptr ? 1 : product.rank() - 1;
}

bool is_map(const Value& x, ScalarOp op) { return x.as<Map>() != nullptr && x.as<Map>()->op == op; }

bool is_view(const Value& x) { return x.as<Reindex>() != nullptr && x.node().operands.size() == 1; }

const Value& source_of(const Value& x) { return is_view(x) ? x.operand(0) : x; }

bool is_invariant(const Value& x, size_t axis) {
  const auto ignores = [&](const Dim& dim) { return !dim.mentions(AtomKind::Axis, axis); };
  if (const auto* numbers = x.as<Iota>()) return ignores(numbers->value);
  if (is_view(x)) return std::ranges::all_of(x.as<Reindex>()->coordinates, ignores);
  return x.shape()[axis].is(1);
}

Value first_along(const Value& x, const std::vector<size_t>& axes) {
  Shape shape = x.shape();
  for (const size_t axis : axes) shape[axis] = 1;
  return reindex(x, shape, axes_of(shape));
}

Value as_map(const Value& x) {
  if (!is_view(x) || x.operand(0).as<Map>() == nullptr) return x;
  const Node& source = x.operand(0).node();
  Values operands;
  for (const Value& operand : source.operands) {
    operands.push_back(reindex(operand, x.shape(), x.as<Reindex>()->coordinates));
  }
  return make_node(source.primitive, std::move(operands), {x.type()});
}

std::optional<double> uniform_real(const Value& x) {
  const std::optional<Scalar> value = uniform_value(x);
  if (!value || !contains(Domain::Real, value->dtype)) return std::nullopt;
  return value->to_double();
}

std::optional<DType> operand_dtype(DType dtype, bool half_operands) {
  if (is_half(dtype)) return half_operands ? dtype : DType::Float32;
  return dtype == DType::Float32 ? std::optional(dtype) : std::nullopt;
}

}  // namespace hotloop::ir
