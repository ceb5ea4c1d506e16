// Prefix scans, on the kernels of prefix.cuh.
#include "base/dtype.hpp"
#include "base/fail.hpp"
#include "cuda/emit/code.hpp"
#include "cuda/emit/emitters.hpp"
#include "cuda/emit/vector_emitter.hpp"

namespace hotloop::cuda {
namespace {

constexpr int64_t kWarps = 4;

/// Both the least length of a segment and the most segments in a row, as each warp totals all the
/// segments before its own.
constexpr int64_t kSegment = 1024;

class Prefix final : public StepKernels {
 public:
  Prefix(const PrefixStep& step, const EmitContext& context)
      : step_(step),
        element_(context.program.buffers[step.source].dtype),
        total_(is_float(element_) && step.combine == ir::ScalarOp::Add ? DType::Float64 : element_),
        segment_length_(max(ir::ceil_div(step.length, kSegment), kSegment)),
        totals_(generate(context.program, "total_segments")),
        scan_(generate(context.program, "scan")) {}

  size_t workspace_bytes(Symbols symbols, size_t /*variant*/) const override {
    return is_split(symbols) ? segments(symbols) * size_of(total_) : 0;
  }

  std::vector<Launch> launches(Symbols symbols, size_t /*variant*/,
                               const Addresses& addresses) const override {
    if (segments(symbols) == 0) return {};
    std::vector<Launch> launches;
    if (is_split(symbols)) launches.push_back(totals_.launch(symbols, addresses));
    launches.push_back(scan_.launch(symbols, addresses));
    for (Launch& launch : launches) {
      launch.grid[0] = ceil_div(segments(symbols), kWarps);
      launch.threads = kWarps * 32;
    }
    return launches;
  }

 private:
  bool is_split(Symbols symbols) const { return step_.length.evaluate({symbols}) > kSegment; }

  int64_t segments(Symbols symbols) const {
    return step_.rows.evaluate({symbols}) *
           ceil_div(step_.length.evaluate({symbols}), segment_length_.evaluate({symbols}));
  }

  Generated generate(const Program& program, std::string_view method) const {
    const std::string name = fmt::format("prefix_{}", method);
    Code code(program, Code::Sizes::Arguments);
    code.open(fmt::format("HOTLOOP_KERNEL({}, {}, 1)", name, kWarps * 32));
    code.line("await_inputs();");
    std::string members = code.pointer(step_.source, element_);
    members += ", " + code.pointer(step_.target, element_);
    members += ", " + code.pointer(kWorkspace, total_);
    for (const ir::Dim& size : {step_.rows, step_.length, segment_length_}) {
      members += ", " + code.index(size);
    }
    code.line(fmt::format("Prefix<{0}, {1}, scalar::{2}<{1}>>{{{3}, {4}}}.{5}();",
                          type_name(element_), type_name(total_), facts_of(step_.combine).function,
                          members, literal(identity_of(step_.combine, total_)), method));
    code.close();
    return code.finish(name, "prefix.cuh");
  }

  const PrefixStep& step_;
  DType element_;
  DType total_;
  ir::Dim segment_length_;
  Generated totals_;
  Generated scan_;
};

}  // namespace

std::unique_ptr<StepKernels> emit_prefix(const PrefixStep& step, const EmitContext& context) {
  return std::make_unique<Prefix>(step, context);
}

}  // namespace hotloop::cuda
