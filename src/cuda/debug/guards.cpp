#include "cuda/debug/guards.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "cuda/driver/memory.hpp"

namespace hotloop::cuda {
namespace {

constexpr size_t kGuardBytes = 1024;

bool is_intact(uint64_t address, CUstream stream) {
  std::array<unsigned char, kGuardBytes> guard{};
  driver().cuMemcpyDtoHAsync(guard.data(), address, guard.size(), stream);
  driver().cuStreamSynchronize(stream);
  return std::ranges::count(guard, kPoison) == kGuardBytes;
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

void poison(const Range& range, CUstream stream) {
  if (range.bytes > 0) driver().cuMemsetD8Async(range.address, kPoison, range.bytes, stream);
}

void check_guards(const Range& range, std::string_view what, CUstream stream) {
  const bool is_intact_after = is_intact(range.address + range.bytes, stream);
  if (is_intact_after && is_intact(range.address - kGuardBytes, stream)) return;
  fail<DeviceError>("a kernel wrote {} the {} bytes of {}", is_intact_after ? "before" : "after",
                    range.bytes, what);
}

}  // namespace hotloop::cuda
