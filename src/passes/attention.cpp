#include "ir/composites.hpp"
#include "ir/match.hpp"
#include "passes/passes.hpp"

namespace hotloop::passes {

using namespace ir;

namespace {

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
  if (!dtype || !suits_attention_step(operands[0], operands[1], operands[2])) return decomposed(x);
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

}  // namespace

Graph legalize_attention(const Graph& graph, const Target& target) {
  return {graph.inputs, rewrite(graph.outputs, [&](const Value& x) {
            return x.as<Attention>() != nullptr ? legalize(x, target) : Value();
          })};
}

}  // namespace hotloop::passes
