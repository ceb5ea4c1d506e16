// A matmul or convolution step as a call of a library. An epilogue of no more than a bias and ReLU
// is fused into the call. For any other, the product goes to the workspace, and the epilogue runs
// after it as a kernel.
#pragma once

#include <memory>

#include "cuda/emit/launch.hpp"
#include "cuda/library/libraries.hpp"

namespace hotloop::cuda {

/// Null for other kinds of step. It costs nothing until it is used. The result refers to `step`,
/// to the program and to `libraries`.
std::unique_ptr<StepKernels> library_variants(const Step& step, const EmitContext& context,
                                              Libraries& libraries);

}  // namespace hotloop::cuda
