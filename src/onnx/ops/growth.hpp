// The states of a loop that gain equally many entries in each iteration, as a cache or a list of
// tokens does. Each is carried in a buffer of its final size, and the body sees the part in use.
#pragma once

#include <optional>
#include <vector>

#include "onnx/ops/common.hpp"

namespace hotloop::onnx {

class Growth {
 public:
  /// Of the states before and after the first iteration. There is none if a state changes its
  /// dtype or its rank, shrinks, or grows along several axes.
  static std::optional<Growth> between(const Values& before, const Values& after);

  /// The states, each padded to the capacity that it has after `steps` iterations.
  Values with_room(Values states, const Dim& steps) const;

  /// The parts of such buffers that are in use after `steps` iterations.
  Values in_use(Values buffers, const Dim& steps) const;

  /// Whether the states have the types that they should after `steps` iterations.
  bool has_reached(const Values& states, const Dim& steps) const;

 private:
  struct State {
    ir::Type initial;
    size_t axis = 0;
    Dim gain = 0;  ///< In each iteration.

    Shape shape_after(const Dim& steps) const;
  };

  std::vector<State> states_;
};

}  // namespace hotloop::onnx
