#include "runtime/segments/frame.hpp"

#include <algorithm>
#include <numeric>

#include "base/fail.hpp"

namespace hotloop::runtime {

bool can_stack(std::span<const Tensor> list) {
  return !list.empty() && std::ranges::all_of(list, [&](const Tensor& tensor) {
    return tensor.memory() == Memory::Host && tensor.dtype() == list[0].dtype() &&
           tensor.shape() == list[0].shape();
  });
}

Tensor stack_on_host(std::span<const Tensor> list) {
  ensure(!list.empty(), "there is something to stack");
  std::vector<int64_t> shape = list[0].shape();
  shape.insert(shape.begin(), std::ssize(list));
  Tensor result = Tensor::empty(list[0].dtype(), std::move(shape));
  auto* target = static_cast<std::byte*>(result.data());
  for (const Tensor& part : list) {
    target = std::copy_n(static_cast<const std::byte*>(part.data()), part.bytes(), target);
  }
  return result;
}

std::optional<std::vector<int64_t>> joined_shape(std::span<const Tensor> list, int64_t axis) {
  // Left on the GPU, each costs a kernel, and each count of them a program.
  constexpr size_t kMostOnTheGpu = 16;
  const auto is_on_gpu = [](const Tensor& part) { return part.memory() == Memory::Device; };
  if (list.empty() || (list.size() <= kMostOnTheGpu && std::ranges::any_of(list, is_on_gpu))) {
    return std::nullopt;
  }
  std::vector<int64_t> shape = list[0].shape();
  if (axis < 0) axis += std::ssize(shape);
  if (axis < 0 || axis >= std::ssize(shape)) return std::nullopt;
  int64_t length = 0;
  for (const Tensor& part : list) {
    if (part.dtype() != list[0].dtype() || part.shape().size() != shape.size()) return std::nullopt;
    length += shape[axis] = part.shape()[axis];
    if (part.shape() != shape) return std::nullopt;
  }
  shape[axis] = length;
  return shape;
}

Tensor join_on_host(std::span<const Tensor> list, int64_t axis, const ToHost& to_host) {
  Tensor result = Tensor::empty(list[0].dtype(), joined_shape(list, axis).value());
  if (result.count() == 0) return result;
  const std::vector<int64_t>& shape = result.shape();
  const auto joined = (axis < 0 ? shape.end() : shape.begin()) + axis;
  const size_t rows = std::reduce(shape.begin(), joined, int64_t{1}, std::multiplies());
  auto* target = static_cast<std::byte*>(result.data());
  for (const Tensor& given : list) {
    const Tensor part = to_host(given);
    const size_t width = part.bytes() / rows;
    for (size_t row = 0; row < rows; ++row) {
      std::copy_n(static_cast<const std::byte*>(part.data()) + row * width, width,
                  target + row * (result.bytes() / rows));
    }
    target += width;
  }
  return result;
}

}  // namespace hotloop::runtime
