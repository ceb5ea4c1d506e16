#include "ir/match.hpp"

#include <algorithm>
#include <unordered_set>

#include "base/dtype.hpp"

namespace hotloop::ir {

size_t column_axis(const Value& product) {
  return product.as<Conv>() != nullptr ? 1 : product.rank() - 1;
}

bool is_map(const Value& x, ScalarOp op) { return x.as<Map>() != nullptr && x.as<Map>()->op == op; }

bool is_product(const Value& x) {
  return x.as<MatMul>() != nullptr || x.as<PackedMatMul>() != nullptr || x.as<Conv>() != nullptr ||
         x.as<Attention>() != nullptr;
}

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

bool is_known(const Value& x) {
  // The search stops at the first sign of data, which for an activation comes at once.
  std::unordered_set<const Node*> seen;
  for (Values pending = {x}; !pending.empty();) {
    const Value next = pending.back();
    pending.pop_back();
    if (!seen.insert(&next.node()).second) continue;
    const Node& node = next.node();
    bool fixed = node.loops.empty() && is_constant(next.shape()) &&
                 (next.as<Constant>() || next.as<Iota>() || next.as<Map>() || next.as<Reindex>() ||
                  next.as<Concat>());
    map_dims(node.primitive, [&](const Dim& dim) {
      fixed = fixed && !dim.mentions(AtomKind::Symbol);
      return dim;
    });
    if (!fixed) return false;
    pending.insert(pending.end(), node.operands.begin(), node.operands.end());
  }
  return true;
}

std::vector<size_t> repeated_axes(const Value& x, size_t end) {
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < end; ++axis) {
    if (is_invariant(x, axis) && !x.shape()[axis].is(1)) axes.push_back(axis);
  }
  return axes;
}

Value summable(const Value& x) { return is_byte(x.dtype()) ? cast(x, DType::Int32) : widened(x); }

std::optional<DType> operand_dtype(const Value& a, const Value& b, const Target& target) {
  const DType dtype = a.dtype();
  if (is_half(dtype)) return target.half_operands ? dtype : DType::Float32;
  const bool takes_bytes =
      b.dtype() == DType::Int8 && (dtype == DType::UInt8 || target.signed_bytes);
  if (takes_bytes || dtype == DType::Float32 || dtype == DType::Float8E4M3FN) return dtype;
  return std::nullopt;
}

bool suits_attention_step(const Value& queries, const Value& keys, const Value& values) {
  constexpr int64_t kWidestHead = 256;
  const Dim& width = values.size(-1);
  return width.is_constant() && width.same(queries.size(-1)) && width.constant() % 8 == 0 &&
         width.constant() <= kWidestHead && !width.is(0) && keys.size(-2) != 0;
}

}  // namespace hotloop::ir
