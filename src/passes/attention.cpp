#include "base/dtype.hpp"
#include "ir/match.hpp"
#include "passes/passes.hpp"

namespace hotloop::passes {

using namespace ir;

namespace {

constexpr int64_t kWidestHead = 128;

/// Looks through the roundings of a half-precision model, which the fused form does without.
Value unrounded(Value x) {
  while (is_map(x, ScalarOp::Cast) && is_float(x.operand(0).dtype()) &&
         size_of(x.operand(0).dtype()) <= sizeof(float)) {
    x = x.operand(0);
  }
  return x;
}

/// Whether `spread` is `x` reduced along its last axis and broadcast back.
bool is_row_statistic(const Value& spread, ScalarOp combine, const Value& x) {
  if (!is_view(spread)) return false;
  const Value& reduced = spread.operand(0);
  const auto* reduce = reduced.as<Reduce>();
  return reduce != nullptr && reduce->combine == combine && reduced.operand(0) == x &&
         reduce->axes == std::vector<size_t>{x.rank() - 1} &&
         same(spread.as<Reindex>()->coordinates, axes_of(reduced.shape()));
}

Value softmax_input(const Value& x) {
  if (!is_map(x, ScalarOp::Divide)) return {};
  const Value& weights = x.operand(0);
  if (!is_map(weights, ScalarOp::Exp) || !is_row_statistic(x.operand(1), ScalarOp::Add, weights)) {
    return {};
  }
  const Value& shifted = weights.operand(0);
  if (!is_map(shifted, ScalarOp::Subtract)) return {};
  return is_row_statistic(shifted.operand(1), ScalarOp::Max, shifted.operand(0))
             ? shifted.operand(0)
             : Value();
}

/// `x` without a uniform factor, which goes into `scale`.
Value unscaled(const Value& x, double& scale) {
  const Value product = as_map(x);
  const bool multiplies = is_map(product, ScalarOp::Multiply);
  if (!multiplies && !is_map(product, ScalarOp::Divide)) return x;
  for (size_t side = multiplies ? 0 : 1; side < 2; ++side) {
    if (const std::optional<double> factor = uniform_real(product.operand(side))) {
      scale *= multiplies ? *factor : 1 / *factor;
      return product.operand(1 - side);
    }
  }
  return x;
}

Value fuse(const Value& scores, const Value& bias, const Value& values) {
  double scale = 1;
  const Value product = unrounded(unscaled(unrounded(scores), scale));
  if (product.as<MatMul>() == nullptr || product.operand(0).dtype() != values.dtype()) return {};
  const Value queries = unscaled(product.operand(0), scale);
  const Value keys = swap_axes(unscaled(product.operand(1), scale), -1, -2);
  const Dim& width = values.size(-1);
  if (!width.is_constant() || !width.same(queries.size(-1)) || width.constant() % 8 != 0 ||
      width.constant() > kWidestHead || width.is(0) || keys.size(-2) == 0) {
    return {};
  }
  Values operands = {queries, keys, values};
  if (bias) operands.push_back(bias);
  return make_node(Attention{scale}, std::move(operands), {{DType::Float32, queries.shape()}});
}

Value recognize(const Value& x) {
  if (x.as<MatMul>() == nullptr || x.dtype() != DType::Float32) return {};
  const Value input = softmax_input(unrounded(x.operand(0)));
  if (!input) return {};
  const Value scores = unrounded(input);
  if (!is_map(scores, ScalarOp::Add)) return fuse(scores, {}, x.operand(1));
  const Value fused = fuse(scores.operand(0), scores.operand(1), x.operand(1));
  return fused ? fused : fuse(scores.operand(1), scores.operand(0), x.operand(1));
}

}  // namespace

Graph recognize_attention(const Graph& graph, const Target& target) {
  if (!target.attention) return graph;
  return {graph.inputs, rewrite(graph.outputs, recognize)};
}

}  // namespace hotloop::passes
