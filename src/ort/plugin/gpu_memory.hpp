// GPU memory for ONNX Runtime's tensors, and the copies to and from it.
//
// ONNX Runtime copies a call's host inputs to the GPU one by one before a part runs, and its
// outputs back afterwards, each with a wait. A Session does both far faster within its own call. So
// while a model that is all hotloop's runs, such an upload is deferred: the block only remembers
// the host tensor that it should hold, and whoever reads the block gets that tensor. The results
// are deferred likewise. Blocks that outlive the call are filled when it ends.
#pragma once

#include "hotloop/tensor.hpp"
#include "ort/plugin/api.hpp"

namespace hotloop::ort::plugin {

/// Draws on hotloop's pool, and opens the GPU only when first asked for memory. It is never
/// destroyed, as tensors may outlive the library's registration.
OrtAllocator* gpu_allocator(int ordinal);

/// Copies between the host and NVIDIA's GPUs. It has no state, and is never destroyed.
OrtDataTransferImpl* gpu_transfer();

/// One of ONNX Runtime's tensors, at its own address. Even a part on a GPU may get host tensors.
Tensor view_of(Ort::ConstValue value, DType dtype, std::vector<int64_t> shape);

/// Where the elements of such a view are: there, or on the host if their upload is deferred.
Tensor contents_of(const Tensor& view);

/// Gives such a view these elements, which the caller owns. If they are on the host
/// and this thread is in a deferring call, it only keeps a share in them.
void store(const Tensor& view, const Tensor& contents);

/// The stages of a call that defers, on the thread that makes it. Until `end_feeding`, ONNX
/// Runtime's uploads are of the caller's inputs, which stay where they are for the whole call.
void begin_deferring();
void end_feeding();
void end_deferring();

}  // namespace hotloop::ort::plugin
