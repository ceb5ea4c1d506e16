// The operations with a body, as the host sees one that could not become part of a program.
#pragma once

#include <variant>

#include "onnx/plan.hpp"

namespace hotloop::onnx {

/// How a Scan walks along its inputs and lays out its outputs.
class ScanLayout {
 public:
  explicit ScanLayout(const Operation& operation);

  size_t states() const { return states_; }

  /// Scanned input `index`, with the iterations in order along its first axis.
  ir::Value arrange_input(size_t index, const ir::Value& x) const;

  /// Scanned output `index`, from the iterations in order along the first axis.
  ir::Value arrange_output(size_t index, const ir::Value& stacked) const;

 private:
  /// An entry of a list attribute, or 0 if the node has no such list.
  int64_t entry(std::string_view attribute, size_t index) const;

  const Node& node_;
  size_t states_;
};

/// Its one input is the condition.
struct IfFlow {
  const Block& if_true;
  const Block& if_false;
};

/// Its inputs are the most trips, the first condition and the states.
struct LoopFlow {
  const Block& body;
};

struct ScanFlow {
  const Block& body;
  ScanLayout layout;
};

/// Runs the body on each position of its input sequences.
struct MapFlow {
  const Block& body;
};

using ControlFlow = std::variant<IfFlow, LoopFlow, ScanFlow, MapFlow>;

/// For an operation whose builder has checked its form, and then thrown NeedsHost.
ControlFlow control_flow_of(const Operation& operation);

}  // namespace hotloop::onnx
