// Finds the largest parts of a graph that hotloop can run, each as one model.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "ort/plugin/api.hpp"

namespace hotloop::ort::plugin {

struct Rules {
  /// Operators that the user leaves to ONNX Runtime, with any node that has one in its bodies.
  std::set<std::string> skipped;

  /// Whether this ONNX Runtime gives a part the values that only the bodies of its nodes read.
  bool passes_captures = true;

  /// Whether it keeps the names of parts in a body apart from those in other graphs.
  bool has_parts_in_bodies = true;

  /// Is told of each node that is left, and why.
  std::function<void(const std::string&)> report;
};

using Nodes = std::vector<Ort::ConstNode>;

/// No path leaves a part and comes back to it. The body of a Loop, Scan or If has no parts if
/// hotloop can run all of it: ONNX Runtime asks about bodies first, and about their node later.
std::vector<Nodes> find_parts(Ort::ConstGraph graph, const Rules& rules);

}  // namespace hotloop::ort::plugin
