#include "runtime/engine.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "hotloop/gpu.hpp"

namespace hotloop::runtime {
namespace {

void move_to_host(Tensor& tensor) {
  if (tensor.memory() == Memory::Host) return;
  const Tensor copy = Tensor::empty(tensor.dtype(), tensor.shape());
  gpu::copy(copy, tensor);
  tensor = copy;
}

}  // namespace

bool has_gpu_input(const onnx::Plan& plan, const Frame& frame) {
  for (onnx::Slot slot = 0; slot < plan.inputs.size(); ++slot) {
    if (std::ranges::count(tensors_in(frame[slot].datum), Memory::Device, &Tensor::memory)) {
      return true;
    }
  }
  return false;
}

std::vector<Held> Engine::run(Frame frame, Entropy& entropy, const Manner& manner) {
  if (!is_gpu() && manner.results == Memory::Device) {
    fail<InputError>(R"(the session runs on the CPU; for results on a GPU, use device="cuda")");
  }
  if (!is_gpu() && has_gpu_input(plan_, frame)) {
    for (onnx::Slot slot = 0; slot < plan_.inputs.size(); ++slot) {
      Held held = frame[slot];
      std::ranges::for_each(tensors_in(held.datum), move_to_host);
      frame.set(slot, std::move(held));
    }
  }
  return Interpreter(programs_, *device.backend, entropy, std::move(frame), manner).run(plan_.main);
}

}  // namespace hotloop::runtime
