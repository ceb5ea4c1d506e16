// A tensor with room to grow along one axis.
#pragma once

#include "program/backend.hpp"
#include "runtime/segments/frame.hpp"

namespace hotloop::runtime {

struct GrowingTensor {
  Tensor memory;
  std::optional<Extent> used = {};  ///< Without it, all of the memory holds the value.

  std::vector<int64_t> shape() const;

  /// The shape of memory for this value with room for `capacity` positions.
  std::vector<int64_t> shape_with_room(int64_t capacity) const;

  /// The copy of the value into `to`, whose memory differs at most in its room.
  StridedCopy copy_into(const Tensor& to) const;

  /// The copy of one slice along `axis` into slice `to_row` of `to`, which has the same room.
  StridedCopy copy_row_into(const Tensor& to, size_t axis, int64_t row, int64_t to_row) const;
};

}  // namespace hotloop::runtime
