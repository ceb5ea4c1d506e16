// Measures each step of a program on the GPU, for HOTLOOP_PROFILE, `explain` and traces.
#pragma once

#include "cuda/tune/choices.hpp"
#include "program/costs.hpp"

namespace hotloop::cuda {

/// Appends a table of the steps to the profile's file.
void profile(const CompiledProgram& program, const Call& call, const Choices& choices,
             ExecutionContext& context);

/// Each step is timed alone.
ProgramCost cost_of(const CompiledProgram& program, const Call& call, const Choices& choices,
                    ExecutionContext& context);

}  // namespace hotloop::cuda
