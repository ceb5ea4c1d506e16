#include "runtime/state/growing_tensor.hpp"

namespace hotloop::runtime {
namespace {

size_t count_between(const Tensor& tensor, size_t first, size_t end) {
  size_t count = 1;
  for (size_t axis = first; axis < end; ++axis) count *= static_cast<size_t>(tensor.shape()[axis]);
  return count;
}

/// Of one slice that keeps the axes from `first` on.
size_t bytes_from(const Tensor& tensor, size_t first) {
  return count_between(tensor, first, tensor.shape().size()) * size_of(tensor.dtype());
}

}  // namespace

std::vector<int64_t> GrowingTensor::shape() const {
  return shape_with_room(used ? used->length : 0);
}

std::vector<int64_t> GrowingTensor::shape_with_room(int64_t capacity) const {
  std::vector<int64_t> sizes = memory.shape();
  if (used) sizes[used->axis] = capacity;
  return sizes;
}

StridedCopy GrowingTensor::copy_into(const Tensor& to) const {
  if (!used) return {{to, 0, to.bytes()}, {memory, 0, memory.bytes()}, memory.bytes(), 1};
  const auto [axis, length] = *used;
  return {{to, 0, bytes_from(to, axis)},
          {memory, 0, bytes_from(memory, axis)},
          length * bytes_from(memory, axis + 1),
          count_between(memory, 0, axis)};
}

StridedCopy GrowingTensor::copy_row_into(const Tensor& to, size_t axis, int64_t row,
                                         int64_t to_row) const {
  const size_t bytes = bytes_from(memory, axis + 1);
  StridedCopy copy{{to, to_row * bytes, bytes_from(to, axis)},
                   {memory, row * bytes, bytes_from(memory, axis)},
                   bytes,
                   count_between(memory, 0, axis)};
  if (used && axis == 0) {  // Then the room after each run need not be copied.
    copy.to.pitch = copy.from.pitch = bytes_from(memory, used->axis);
    copy.run_bytes = used->length * bytes_from(memory, used->axis + 1);
    copy.runs = count_between(memory, 1, used->axis);
  }
  return copy;
}

}  // namespace hotloop::runtime
