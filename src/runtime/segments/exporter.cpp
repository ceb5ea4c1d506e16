#include "runtime/segments/exporter.hpp"

#include "ir/build.hpp"

namespace hotloop::runtime {
namespace {

/// Results of up to this many elements go to the host, which is likely to want them.
constexpr int64_t kLargestForHost = 64;

/// A list of up to this many costs less to fetch whole than its true length does to wait for.
constexpr int64_t kLongestFetchedList = 1 << 15;

}  // namespace

void Exporter::add(Slot slot, const onnx::Item& item) {
  Recipe recipe{slot};
  if (const auto* value = std::get_if<ir::Value>(&item)) {
    recipe.kind = Recipe::Kind::Tensor;
    recipe.parts = {part(*value)};
    if (to_caller_) segment_.gpu_placement.back() = Memory::Device;
    for (size_t axis = 0; axis < value->rank(); ++axis) {
      if (value->shape()[axis].is_constant()) recipe.fixed_axes |= Held::bit_of(axis);
    }
  } else if (const auto* sequence = std::get_if<onnx::Sequence>(&item)) {
    recipe.copies_held = to_caller_;
    recipe.kind = Recipe::Kind::Sequence;
    recipe.held = sequence->held;
    if (sequence->stacked) recipe.stacked = output(sequence->stacked, Memory::Host);
    for (const ir::Value& element : sequence->tail) recipe.parts.push_back(part(element));
  }
  segment_.results.push_back(std::move(recipe));
}

Recipe::Part Exporter::part(const ir::Value& value) {
  if (has_count(value.shape())) return start(value);
  if (to_caller_) return output(value, Memory::Host);
  if (const auto* input = value.as<ir::Input>()) return Recipe::Argument{input->index};
  if (const auto* constant = value.as<ir::Constant>()) return constant->tensor;
  std::optional<ir::Shape> elements = importer_.host_values().known(value);
  if (elements && !has_count(*elements))
    return Recipe::Numbers{value.dtype(), ir::evaluate(value.shape(), {}), std::move(*elements)};
  const ir::Dim count = ir::count_of(value.shape());
  const bool is_small = count.is_constant() && count.constant() <= kLargestForHost;
  return output(value, is_small ? Memory::Host : Memory::Device);
}

// The elements are the last output, which `add` moves for a caller who wants them on the GPU.
Recipe::Start Exporter::start(const ir::Value& value) {
  for (const ir::Dim& size : value.shape()) {
    if (has_count(size)) lengths_.insert(size.hash());
  }
  const Recipe::Output shape = output(ir::from_dims(value.shape()), Memory::Host);
  const ir::Value elements = listed_first(value);
  const bool is_fetched = to_caller_ && elements.size(0).hint() <= kLongestFetchedList;
  return {output(elements, is_fetched ? Memory::Host : Memory::Device), shape, to_caller_};
}

Recipe::Output Exporter::output(const ir::Value& value, Memory memory) {
  segment_.graph.outputs.push_back(value);
  segment_.placement.push_back(memory);
  segment_.gpu_placement.push_back(memory);
  return {segment_.placement.size() - 1};
}

}  // namespace hotloop::runtime
