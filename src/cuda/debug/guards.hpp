// The `guard` switch: an arena that shows reads of what was never written, and writes out of range.
#pragma once

#include <span>
#include <string_view>

#include "cuda/jit/task.hpp"
#include "program/memory_plan.hpp"

namespace hotloop::cuda {

/// All bits set: NaN as any float, and -1 as an integer.
inline constexpr unsigned char kPoison = 0xff;

/// The same buffers and workspaces, each in memory of its own and with unused bytes on both sides.
MemoryPlan with_guards(MemoryPlan plan, std::span<const size_t> buffer_bytes,
                       std::span<const size_t> workspace_bytes);

/// Starts filling the range with kPoison.
void poison(const Range& range, CUstream stream);

/// Throws a DeviceError that names `what` if the unused bytes beside it have lost their poison.
void check_guards(const Range& range, std::string_view what, CUstream stream);

}  // namespace hotloop::cuda
