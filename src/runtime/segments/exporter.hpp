// Turns the items that leave a segment into its graph's outputs, and into the recipes that put them
// back in a frame.
#pragma once

#include <set>

#include "onnx/importer.hpp"
#include "runtime/segments/segment.hpp"

namespace hotloop::runtime {

class Exporter {
 public:
  /// What goes to the caller is on the host, and shares no memory with inputs or weights.
  Exporter(onnx::Importer& importer, Segment& segment, bool to_caller)
      : importer_(importer), segment_(segment), to_caller_(to_caller) {}

  void add(Slot slot, const onnx::Item& item);

  /// How many different sizes of the items have a count in them.
  size_t lengths_on_device() const { return lengths_.size(); }

 private:
  Recipe::Part part(const ir::Value& value);
  Recipe::Start start(const ir::Value& value);
  Recipe::Output output(const ir::Value& value, Memory memory);

  onnx::Importer& importer_;
  Segment& segment_;
  bool to_caller_;
  std::set<uint64_t> lengths_;  ///< Their hashes.
};

}  // namespace hotloop::runtime
