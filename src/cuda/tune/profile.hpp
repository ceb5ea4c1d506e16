// Measures each step of a program on the GPU, for HOTLOOP_PROFILE, `explain` and traces.
#pragma once

#include "cuda/tune/choices.hpp"
#include "program/costs.hpp"

namespace hotloop::cuda {

/// Appends a table of the steps to the profile's file.
void profile(const CompiledProgram& program, const Call& call, const Choices& choices,
             ExecutionContext& context);

/// Each step is timed alone, with the variant that a call would take.
ProgramCost cost_of(const CompiledProgram& program, const Call& call, ExecutionContext& context);

/// Runs a loaded operation to its end, and records its GPU time as a kernel of the call's trace.
void run_traced(const Operation& operation, const Step& step, ExecutionContext& context);

}  // namespace hotloop::cuda
