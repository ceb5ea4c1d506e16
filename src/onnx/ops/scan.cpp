#include "base/fail.hpp"
#include "onnx/control_flow.hpp"
#include "onnx/importer.hpp"
#include "onnx/ops/counted_loop.hpp"
#include "onnx/ops/loop.hpp"

namespace hotloop::onnx {
namespace {

/// The size that all the values have along their first axis.
Dim common_length(const Values& values) {
  for (const Value& value : values) {
    if (value.size(0) != values[0].size(0)) {
      fail<ModelError>("its scanned inputs have lengths {} and {}", values[0].size(0).hint(),
                       value.size(0).hint());
    }
  }
  return values[0].size(0);
}

/// The final states, then the scanned outputs.
Values scan_values(const Context& node, const Values& inputs) {
  const ScanLayout layout(node.operation());
  const Values initial(inputs.begin(), inputs.begin() + static_cast<int64_t>(layout.states()));
  Values scanned;
  for (size_t i = layout.states(); i < inputs.size(); ++i) {
    scanned.push_back(layout.arrange_input(scanned.size(), inputs[i]));
  }
  const auto step = [&](const Dim& iteration, const Values& states) {
    Items arguments(states.begin(), states.end());
    for (const Value& x : scanned) {
      const Shape slice_shape(x.shape().begin() + 1, x.shape().end());
      arguments.emplace_back(x.size(0).is(0) ? ir::full(slice_shape, x.dtype(), 0)
                                             : take(x, 0, iteration));
    }
    LoopValues next;
    for (const Item& item : node.importer().build_body(node.operation().body("body"), arguments)) {
      (next.states.size() < states.size() ? next.states : next.collected)
          .push_back(tensor_in(item, "each output of its body"));
    }
    return next;
  };
  const Dim length = common_length(scanned);
  auto [results, collected] = counted_loop(node, length == 0 ? 0 : length, initial, step);
  for (size_t i = 0; i < collected.size(); ++i) {
    results.push_back(layout.arrange_output(i, collected[i]));
  }
  return results;
}

}  // namespace

ScanLayout::ScanLayout(const Operation& operation) : node_(operation.node) {
  const Attribute* attribute = node_.attribute("num_scan_inputs");
  const int64_t* scanned = attribute != nullptr ? std::get_if<int64_t>(&attribute->value) : nullptr;
  const Block& body = operation.body("body");
  const int64_t inputs = std::ssize(node_.inputs) - (node_.opset < 9 ? 1 : 0);
  if (scanned == nullptr || *scanned < 1 || *scanned > inputs ||
      std::ssize(body.inputs) != inputs || std::ssize(body.outputs) < inputs - *scanned) {
    fail<ModelError>("num_scan_inputs, its inputs and those of its body do not agree");
  }
  states_ = inputs - *scanned;
}

int64_t ScanLayout::entry(std::string_view attribute, size_t index) const {
  const Attribute* found = node_.attribute(attribute);
  if (found == nullptr) return 0;
  const auto* list = std::get_if<std::vector<int64_t>>(&found->value);
  if (list == nullptr || index >= list->size()) {
    fail<ModelError>("the attribute \"{}\" must have an integer for each scanned value", attribute);
  }
  return (*list)[index];
}

Value ScanLayout::arrange_input(size_t index, const Value& x) const {
  const Value moved = move_axis(x, entry("scan_input_axes", index), 0);
  const bool backwards =
      entry(node_.opset < 9 ? "directions" : "scan_input_directions", index) != 0;
  return backwards ? reversed(moved, 0) : moved;
}

Value ScanLayout::arrange_output(size_t index, const Value& stacked) const {
  const bool backwards = entry("scan_output_directions", index) != 0;
  return move_axis(backwards ? reversed(stacked, 0) : stacked, 0, entry("scan_output_axes", index));
}

Results scan(const Context& node) { return scan_values(node, node.inputs()); }

Results batched_scan(const Context& node) {
  const Values inputs = node.inputs(1);
  if (inputs.empty()) fail<ModelError>("it has nothing to scan");
  const auto scan_row = [&](const Dim& row, const Values&) {
    Values rows;
    for (const Value& x : inputs) rows.push_back(take(x, 0, row));
    return LoopValues{.collected = scan_values(node, rows)};
  };
  try {
    if (node.has_input(0)) throw NeedsHost{};
    return counted_loop(node, common_length(inputs), {}, scan_row).collected;
  } catch (const NeedsHost&) {
    fail<UnsupportedError>(
        "at opset 8, sequence_lens and shapes that depend on data are not supported; raise the "
        "model's opset with onnx.version_converter");
  }
}

}  // namespace hotloop::onnx
