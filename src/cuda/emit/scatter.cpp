// Scatters: a sort of the positions, and then the kernel of scatter.cuh.
#include "base/fail.hpp"
#include "cuda/emit/code.hpp"
#include "cuda/emit/emitters.hpp"

namespace hotloop::cuda {
namespace {

constexpr int64_t kThreads = 256;

Generated generate(const ScatterStep& step, const Program& program) {
  const DType element = program.buffers[step.target].dtype;
  Code code(program, Code::Sizes::Arguments);
  code.open(fmt::format("HOTLOOP_KERNEL(scatter, {}, 1)", kThreads));
  code.line("await_inputs();");
  std::string members = code.pointer(step.target, element);
  members += ", " + code.pointer(step.positions, DType::Int64);
  members += ", " + code.pointer(step.updates, element);
  members += ", " + code.pointer(kWorkspace, DType::Int64);
  members += ", " + code.index(step.count);
  const std::string method = step.combine
                                 ? fmt::format("accumulate<scalar::{}<{}>>",
                                               facts_of(*step.combine).function, type_name(element))
                                 : "replace";
  code.line(fmt::format("Scatter<{}>{{{}}}.{}();", type_name(element), members, method));
  code.close();
  return code.finish("scatter", "scatter.cuh");
}

class Scatter final : public StepKernels {
 public:
  Scatter(const ScatterStep& step, const EmitContext& context)
      : count_(step.count),
        sort_(emit_sort({false, 1, step.count, step.positions, kWorkspace}, context)),
        update_(generate(step, context.program)) {}

  size_t workspace_bytes(Symbols symbols, size_t variant) const override {
    return sort_->workspace_bytes(symbols, variant);
  }

  std::vector<Launch> launches(Symbols symbols, size_t variant,
                               const Addresses& addresses) const override {
    std::vector<Launch> launches = sort_->launches(symbols, variant, addresses);
    if (launches.empty()) return launches;
    Launch& update = launches.emplace_back(update_.launch(symbols, addresses));
    update.grid[0] = ceil_div(count_.evaluate({symbols}), kThreads);
    update.threads = kThreads;
    return launches;
  }

 private:
  ir::Dim count_;
  std::unique_ptr<StepKernels> sort_;
  Generated update_;
};

}  // namespace

std::unique_ptr<StepKernels> emit_scatter(const ScatterStep& step, const EmitContext& context) {
  return std::make_unique<Scatter>(step, context);
}

}  // namespace hotloop::cuda
