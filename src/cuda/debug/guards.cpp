#include "cuda/debug/guards.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"

namespace hotloop::cuda {
namespace {

constexpr size_t kGuardBytes = 1024;

bool is_intact(uint64_t address, ExecutionContext& context) {
  std::array<unsigned char, kGuardBytes> guard{};
  driver().cuMemcpyDtoHAsync(guard.data(), address, guard.size(), context.stream());
  driver().cuStreamSynchronize(context.stream());
  return std::ranges::count(guard, kPoison) == kGuardBytes;
}

/// "before", "after", or null if both guards are intact.
const char* breach_of(const Range& range, ExecutionContext& context) {
  if (!is_intact(range.address + range.bytes, context)) return "after";
  return is_intact(range.address - kGuardBytes, context) ? nullptr : "before";
}

}  // namespace

MemoryPlan with_guards(MemoryPlan plan, std::span<const size_t> buffer_bytes,
                       std::span<const size_t> workspace_bytes) {
  plan.bytes = 0;
  const auto place = [&](size_t bytes) {
    return std::exchange(plan.bytes, plan.bytes + align_buffer(bytes) + 2 * kGuardBytes) +
           kGuardBytes;
  };
  for (BufferId buffer = 0; buffer < plan.buffers.size(); ++buffer) {
    if (plan.buffers[buffer] != MemoryPlan::kNotPlaced)
      plan.buffers[buffer] = place(buffer_bytes[buffer]);
  }
  for (size_t step = 0; step < plan.workspaces.size(); ++step) {
    plan.workspaces[step] = place(workspace_bytes[step]);
  }
  return plan;
}

void poison(const Range& range, ExecutionContext& context) {
  if (range.bytes > 0)
    driver().cuMemsetD8Async(range.address, kPoison, range.bytes, context.stream());
}

void check_guards(const CompiledProgram& program, const Layout& layout, ExecutionContext& context) {
  for (size_t index = 0; index < program.steps().size(); ++index) {
    const CompiledStep& step = program.steps()[index];
    if (!step.own) continue;
    const auto check = [&](const Range& range, const std::string& what) {
      if (const char* side = breach_of(range, context)) {
        fail<DeviceError>("a kernel wrote {} the {} bytes of {}, which step {} ({}) writes", side,
                          range.bytes, what, index, summary_of(step.step->origins));
      }
    };
    check(layout.workspaces[index], "the workspace");
    for (const BufferId buffer : step.accesses.writes) {
      if (layout.addresses[buffer] == 0) continue;
      check(layout.range_of(buffer), fmt::format("buffer {}", buffer));
    }
  }
}

}  // namespace hotloop::cuda
