#include "base/overloaded.hpp"
#include "cuda/emit/code.hpp"
#include "cuda/emit/emitters.hpp"
#include "ir/shape.hpp"

namespace hotloop::cuda {
namespace {

class NoKernels final : public StepKernels {
  std::vector<Launch> launches(Symbols /*symbols*/, size_t /*variant*/,
                               const Addresses& /*addresses*/) const override {
    return {};
  }
};

}  // namespace

std::unique_ptr<StepKernels> emit(const Step& step, const EmitContext& context) {
  return std::visit(
      Overloaded{
          [&](const Kernel& kernel) -> std::unique_ptr<StepKernels> {
            if (is_done_by_recurrence(kernel, context)) return std::make_unique<NoKernels>();
            return kernel.inner.empty() ? emit_pointwise(kernel, context)
                                        : emit_reduction(kernel, context);
          },
          [&](const MatMulStep& matmul) { return with_gemv(matmul, context); },
          [&](const ConvStep& conv) { return emit_conv(conv, context); },
          [&](const AttentionStep& attention) { return emit_attention(attention, context); },
          [&](const PrefixStep& prefix) { return emit_prefix(prefix, context); },
          [&](const SortStep& sort) { return emit_sort(sort, context); },
          [&](const ScatterStep& scatter) { return emit_scatter(scatter, context); },
          [&](const SuppressStep& suppress) { return emit_suppress(suppress, context); },
          [&](const LoopStep& loop) { return emit_recurrence(loop, context); },
      },
      step.work);
}

std::unique_ptr<StepKernels> emit_epilogue_from_workspace(const Kernel& epilogue, int64_t parts,
                                                          const EmitContext& context) {
  using Kind = Instruction::Kind;
  const size_t rank = epilogue.outer.size();
  const ir::Dim offset = ir::flatten_index(ir::axes_of(epilogue.outer), epilogue.outer) +
                         ir::Dim::axis(rank, parts) * ir::count_of(epilogue.outer);
  const Instruction load{
      .kind = Kind::Load, .dtype = product_dtype(epilogue), .index = offset, .buffer = kWorkspace};
  Kernel kernel = epilogue;
  if (parts > 1) {
    kernel.inner = {parts};
    for (Instruction& instruction : kernel.instructions) {
      for (size_t& operand : instruction.operands) ++operand;
    }
    for (Store& store : kernel.stores) {
      ++store.value;
      if (store.gathered) ++*store.gathered;
    }
    kernel.instructions.insert(kernel.instructions.begin(), load);
  }
  for (Instruction& instruction : kernel.instructions) {
    if (instruction.kind != Kind::Product) continue;
    instruction = parts > 1 ? Instruction{Kind::Reduce, load.dtype, ir::ScalarOp::Add, {0}} : load;
  }
  return parts > 1 ? emit_reduction(std::move(kernel), context)
                   : emit_pointwise(std::move(kernel), context);
}

}  // namespace hotloop::cuda
