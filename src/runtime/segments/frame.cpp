#include "runtime/segments/frame.hpp"
#include "base/fail.hpp"

#include <algorithm>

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

}  // namespace hotloop::runtime
