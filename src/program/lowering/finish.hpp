// From logical kernels to a program: drops what nothing reads, turns coordinates into offsets, puts
// each kernel's axes in the order of its memory, and evaluates the constants.
#pragma once

#include "program/lowering/logical_kernel.hpp"

namespace hotloop::lowering {

/// Fills in the program's buffers and steps. The constants are evaluated on `threads` threads.
void finish(std::vector<LogicalStep> steps, std::vector<Storage> storages, size_t threads,
            Program& program);

/// Whether some size, offset or coordinate may not fit in 31 bits. It records guards.
bool needs_wide_indices(const Program& program);

}  // namespace hotloop::lowering
