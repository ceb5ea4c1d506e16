#include "ort/plugin/part.hpp"

#include <algorithm>

#include "hotloop/gpu.hpp"
#include "ort/plugin/gpu_memory.hpp"

namespace hotloop::ort::plugin {

Part::Part(const onnx::Model& model, const Placement& placement)
    : OrtNodeComputeInfo{kApiVersion}, placement_(placement), session_(model, placement.options) {
  CreateState = [](OrtNodeComputeInfo* self, OrtNodeComputeContext* /*context*/,
                   void** state) -> OrtStatus* {
    *state = self;
    return nullptr;
  };
  Compute = [](OrtNodeComputeInfo* self, void* /*state*/, OrtKernelContext* context) {
    return status_of([&] { static_cast<Part*>(self)->run(Ort::KernelContext(context)); });
  };
  ReleaseState = [](OrtNodeComputeInfo* /*self*/, void* /*state*/) {};
}

NamedTensors Part::feed_from(Ort::KernelContext context) const {
  NamedTensors feed;
  feed.reserve(session_.inputs().size());
  for (const TensorInfo& input : session_.inputs()) {
    const Ort::ConstValue value = context.GetInput(feed.size());
    Tensor tensor =
        contents_of(view_of(value, input.dtype, value.GetTensorTypeAndShapeInfo().GetShape()));
    // An empty tensor has no GPU, and `device_id` may name another than the one that has the rest.
    if (tensor.memory() == Memory::Device &&
        (tensor.count() == 0 || placement_.memory != placement_.cuda.device_id)) {
      const Tensor on_host = Tensor::empty(tensor.dtype(), tensor.shape());
      gpu::copy(on_host, tensor);
      tensor = on_host;
    }
    feed.emplace_back(input.name, std::move(tensor));
  }
  return feed;
}

void Part::run(Ort::KernelContext context) {
  end_feeding();
  const CudaOptions& cuda = placement_.cuda;
  if (placement_.memory && cuda.stream != nullptr) gpu::wait(cuda.device_id, cuda.stream);
  const NamedTensors feed = feed_from(context);
  const auto is_on_gpu = [](const auto& input) { return input.second.memory() == Memory::Device; };
  if (std::ranges::any_of(feed, is_on_gpu)) gpu::wait(cuda.device_id);

  // The results are on the host if the inputs are, and then ONNX Runtime most likely wants them
  // there.
  size_t index = 0;
  for (const auto& [name, result] : session_.run(feed)) {
    const OrtValue* const output = context.GetOutput(index++, result.shape());
    store(view_of(Ort::ConstValue(output), result.dtype(), result.shape()), result);
  }
}

}  // namespace hotloop::ort::plugin
