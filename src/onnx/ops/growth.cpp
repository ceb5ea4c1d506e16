#include "onnx/ops/growth.hpp"

#include <algorithm>

namespace hotloop::onnx {

Shape Growth::State::shape_after(const Dim& steps) const {
  if (gain.is(0)) return initial.shape;
  return with(initial.shape, static_cast<int64_t>(axis), initial.shape[axis] + gain * steps);
}

std::optional<Growth> Growth::between(const Values& before, const Values& after) {
  Growth growth;
  for (size_t i = 0; i < before.size(); ++i) {
    State& state = growth.states_.emplace_back(State{before[i].type()});
    if (after[i].dtype() != before[i].dtype() || after[i].rank() != before[i].rank())
      return std::nullopt;
    for (size_t axis = 0; axis < before[i].rank(); ++axis) {
      if (after[i].shape()[axis] == before[i].shape()[axis]) continue;
      const Dim gain = after[i].shape()[axis] - before[i].shape()[axis];
      if (!state.gain.is(0) || !proven_at_most(1, gain)) return std::nullopt;
      state.axis = axis;
      state.gain = gain;
    }
  }
  return growth;
}

Values Growth::with_room(Values states, const Dim& steps) const {
  for (size_t i = 0; i < states.size(); ++i) {
    if (states_[i].gain.is(0)) continue;
    const auto axis = static_cast<int64_t>(states_[i].axis);
    const Value whole = at_capacity(states[i], axis);
    const Shape room = with(whole.shape(), axis, capacity_of(states_[i].shape_after(steps)[axis]));
    states[i] = reindex_or_fill(whole, room, axes_of(room), zero(whole.dtype()));
  }
  return states;
}

Values Growth::in_use(Values buffers, const Dim& steps) const {
  for (size_t i = 0; i < buffers.size(); ++i) {
    const Shape shape = states_[i].shape_after(steps);
    buffers[i] = reindex(buffers[i], shape, axes_of(shape));
  }
  return buffers;
}

bool Growth::has_reached(const Values& states, const Dim& steps) const {
  return std::ranges::equal(states, states_, [&](const Value& x, const State& state) {
    return x.dtype() == state.initial.dtype && x.shape() == state.shape_after(steps);
  });
}

}  // namespace hotloop::onnx
