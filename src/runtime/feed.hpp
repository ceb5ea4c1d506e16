// Checks what a caller passes in against what the model declares.
#pragma once

#include "hotloop/session.hpp"
#include "onnx/plan.hpp"
#include "runtime/segments/frame.hpp"

namespace hotloop::runtime {

/// The frame that a call starts with. Raises an InputError if the feed does not suit the model.
Frame frame_for(const onnx::Plan& plan, const NamedTensors& feed);
Frame frame_for(const onnx::Plan& plan, const NamedData& feed);

/// The same check, for one tensor.
void check_tensor(const TensorInfo& input, const Tensor& tensor);

/// For an error that a node raised during a call. If the call chose any sizes, they are the likely
/// cause, and this raises a SizeError that shows them. Otherwise it returns.
void blame_sizes(const onnx::Plan& plan, const Frame& frame, const ModelError& error);

}  // namespace hotloop::runtime
