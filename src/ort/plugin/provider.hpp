// The execution provider of one of ONNX Runtime's sessions: it claims parts, and loads them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ort/plugin/part.hpp"
#include "ort/plugin/partition.hpp"
#include "ort/plugin/weights.hpp"

namespace hotloop::ort::plugin {

class Provider : public OrtEp {
 public:
  /// `gpu` is the device that the caller chose, or nothing for the CPU. `release` is the minor
  /// version of the ONNX Runtime that runs it.
  Provider(std::optional<int> gpu, const OrtSessionOptions& options, const OrtLogger& logger,
           int release);

 private:
  void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo& claims);
  onnx::Model model_for(Ort::ConstGraph graph, Ort::ConstNode fused, Weights& weights) const;

  Placement placement_;
  Rules rules_;

  /// Of the model's inputs, whose declarations ONNX Runtime holds each call to.
  std::map<std::string, std::optional<std::vector<DeclaredSize>>> shapes_;

  /// Whether one part is the whole model, so that nothing else in the session reads a tensor.
  bool has_whole_model_ = false;
};

}  // namespace hotloop::ort::plugin
