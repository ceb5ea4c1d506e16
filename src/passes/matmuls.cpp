#include <algorithm>

#include "ir/match.hpp"
#include "passes/passes.hpp"

namespace hotloop::passes {

using namespace ir;

namespace {

/// Up to this depth, a sum of products that fuses with its neighbours beats a step of its own.
constexpr int64_t kShallow = 4;

/// An operand must be this many times the result's size for scaling the result to pay.
constexpr int64_t kDeep = 8;

Value as_sum_of_products(const Value& a, const Value& b) {
  return squeeze(sum(widened(unsqueeze(a, -1)) * widened(unsqueeze(b, -3)), {-2}), -2);
}

/// `operand == op(rest, factor)`, where the factor is the same all along the depth.
struct Scaled {
  ScalarOp op;
  Value rest;
  Value factor;
};

std::optional<Scaled> as_scaled(const Value& operand, size_t depth_axis) {
  const Value x = as_map(operand);
  if (!is_map(x, ScalarOp::Multiply) && !is_map(x, ScalarOp::Divide)) return std::nullopt;
  if (!is_invariant(x.operand(1), depth_axis)) return std::nullopt;
  return Scaled{x.as<Map>()->op, x.operand(0), first_along(x.operand(1), {depth_axis})};
}

Value legalize(const Value& a, const Value& b, const Target& target) {
  const size_t rank = a.rank();
  const Dim& depth = a.size(-1);
  const std::optional<DType> dtype = operand_dtype(a.dtype(), target.half_operands);
  if (!dtype || (depth.is_constant() ? depth.constant() <= kShallow : depth == 0)) {
    return as_sum_of_products(a, b);
  }

  // Halves need their operands normalised, for range.
  if (target.precision != Precision::FP16 &&
      depth.hint() >= kDeep * std::max(a.size(-2).hint(), b.size(-1).hint()) && rank > 2) {
    if (const auto scaled = as_scaled(a, rank - 1)) {
      return binary(scaled->op, legalize(scaled->rest, b, target), scaled->factor);
    }
    if (const auto scaled = as_scaled(b, rank - 2)) {
      return binary(scaled->op, legalize(a, scaled->rest, target), scaled->factor);
    }
  }

  std::vector<size_t> shared;
  while (shared.size() + 2 < rank && is_invariant(b, shared.size()))
    shared.push_back(shared.size());
  if (rank > 2 && shared.size() + 2 == rank) {
    Shape shape = a.shape();
    shape.pop_back();
    const Value rows = reshape(a, {count_of(shape), depth});
    shape.push_back(b.size(-1));
    return reshape(legalize(rows, reshape(first_along(b, shared), {depth, b.size(-1)}), target),
                   shape);
  }
  return matmul(cast(a, *dtype), cast(b, *dtype));
}

}  // namespace

Graph legalize_matmuls(const Graph& graph, const Target& target) {
  return {graph.inputs, rewrite(graph.outputs, [&](const Value& x) -> Value {
            if (x.as<MatMul>() == nullptr) return {};
            if (count_of(x.shape()).is(0)) return full(x.shape(), x.dtype(), 0);
            return broadcast_to(legalize(x.operand(0), x.operand(1), target), x.shape());
          })};
}

}  // namespace hotloop::passes
