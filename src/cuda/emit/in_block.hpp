// Small pointwise kernels that every block of another kernel runs for itself, which saves their
// launches. All the blocks store the same values.
#pragma once

#include <span>

#include "cuda/emit/code.hpp"

namespace hotloop::cuda {

/// How many packs of the largest kernel each of a block's threads would take.
int64_t turns_in_block(std::span<const Kernel> kernels, int threads, Symbols symbols);

/// The kernels must not depend on each other: all their loads come before the first store.
void write_in_block(Code& code, std::span<const Kernel> kernels, int threads, int turns);

}  // namespace hotloop::cuda
