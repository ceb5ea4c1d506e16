#include "base/dtype.hpp"
#include "ir/composites.hpp"
#include "ir/match.hpp"
#include "passes/passes.hpp"

namespace hotloop::passes {

using namespace ir;

namespace {

constexpr int64_t kWidestHead = 256;

bool suits_the_step(const Value& queries, const Value& keys, const Value& values) {
  const Dim& width = values.size(-1);
  return width.is_constant() && width.same(queries.size(-1)) && width.constant() % 8 == 0 &&
         width.constant() <= kWidestHead && !width.is(0) && keys.size(-2) != 0;
}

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
  if (is_half(x.dtype()) && is_map(product, ScalarOp::Cast) &&
      is_float(product.operand(0).dtype())) {
    double factor = 1;
    const Value wide = as_map(unscaled(product.operand(0), factor));
    if (!is_map(wide, ScalarOp::Cast) || wide.operand(0).dtype() != x.dtype()) return x;
    scale *= factor;
    return wide.operand(0);
  }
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
  if (!suits_the_step(queries, keys, values)) return {};
  return attention(queries, keys, values, scale, {.bias = bias});
}

/// `x` with its last batch axis split into runs of `members`.
Value in_groups(const Value& x, int64_t members) {
  Shape shape = x.shape();
  shape.end()[-3] = floor_div(shape.end()[-3], members);
  shape.insert(shape.end() - 2, members);
  return reshape(x, shape);
}

/// How many neighbours along the last batch axis plainly have the same keys and values.
int64_t heads_that_share(const Value& x) {
  if (x.rank() < 3 || !x.size(-3).is_constant() || !is_view(x.operand(1))) return 1;
  const int64_t heads = x.size(-3).constant();
  for (int64_t members = heads; members > 1; --members) {
    const auto repeats = [&](size_t operand) {
      return is_invariant(in_groups(x.operand(operand), members), x.rank() - 2);
    };
    if (heads % members == 0 && repeats(1) && repeats(2)) return members;
  }
  return 1;
}

Value legalize(const Value& x, const Target& target) {
  Values operands = x.node().operands;
  const std::optional<DType> dtype = operand_dtype(operands[0], operands[1], target);
  if (!dtype || !suits_the_step(operands[0], operands[1], operands[2])) return decomposed(x);
  const int64_t members = heads_that_share(x);
  for (size_t index = 0; index < operands.size(); ++index) {
    Value& operand = operands[index];
    if (members > 1) operand = in_groups(operand, members);
    if (index >= 3 || operand.dtype() == *dtype) continue;
    const Value once = first_along(operand, repeated_axes(operand, operand.rank() - 2));
    operand = broadcast_to(cast(once, *dtype), operand.shape());
  }
  const Type type{x.dtype(), operands[0].shape()};
  return reshape(make_node(x.node().primitive, std::move(operands), {type}), x.shape());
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
  if (!target.fuses_attention) return graph;
  return {graph.inputs, rewrite(graph.outputs, recognize)};
}

Graph legalize_attention(const Graph& graph, const Target& target) {
  return {graph.inputs, rewrite(graph.outputs, [&](const Value& x) {
            return x.as<Attention>() != nullptr ? legalize(x, target) : Value();
          })};
}

}  // namespace hotloop::passes
