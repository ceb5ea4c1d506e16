#include "runtime/state/masks.hpp"

#include <algorithm>

namespace hotloop::runtime {
namespace {

struct FreeAxis {
  Slot slot;
  size_t axis;
  int64_t size;
};

/// Of the tensors on the host, and not their batch axes.
std::vector<FreeAxis> free_axes_of(const onnx::Plan& plan, const NamedData& feed) {
  std::vector<FreeAxis> axes;
  for (const auto& [name, datum] : feed) {
    const auto info = std::ranges::find(plan.inputs, name, &TensorInfo::name);
    const auto* tensor = std::get_if<Tensor>(&datum);
    if (info == plan.inputs.end() || tensor == nullptr || tensor->memory() != Memory::Host ||
        !info->shape || info->shape->size() != tensor->shape().size()) {
      continue;
    }
    for (size_t axis = info->shape->size() > 1 ? 1 : 0; axis < info->shape->size(); ++axis) {
      if (std::holds_alternative<int64_t>((*info->shape)[axis])) continue;
      axes.push_back({static_cast<Slot>(info - plan.inputs.begin()), axis, tensor->shape()[axis]});
    }
  }
  return axes;
}

}  // namespace

// A mask covers the past and the new tokens, whose count is the size of some other axis, or 1.
int64_t Masks::find(const onnx::Plan& plan, const NamedData& feed, int64_t length) {
  apply_ = length > 0;
  if (!apply_) return 0;
  const std::vector<FreeAxis> axes = free_axes_of(plan, feed);
  std::vector<Mask> found;
  int64_t longest = 0;
  for (const auto& [slot, axis, size] : axes) {
    const int64_t tokens = size - length;
    const bool follows = axes.size() == 1
                             ? tokens == 1
                             : tokens > 0 && std::ranges::count(axes, tokens, &FreeAxis::size) > 0;
    const auto known = std::ranges::find(masks_, slot, &Mask::slot);
    const bool was_one = known != masks_.end() && known->axis == axis;
    if (!follows || (has_seen_a_past_ && !was_one) ||
        std::ranges::count(found, slot, &Mask::slot) > 0)
      continue;
    found.push_back(was_one ? *known : Mask{slot, axis});
    longest = std::max(longest, size);
  }
  masks_ = std::move(found);
  has_seen_a_past_ = !masks_.empty();
  return longest;
}

void Masks::pad(Frame& frame, int64_t capacity) {
  if (!apply_) return;
  for (auto& [slot, axis, padded] : masks_) {
    Held held = frame[slot];
    const auto& given = std::get<Tensor>(held.datum);
    const GrowingTensor mask{given, Extent{axis, given.shape()[axis]}};
    if (const std::vector<int64_t> shape = mask.shape_with_room(capacity);
        padded.shape() != shape) {
      padded = Tensor::empty(given.dtype(), shape);
      std::memset(padded.data(), 0, padded.bytes());
    }
    mask.copy_into(padded).do_on_host();
    frame.set(slot, {.datum = padded, .fixed_axes = held.fixed_axes, .used = mask.used});
  }
}

}  // namespace hotloop::runtime
