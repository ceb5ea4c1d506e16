#include "onnx/caches.hpp"

#include <algorithm>

#include "onnx/registry.hpp"

namespace hotloop::onnx {
namespace {

/// An input of an operator that holds a cache.
struct CacheInput {
  std::string_view domain;
  std::string_view type;
  size_t input;
  int64_t axis;  ///< Unless the node has an attribute for it.
};

constexpr std::string_view kFixedSize = "TensorScatter";

constexpr CacheInput kCacheInputs[] = {
    {"", "Concat", 0, 0},
    {"", kFixedSize, 0, -2},
    {"", "Attention", 4, -2},
    {"", "Attention", 5, -2},
    {kMicrosoftDomain, "Attention", 4, -2},
    {kMicrosoftDomain, "QAttention", 8, -2},
    {kMicrosoftDomain, "GroupQueryAttention", 3, -2},
    {kMicrosoftDomain, "GroupQueryAttention", 4, -2},
    {kMicrosoftDomain, "MultiHeadAttention", 6, -2},
    {kMicrosoftDomain, "MultiHeadAttention", 7, -2},
};

std::optional<CacheUse> find(const Block& block, Slot slot,
                             const std::vector<DeclaredSize>& shape) {
  for (const Operation& operation : block.operations) {
    if (std::ranges::count(operation.reads, slot) == 0) continue;
    const Node& node = operation.node;
    for (const auto& [domain, type, input, usual_axis] : kCacheInputs) {
      if (node.type != type || node.domain != domain || input >= operation.inputs.size() ||
          operation.inputs[input] != slot)
        continue;
      const int64_t given = node.value_or("axis", usual_axis);
      const auto axis = static_cast<size_t>(given < 0 ? given + std::ssize(shape) : given);
      if (axis >= shape.size()) continue;
      const bool is_free = !std::holds_alternative<int64_t>(shape[axis]);
      if (is_free || type != "Concat") return CacheUse{axis, is_free && type != kFixedSize};
    }
    if (node.type == "Identity" || node.type == "Cast") {
      if (const auto use = find(block, operation.outputs[0], shape)) return use;
    }
    for (const Block& body : operation.bodies) {
      if (const auto use = find(body, slot, shape)) return use;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<CacheUse> cache_use_of(const Plan& plan, Slot slot) {
  const TensorInfo& info = plan.inputs[slot];
  return info.shape && !info.is_sequence ? find(plan.main, slot, *info.shape) : std::nullopt;
}

}  // namespace hotloop::onnx
