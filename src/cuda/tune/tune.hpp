// Races the variants of a program's steps.
//
// Each is first checked against variant 0 and timed alone. That is enough for long kernels. For
// short ones it only picks a few finalists, which are then timed inside the whole graph, where the
// L2 cache and the overlap with their neighbours are as they will be in use.
#pragma once

#include "cuda/replay/compiled_program.hpp"

namespace hotloop::cuda {

/// Returns the winners. Candidates that there is no time for are left out.
Choices tune(const CompiledProgram& program, const Call& call, ExecutionContext& context);

}  // namespace hotloop::cuda
