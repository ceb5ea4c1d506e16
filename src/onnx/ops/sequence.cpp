// Sequences and optionals. They exist only while a graph is imported, and between its segments.
#include <algorithm>

#include "base/fail.hpp"
#include "onnx/importer.hpp"
#include "onnx/ops/counted_loop.hpp"
#include "onnx/ops/families.hpp"

namespace hotloop::onnx {
namespace {

const Sequence& sequence_input(const Context& node) {
  const auto* sequence = std::get_if<Sequence>(&node.item(0));
  if (sequence == nullptr) fail<ModelError>("input 0 must be a sequence");
  return *sequence;
}

Values tensors_of_input(const Context& node) {
  return node.importer().tensors_of(sequence_input(node));
}

/// Input `index` as a position in [0, last], where a negative one counts back from `length`.
int64_t position_in(const Context& node, size_t index, int64_t length, int64_t last) {
  const int64_t given = node.dim_of(node.input(index)).specialize();
  if (given < -length || given > last) {
    fail<InputError>("position {} is out of range for a sequence of {} tensors", given, length);
  }
  return given < 0 ? given + length : given;
}

Results sequence_empty(const Context& /*node*/) { return Item(Sequence{}); }

Results sequence_construct(const Context& node) { return Item(Sequence{.tail = node.inputs()}); }

Results sequence_insert(const Context& node) {
  if (!node.has_input(2)) {
    Sequence sequence = sequence_input(node);
    sequence.tail.push_back(node.input(1));
    return Item(sequence);
  }
  Values all = tensors_of_input(node);
  all.insert(all.begin() + position_in(node, 2, std::ssize(all), std::ssize(all)), node.input(1));
  return Item(Sequence{.tail = all});
}

Results sequence_erase(const Context& node) {
  Values all = tensors_of_input(node);
  if (all.empty()) fail<InputError>("the sequence is empty");
  const int64_t last = std::ssize(all) - 1;
  all.erase(all.begin() + (node.has_input(1) ? position_in(node, 1, last + 1, last) : last));
  return Item(Sequence{.tail = all});
}

/// The whole sequence as one tensor, if its tensors have one shape.
Value as_stack(const Context& node, const Sequence& sequence) {
  if (sequence.stacked && sequence.tail.empty()) return sequence.stacked;
  const Values all = node.importer().tensors_of(sequence);
  const auto like_first = [&](const Value& x) { return x.shape() == all[0].shape(); };
  return !all.empty() && std::ranges::all_of(all, like_first) ? stack(all, 0) : Value();
}

Results sequence_at(const Context& node) {
  const Sequence sequence = node.importer().opened(sequence_input(node));
  const Value position = reshape(node.input(1), {});
  const std::optional<Shape> known = node.known_dims_of(position);
  const bool is_fixed = known && known->front().is_constant();
  if (const Value stacked = is_fixed && !sequence.stacked ? Value() : as_stack(node, sequence)) {
    const Value index = checked_indices(position, stacked.size(0));
    const std::optional<Shape> checked = node.known_dims_of(index);
    return checked ? take(stacked, 0, checked->front()) : gather(stacked, 0, index);
  }
  const Values all = node.importer().tensors_of(sequence);
  return all[position_in(node, 1, std::ssize(all), std::ssize(all) - 1)];
}

Results sequence_length(const Context& node) {
  const Sequence sequence = node.importer().opened(sequence_input(node));
  return ir::scalar((sequence.stacked ? sequence.stacked.size(0) : 0) + std::ssize(sequence.tail));
}

Results concat_from_sequence(const Context& node) {
  const int64_t axis = node.integer("axis");
  const bool new_axis = node.flag("new_axis");
  const Sequence sequence = new_axis ? node.importer().opened(sequence_input(node))
                                     : node.importer().joined(sequence_input(node), axis);
  if (!sequence.stacked || !sequence.tail.empty()) {
    const Values all = node.importer().tensors_of(sequence);
    return new_axis ? stack(all, axis) : concat(all, axis);
  }
  if (new_axis) return move_axis(sequence.stacked, 0, axis);
  const auto at = static_cast<int64_t>(ir::normalize_axis(axis, sequence.stacked.rank() - 1));
  const Value moved = move_axis(sequence.stacked, 0, at);
  Shape shape = moved.shape();
  shape[at + 1] = shape[at] * shape[at + 1];
  shape.erase(shape.begin() + at);
  return reshape(moved, shape);
}

Results split_to_sequence(const Context& node) {
  const Value x = node.input(0);
  const auto axis = static_cast<int64_t>(ir::normalize_axis(node.integer("axis", 0), x.rank()));
  if (!node.has_input(1)) {
    const Value slices = move_axis(x, axis, 0);
    return Item(
        Sequence{.stacked = node.flag("keepdims", true) ? unsqueeze(slices, axis + 1) : slices});
  }
  Shape sizes = node.dims_of(node.input(1));
  if (node.input(1).rank() == 0) {
    const Dim chunk = sizes[0];
    if (chunk < 1) fail<ModelError>("cannot split into parts of size {}", chunk.hint());
    sizes.assign(ceil_div(x.size(axis), chunk).specialize(), chunk);
    if (!sizes.empty()) sizes.back() = x.size(axis) - chunk * (std::ssize(sizes) - 1);
  }
  Dim total = 0;
  for (const Dim& size : sizes) total = total + size;
  if (total != x.size(axis) ||
      std::ranges::any_of(sizes, [](const Dim& size) { return size < 0; })) {
    fail<ModelError>("an axis of size {} cannot be split into {}", x.size(axis).hint(),
                     ir::hint_str(sizes));
  }
  Sequence parts;
  Dim start = 0;
  for (const Dim& size : sizes) {
    parts.tail.push_back(slice(x, axis, start, size));
    start = start + size;
  }
  return Item(parts);
}

Results sequence_map(const Context& node) {
  const size_t length = tensors_of_input(node).size();
  std::vector<Items> arguments(length);
  for (size_t input = 0; input < node.input_count(); ++input) {
    const auto* sequence = std::get_if<Sequence>(&node.item(input));
    const Values values = sequence != nullptr ? node.importer().tensors_of(*sequence)
                                              : Values(length, node.input(input));
    if (values.size() != length) {
      fail<InputError>("its sequences have {} and {} tensors", length, values.size());
    }
    for (size_t i = 0; i < length; ++i) arguments[i].emplace_back(values[i]);
  }
  const Block& body = node.operation().body("body");
  Items results(body.outputs.size(), Sequence{});
  for (const Items& inputs : arguments) {
    const Items outputs = node.importer().build_body(body, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      std::get<Sequence>(results[i]).tail.push_back(tensor_in(outputs[i], "an output of its body"));
    }
  }
  return results;
}

Results optional(const Context& node) { return node.has_input(0) ? node.item(0) : Nothing{}; }

Results optional_has_element(const Context& node) {
  const bool has = node.has_input(0) && !std::holds_alternative<Nothing>(node.item(0));
  return ir::scalar(DType::Bool, has ? 1 : 0);
}

Results optional_get_element(const Context& node) {
  if (std::holds_alternative<Nothing>(node.item(0))) fail<InputError>("the optional is empty");
  return node.item(0);
}

constexpr Operator kOperators[] = {
    {"ConcatFromSequence", 11, concat_from_sequence, "axis new_axis"},
    {"Optional", 15, optional, "type"},
    {"OptionalGetElement", 15, optional_get_element},
    {"OptionalHasElement", 15, optional_has_element},
    {"SequenceAt", 11, sequence_at},
    {"SequenceConstruct", 11, sequence_construct},
    {"SequenceEmpty", 11, sequence_empty, "dtype"},
    {"SequenceErase", 11, sequence_erase},
    {"SequenceInsert", 11, sequence_insert},
    {"SequenceLength", 11, sequence_length},
    {"SequenceMap", 17, sequence_map, "body"},
    {"SplitToSequence", 11, split_to_sequence, "axis keepdims"},
};

}  // namespace

Family sequence_operators() { return kOperators; }

}  // namespace hotloop::onnx
