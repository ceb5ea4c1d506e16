// One part of a model: a Session that ONNX Runtime runs as a single node.
#pragma once

#include <optional>

#include "hotloop/session.hpp"
#include "onnx/model.hpp"
#include "ort/plugin/api.hpp"

namespace hotloop::ort::plugin {

/// Where a provider's parts run, and where ONNX Runtime keeps their inputs and outputs.
struct Placement {
  Options options;

  /// The GPU that has the tensors, or nothing for the host.
  std::optional<int> memory;

  /// Its `device_id` is where the parts run, if they run on a GPU.
  CudaOptions cuda;
};

class Part : public OrtNodeComputeInfo {
 public:
  /// The model's inputs and outputs are in the order of the node's.
  Part(const onnx::Model& model, const Placement& placement);

 private:
  NamedTensors feed_from(Ort::KernelContext context) const;
  void run(Ort::KernelContext context);

  const Placement placement_;
  Session session_;
};

}  // namespace hotloop::ort::plugin
