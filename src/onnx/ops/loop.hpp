// Loop and Scan. Each becomes a counted loop if it can, and is otherwise run by the host.
#pragma once

#include "onnx/context.hpp"

namespace hotloop::onnx {

Results loop(const Context& node);
Results scan(const Context& node);

/// Scan at opset 8, whose inputs and outputs all have a batch axis first.
Results batched_scan(const Context& node);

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

}  // namespace hotloop::onnx
