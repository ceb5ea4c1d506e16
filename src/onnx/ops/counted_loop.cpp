#include "onnx/ops/counted_loop.hpp"

#include "base/fail.hpp"
#include "onnx/importer.hpp"

namespace hotloop::onnx {

LoopValues counted_loop(const Context& node, const Dim& trips, const Values& initial,
                        const LoopBody& body) {
  if (trips.is(1)) {
    LoopValues results = body(0, initial);
    for (Value& value : results.collected) value = unsqueeze(value, 0);
    return results;
  }

  // A body that never runs is still built, for the types of what it would collect.
  const Dim iteration = node.new_iteration(trips.is(0) ? 1 : trips);
  const auto in_loop = node.importer().enter_loop(iteration);
  const Values states = ir::begin_loop(iteration, initial);
  const LoopValues step = body(iteration, states);
  if (trips.is(0)) {
    LoopValues results{initial};
    for (const Value& value : step.collected) {
      Shape shape = value.shape();
      shape.insert(shape.begin(), 0);
      results.collected.push_back(ir::full(shape, value.dtype(), 0));
    }
    return results;
  }
  for (size_t i = 0; i < states.size(); ++i) {
    if (step.states[i].dtype() != states[i].dtype()) {
      fail<ModelError>("a state enters its body as {} and leaves it as {}",
                       name_of(states[i].dtype()), name_of(step.states[i].dtype()));
    }
    if (step.states[i].shape() != states[i].shape()) throw ChangesShape{};
  }
  if (states.empty() && step.collected.empty()) return {};
  const Values results = ir::end_loop(iteration, states, step.states, step.collected);
  const auto middle = results.begin() + std::ssize(states);
  return {{results.begin(), middle}, {middle, results.end()}};
}

Value stack(Values parts, int64_t axis) {
  for (Value& part : parts) part = unsqueeze(part, axis);
  return concat(parts, axis);
}

Value reversed(const Value& x, int64_t axis) {
  return slice(x, axis, x.size(axis) - 1, x.size(axis), -1);
}

const Value& tensor_in(const Item& item, std::string_view what) {
  const auto* value = std::get_if<Value>(&item);
  if (value == nullptr) fail<ModelError>("{} must be a tensor", what);
  return *value;
}

}  // namespace hotloop::onnx
