// Scatters: a sort of the positions unless they are distinct, and then the kernel of scatter.cuh.
#include "base/fail.hpp"
#include "cuda/emit/code.hpp"
#include "cuda/emit/emitters.hpp"
#include "cuda/emit/vector_emitter.hpp"

namespace hotloop::cuda {
namespace {

constexpr int64_t kThreads = 256;

int lanes_of(const ScatterStep& step, const Program& program) {
  const auto most = static_cast<int>(16 / size_of(program.buffers[step.target].dtype));
  return dividing(common_factor(step.width), most);
}

Generated generate(const ScatterStep& step, const Program& program, int lanes) {
  const DType element = program.buffers[step.target].dtype;
  Code code(program, Code::Sizes::Arguments);
  code.open(fmt::format("HOTLOOP_KERNEL(scatter, {}, 1)", kThreads));
  const ir::Dim packs = floor_div(step.width, lanes);
  code.line("const Index point = Index(blockIdx.x) * blockDim.x + threadIdx.x;");
  code.unflatten("point", {step.count, packs}, 0);
  code.line("await_inputs();");
  std::string members = code.pointer(step.target, element);
  members += ", " + code.pointer(step.positions, DType::Int64);
  members += ", " + code.pointer(step.updates, element);
  members += ", " + (step.distinct ? "nullptr" : code.pointer(kWorkspace, DType::Int64));
  members += ", " + code.index(step.count);
  members += ", " + code.index(packs) + ", i0, i1";
  const std::string method = step.combine
                                 ? fmt::format("accumulate<scalar::{}<{}>>",
                                               facts_of(*step.combine).function, type_name(element))
                                 : "replace";
  code.line(fmt::format("Scatter<{}, {}>{{{}}}.{}();", type_name(element), lanes, members, method));
  code.close();
  return code.finish("scatter", "scatter.cuh");
}

class Scatter final : public StepKernels {
 public:
  Scatter(const ScatterStep& step, const EmitContext& context)
      : lanes_(lanes_of(step, context.program)),
        elements_(step.count * step.width),
        sort_(step.distinct
                  ? nullptr
                  : emit_sort({false, 1, step.count, step.positions, kWorkspace}, context)),
        update_(generate(step, context.program, lanes_)) {}

  size_t workspace_bytes(Symbols symbols, size_t variant) const override {
    return sort_ ? sort_->workspace_bytes(symbols, variant) : 0;
  }

  std::vector<Launch> launches(Symbols symbols, size_t variant,
                               const Addresses& addresses) const override {
    const int64_t threads = elements_.evaluate({symbols}) / lanes_;
    if (threads == 0) return {};
    std::vector<Launch> launches;
    if (sort_) launches = sort_->launches(symbols, variant, addresses);
    Launch& update = launches.emplace_back(update_.launch(symbols, addresses));
    update.grid[0] = ceil_div(threads, kThreads);
    update.threads = kThreads;
    return launches;
  }

 private:
  int lanes_;
  ir::Dim elements_;
  std::unique_ptr<StepKernels> sort_;
  Generated update_;
};

}  // namespace

std::unique_ptr<StepKernels> emit_scatter(const ScatterStep& step, const EmitContext& context) {
  return std::make_unique<Scatter>(step, context);
}

}  // namespace hotloop::cuda
