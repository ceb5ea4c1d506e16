// The code of a kernel with reductions. A team of threads shares each outer point.
#pragma once

#include "cuda/emit/code.hpp"

namespace hotloop::cuda {

struct ReductionForm {
  bool by_columns;  ///< Whether the teams are neighbours in memory, and not a team's threads.
  int lanes;
  int team;
  int teams;  ///< In a block.

  auto operator<=>(const ReductionForm&) const = default;
  int threads() const { return team * teams; }
};

Generated write_reduction(const Kernel& kernel, const Program& program, ReductionForm form);

/// Writes statements in which one block of `threads` does the whole kernel, whose inner sizes are
/// constant. They use the first 8 bytes of shared memory for each thread.
void write_reduction_in_block(Code& code, const Kernel& kernel, int threads);

}  // namespace hotloop::cuda
