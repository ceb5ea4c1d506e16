// Sorts, on the kernels of sort.cuh.
#include <algorithm>
#include <bit>

#include "base/fail.hpp"
#include "cuda/emit/code.hpp"
#include "cuda/emit/emitters.hpp"

namespace hotloop::cuda {
namespace {

constexpr int64_t kThreads = 256;
constexpr int64_t kSlots = 1024;
constexpr int64_t kEntryBytes = 16;

class Sort final : public StepKernels {
 public:
  Sort(SortStep step, const EmitContext& context)
      : step_(std::move(step)), program_(context.program) {}

  size_t workspace_bytes(Symbols symbols, size_t /*variant*/) const override {
    const int64_t length = step_.length.evaluate({symbols});
    const int64_t entries = length > kSlots ? 2 * step_.rows.evaluate({symbols}) * length : 0;
    return (room_for_target().evaluate({symbols}) + entries) * kEntryBytes;
  }

  std::vector<Launch> launches(Symbols symbols, size_t /*variant*/,
                               const Addresses& addresses) const override {
    const int64_t rows = step_.rows.evaluate({symbols});
    const int64_t length = step_.length.evaluate({symbols});
    if (rows * length == 0) return {};
    std::vector<Launch> launches;
    const auto add = [&](int64_t run, int64_t blocks) {
      launches.push_back(forms_.get(run, [&] { return generate(run); }).launch(symbols, addresses));
      launches.back().grid[0] = blocks;
      launches.back().threads = kThreads;
    };
    const auto first_run = std::min<int64_t>(std::bit_ceil<uint64_t>(length), kSlots);
    add(0, ceil_div(rows * ceil_div(length, first_run) * first_run, kSlots));
    launches.back().shared_bytes = kSlots * kEntryBytes;
    for (int64_t run = kSlots; run < length; run *= 2) add(run, ceil_div(rows * length, kThreads));
    return launches;
  }

 private:
  /// In entries, at the start of the workspace.
  ir::Dim room_for_target() const {
    return step_.target == kWorkspace ? ir::ceil_div(step_.rows * step_.length, 2) : 0;
  }

  /// The kernel that merges runs of that length, or for 0 the one that makes the first runs.
  Generated generate(int64_t run) const {
    const std::string name = run == 0 ? "sort_runs" : "merge_runs";
    Code code(program_, Code::Sizes::Arguments);
    code.open(fmt::format("HOTLOOP_KERNEL({}, {}, 1)", name, kThreads));
    code.line("await_inputs();");
    const std::string order = code.pointer(step_.target, DType::Int64);
    const std::string workspace = code.pointer(kWorkspace, DType::Int64);
    const std::string rows = code.index(step_.rows);
    const std::string length = code.index(step_.length);
    const std::string skipped = code.index(room_for_target());
    code.line(
        fmt::format("const Sort<{}> sort{{{}, reinterpret_cast<SortEntry*>({}) + {}, {}, {}}};",
                    kSlots, order, workspace, skipped, rows, length));
    code.line(run == 0
                  ? fmt::format("sort.sort_runs<{}>({});", step_.descending,
                                code.pointer(step_.source, program_.buffers[step_.source].dtype))
                  : fmt::format("sort.merge_runs({});", code.index(run)));
    code.close();
    return code.finish(name, "sort.cuh");
  }

  SortStep step_;
  const Program& program_;
  Forms<int64_t> forms_;
};

}  // namespace

std::unique_ptr<StepKernels> emit_sort(const SortStep& step, const EmitContext& context) {
  return std::make_unique<Sort>(step, context);
}

}  // namespace hotloop::cuda
