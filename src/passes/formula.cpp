#include "passes/formula.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "ir/evaluate.hpp"
#include "ir/match.hpp"

namespace hotloop::passes {

using namespace ir;

std::optional<Formula> Formula::of(const Value& x, const IsArgument& is_argument) {
  Formula formula;
  const bool holds = formula.trace(x, is_argument) && formula.argument_ && !formula.steps_.empty();
  return holds ? std::optional(std::move(formula)) : std::nullopt;
}

bool Formula::trace(const Value& x, const IsArgument& is_argument) {
  constexpr size_t kMostSteps = 48;
  const auto is_traced = [&](const auto& step) { return step.first == x; };
  if (x == argument_ || uniform_value(x) || std::ranges::any_of(steps_, is_traced)) return true;
  if (is_argument(x)) return !std::exchange(argument_, x);
  if (source_of(x).as<Map>() == nullptr || ++visits_ > kMostSteps) return false;
  const Value map = as_map(x);
  for (const Value& operand : map.node().operands) {
    if (!trace(operand, is_argument)) return false;
  }
  steps_.emplace_back(x, map);
  return true;
}

Value Formula::operator()(const Value& argument) const {
  std::unordered_map<Value, Value, ValueHash> made = {{argument_, argument}};
  for (const auto& [x, map] : steps_) {
    Values operands;
    for (const Value& operand : map.node().operands) {
      const std::optional<Scalar> number = uniform_value(operand);
      operands.push_back(number ? broadcast_to(scalar(*number), argument.shape())
                                : made.at(operand));
    }
    made[x] = make_node(map.node().primitive, std::move(operands), {{x.dtype(), argument.shape()}});
  }
  return made.at(steps_.back().first);
}

Tensor Formula::table() const {
  constexpr int64_t kCodes = 256;
  const Value every = cast(iota({kCodes}, Dim::axis(0, kCodes)), DType::UInt8);
  return evaluate(Values{(*this)(bitcast(every, argument_.dtype()))})[0];
}

}  // namespace hotloop::passes
