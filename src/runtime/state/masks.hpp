// The inputs that the caller makes longer as a cache grows, such as an attention mask. Each is
// copied into memory with the cache's room, so that its length too is a bounded size.
#pragma once

#include "runtime/state/growing_tensor.hpp"

namespace hotloop::runtime {

class Masks {
 public:
  /// Finds which of the feed's tensors follow a cache that has `length` positions before the call,
  /// and returns the longest. A wrong guess costs time, and changes no result.
  int64_t find(const onnx::Plan& plan, const NamedData& feed, int64_t length);

  /// Puts those in the frame, with room for `capacity` positions.
  void pad(Frame& frame, int64_t capacity);

 private:
  struct Mask {
    Slot slot;
    size_t axis;
    Tensor padded = {};
  };

  std::vector<Mask> masks_;
  bool has_seen_a_past_ = false;
  bool apply_ = false;  ///< To the present call.
};

}  // namespace hotloop::runtime
