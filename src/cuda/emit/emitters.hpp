// The emitter of each kind of step. `emit` chooses among them.
#pragma once

#include "cuda/emit/launch.hpp"

namespace hotloop::cuda {

std::unique_ptr<StepKernels> emit_pointwise(Kernel kernel, const EmitContext& context);
std::unique_ptr<StepKernels> emit_reduction(Kernel kernel, const EmitContext& context);
std::unique_ptr<StepKernels> emit_matmul(const MatMulStep& step, const EmitContext& context);
std::unique_ptr<StepKernels> emit_conv(const ConvStep& step, const EmitContext& context);
std::unique_ptr<StepKernels> emit_attention(const AttentionStep& step, const EmitContext& context);
std::unique_ptr<StepKernels> emit_prefix(const PrefixStep& step, const EmitContext& context);
std::unique_ptr<StepKernels> emit_scatter(const ScatterStep& step, const EmitContext& context);
std::unique_ptr<StepKernels> emit_suppress(const SuppressStep& step, const EmitContext& context);

/// The kernels of `emit_matmul`, and ahead of them those for very few rows, where those suit.
std::unique_ptr<StepKernels> with_gemv(const MatMulStep& step, const EmitContext& context);

/// The target may be kWorkspace.
std::unique_ptr<StepKernels> emit_sort(const SortStep& step, const EmitContext& context);

/// Null unless the loop is a recurrence whose weights fit on the chip.
std::unique_ptr<StepKernels> emit_recurrence(const LoopStep& step, const EmitContext& context);

/// Whether the kernel only sets a first state that a recurrence's own kernel starts from.
bool is_done_by_recurrence(const Kernel& kernel, const EmitContext& context);

/// Runs an epilogue on a product that lies at the start of the workspace, as `parts` dense
/// tensors to be summed.
std::unique_ptr<StepKernels> emit_epilogue_from_workspace(const Kernel& epilogue, int64_t parts,
                                                          const EmitContext& context);

}  // namespace hotloop::cuda
