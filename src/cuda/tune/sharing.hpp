// A product's kernel takes a fifth of a second to compile, and its best few tilings often differ by
// less than the cost model can tell. So products agree on kernels where that costs next to nothing.
#pragma once

#include <vector>

#include "cuda/replay/compiled_program.hpp"

namespace hotloop::cuda {

/// A variant for each step. It depends on nothing but the program and the sizes.
std::vector<size_t> variants_that_share_kernels(const CompiledProgram& program, Symbols symbols);

}  // namespace hotloop::cuda
