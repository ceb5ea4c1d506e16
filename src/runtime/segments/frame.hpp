// The values that one call has so far, by slot: its inputs, and what one program hands to the next.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "hotloop/session.hpp"
#include "onnx/plan.hpp"

namespace hotloop::runtime {

using onnx::kNoSlot;
using onnx::Slot;

/// Whether there are some tensors, all on the host and of one dtype and shape.
bool can_stack(std::span<const Tensor> list);

/// A copy of such tensors, along a new first axis.
Tensor stack_on_host(std::span<const Tensor> list);

using ToHost = std::function<Tensor(const Tensor&)>;

/// The shape of the tensors end to end along `axis`, where a negative one counts from the last.
/// There is none if they do not fit together, or if a few tensors are better left on the GPU.
std::optional<std::vector<int64_t>> joined_shape(std::span<const Tensor> list, int64_t axis);

/// A copy of tensors that have such a shape.
Tensor join_on_host(std::span<const Tensor> list, int64_t axis, const ToHost& to_host);

/// The tensor, those of the sequence, or none.
template <class MaybeConstDatum>
auto tensors_in(MaybeConstDatum& datum) {
  if (auto* list = std::get_if<std::vector<Tensor>>(&datum)) return std::span(*list);
  auto* tensor = std::get_if<Tensor>(&datum);
  return std::span(tensor, tensor != nullptr ? 1 : 0);
}

/// The first `length` positions along an axis.
struct Extent {
  size_t axis;
  int64_t length;
};

struct Held {
  Datum datum;

  /// A bit for each axis of a tensor whose size programs may take as a constant.
  uint64_t fixed_axes = 0;

  /// The part of a tensor that holds the value, if the rest is room to grow.
  std::optional<Extent> used = {};

  /// The tensor is in the device's memory, and later calls will find it at the same address.
  bool is_lasting = false;

  /// Such a tensor may also be overwritten with the output that the frame links it to.
  bool is_writable = false;

  static constexpr uint64_t bit_of(size_t axis) { return axis < 64 ? uint64_t{1} << axis : 0; }
};

/// An output of the model that becomes the next call's input, and so stays on the device.
struct Link {
  Slot input;
  size_t output;

  bool operator==(const Link&) const = default;
};

/// Thrown before a program runs, if it would write this many positions into a tensor with fewer.
struct NeedsRoom {
  int64_t length;
};

class Frame {
 public:
  explicit Frame(size_t slots = 0) : held_(slots) {}

  /// A slot that was never set holds nothing.
  const Held& operator[](Slot slot) const {
    static const Held kNothing;
    return slot < held_.size() ? held_[slot] : kNothing;
  }

  void set(Slot slot, Held held) {
    if (slot == kNoSlot) return;
    if (slot >= held_.size()) held_.resize(slot + 1);
    held_[slot] = std::move(held);
  }

  void clear(Slot slot) {
    if (slot < held_.size()) held_[slot] = {};
  }

  std::vector<Link> links;

 private:
  std::vector<Held> held_;
};

}  // namespace hotloop::runtime
