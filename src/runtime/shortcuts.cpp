#include "runtime/shortcuts.hpp"

#include <algorithm>

namespace hotloop::runtime {
namespace {

constexpr size_t kMostShortcuts = 32;

/// All but the elements.
Tensor outline_of(const Tensor& tensor) {
  return {tensor.dtype(), tensor.shape(), nullptr, tensor.memory()};
}

bool fills(const Tensor& tensor, const Tensor& outline) {
  return tensor.dtype() == outline.dtype() && tensor.memory() == outline.memory() &&
         tensor.shape() == outline.shape() && (tensor.data() != nullptr || tensor.count() == 0);
}

}  // namespace

struct Shortcuts::Shortcut {
  NamedTensors inputs;  ///< Outlines, as are the outputs.
  std::vector<Tensor> outputs;
  std::shared_ptr<const CompiledSegment> compiled;
  std::vector<int64_t> symbols;
  std::vector<size_t> sources;  ///< For each of the program's inputs, its place in the feed.
  std::vector<Memory> placement;
};

std::shared_ptr<const Shortcuts::Shortcut> Shortcuts::find(const NamedTensors& feed,
                                                           std::span<const Tensor> outputs) {
  const auto fills_input = [](const auto& given, const auto& known) {
    return given.first == known.first && fills(given.second, known.second);
  };
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(known_, [&](const auto& shortcut) {
    return std::ranges::equal(feed, shortcut->inputs, fills_input) &&
           std::ranges::equal(outputs, shortcut->outputs, fills);
  });
  if (found == known_.end()) return nullptr;
  std::rotate(known_.begin(), found, found + 1);
  return known_.front();
}

bool Shortcuts::take(const NamedTensors& feed, std::span<const Tensor> outputs) {
  const std::shared_ptr<const Shortcut> shortcut = find(feed, outputs);
  if (!shortcut) return false;

  // Assigning to a tensor reuses the memory of its shape.
  thread_local std::vector<Tensor> spare;
  const size_t count = shortcut->sources.size();
  spare.resize(std::max(spare.size(), count));
  const auto fill_from = [&](const NamedTensors* tensors) {
    for (size_t i = 0; i < count; ++i) spare[i] = (*tensors)[shortcut->sources[i]].second;
  };
  fill_from(&feed);
  const std::unique_ptr<const NamedTensors, decltype(fill_from)> let_go(&shortcut->inputs,
                                                                        fill_from);
  return shortcut->compiled->executable->run_into(
      {shortcut->symbols, std::span(spare).first(count), shortcut->placement}, outputs);
}

void Shortcuts::remember(const onnx::Plan& plan, const NamedTensors& feed,
                         std::span<const Tensor> outputs, const Match& match) {
  const Segment& segment = match.compiled->segment;
  if (!segment.is_whole_call() || !match.compiled->executable) return;
  Shortcut shortcut{.compiled = match.compiled, .symbols = match.symbols};
  for (const Signature::Argument& argument : segment.signature.arguments) {
    if (argument.slot >= plan.inputs.size()) return;  // It is the model's entropy.
    const auto source =
        std::ranges::find(feed, plan.inputs[argument.slot].name, &NamedTensors::value_type::first);
    if (source == feed.end()) return;
    shortcut.sources.push_back(source - feed.begin());
  }
  for (const auto& [name, tensor] : feed) shortcut.inputs.emplace_back(name, outline_of(tensor));
  for (const Tensor& output : outputs) {
    shortcut.outputs.push_back(outline_of(output));
    shortcut.placement.push_back(output.memory());
  }
  const std::lock_guard lock(mutex_);
  if (known_.size() == kMostShortcuts) known_.pop_back();
  known_.insert(known_.begin(), std::make_shared<const Shortcut>(std::move(shortcut)));
}

}  // namespace hotloop::runtime
