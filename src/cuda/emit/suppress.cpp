// Non-maximum suppression, on the kernel of suppress.cuh.
#include <fmt/core.h>

#include "cuda/emit/code.hpp"
#include "cuda/emit/emitters.hpp"

namespace hotloop::cuda {
namespace {

constexpr int kThreads = 1024;
constexpr int kClusterBlocks = 8;

/// With fewer boxes to keep, a cluster's syncs cost more than its blocks save.
constexpr int64_t kMostKeptByABlock = 1024;

/// Of shared memory, beside the list.
constexpr size_t kTileBytes = 13 << 10;

class Suppress final : public StepKernels {
 public:
  Suppress(const SuppressStep& step, const EmitContext& context)
      : step_(step),
        context_(context),
        slots_(context.device.shared_bytes > (80 << 10) ? 8192 : 4096) {}

  size_t workspace_bytes(Symbols symbols, size_t /*variant*/) const override {
    return (step_.groups * group_bytes()).evaluate({symbols});
  }

  std::vector<Launch> launches(Symbols symbols, size_t /*variant*/,
                               const Addresses& addresses) const override {
    const int64_t groups = step_.groups.evaluate({symbols});
    if (groups == 0) return {};
    const bool spreads = context_.device.clusters &&
                         step_.most.evaluate({symbols}) > kMostKeptByABlock &&
                         groups * kClusterBlocks <= context_.device.multiprocessors;
    const int blocks = spreads ? kClusterBlocks : 1;
    Launch launch = forms_.get(blocks, [&] { return generate(blocks); }).launch(symbols, addresses);
    launch.grid[0] = groups * blocks;
    launch.cluster = blocks;
    launch.threads = kThreads;
    launch.shared_bytes = slots_ * sizeof(uint64_t) + kTileBytes;
    return {std::move(launch)};
  }

 private:
  ir::Dim group_bytes() const {
    constexpr int64_t kVerdictBytes = int64_t{2} * kClusterBlocks * kThreads / 8;
    return (step_.most + int64_t{32} * kClusterBlocks + ir::ceil_div(step_.length, 2)) * 16 +
           kVerdictBytes;
  }

  Generated generate(int blocks) const {
    const std::string name = fmt::format("suppress_by{}", blocks);
    Code code(context_.program, Code::Sizes::OwnArguments);
    const auto floats = [&](BufferId buffer) { return code.pointer(buffer, DType::Float32); };
    const auto declare = [&](std::string_view variable, const std::string& value) {
      code.line(fmt::format("const auto {} = {};", variable, value));
    };
    code.open(fmt::format("HOTLOOP_KERNEL({}, {}, 1)", name, kThreads));
    code.line("await_inputs();");
    code.line(fmt::format("const long long group = blockIdx.x / {};", blocks));
    declare("classes", code.index(step_.classes));
    declare("length", code.index(step_.length));
    declare("most", code.index(step_.most));
    declare("group_bytes", code.index(ir::floor_div(group_bytes(), 16)) + " * 16LL");
    declare("corners", floats(step_.boxes) + " + group / classes * length * 4");
    declare("scores", floats(step_.scores) + " + group * length");
    declare("kept", code.pointer(step_.target, DType::Int64) + " + group * most");
    declare("workspace", code.pointer(kWorkspace, DType::UInt8) + " + group * group_bytes");
    declare("threshold", "*" + floats(step_.overlap));
    declare("least", step_.least ? floats(*step_.least) : "nullptr");
    code.line(fmt::format(
        "Suppression<{}, {}>{{reinterpret_cast<const boxes::Box*>(corners), scores, kept, "
        "reinterpret_cast<char*>(workspace), unsigned(length), unsigned(most), threshold, "
        "least}}.run();",
        blocks, slots_));
    code.close();
    return code.finish(name, "suppress.cuh");
  }

  const SuppressStep& step_;
  EmitContext context_;
  size_t slots_;
  Forms<int> forms_;
};

}  // namespace

std::unique_ptr<StepKernels> emit_suppress(const SuppressStep& step, const EmitContext& context) {
  return std::make_unique<Suppress>(step, context);
}

}  // namespace hotloop::cuda
