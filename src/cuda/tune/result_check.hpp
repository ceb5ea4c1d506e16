// Compares what a step's variants write with what its first variant wrote, on the device.
#pragma once

#include <vector>

#include "cuda/tune/trial_run.hpp"

namespace hotloop::cuda {

class ResultCheck {
 public:
  /// Saves all that the step will overwrite, then runs `reference`.
  ResultCheck(const CompiledProgram& program, size_t step, const Task& reference,
              const TrialRun& trial, ExecutionContext& context);

  /// Runs the candidate from the saved state. Throws an Error that says how its results differ, if
  /// by more than rounding explains.
  void verify(const Task& candidate);

  /// Puts back what was saved.
  void restore();

 private:
  struct Target {
    BufferId buffer;
    Range range;
    size_t offset;  ///< In `saved_` and `expected_`.
    bool is_read;
  };

  void run_afresh(const Task& task);
  double relative_error(const Target& target);

  const CompiledProgram& program_;
  size_t step_;
  const TrialRun& trial_;
  ExecutionContext& context_;
  std::vector<Target> targets_;
  Allocation scratch_;
  uint64_t saved_ = 0;
  uint64_t expected_ = 0;
  uint64_t sums_ = 0;
};

}  // namespace hotloop::cuda
