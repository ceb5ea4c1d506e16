// A program on a call's inputs, run piece by piece for tuning and profiling. It gives no results.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "cuda/replay/compiled_program.hpp"

namespace hotloop::cuda {

class TrialRun {
 public:
  /// Sends the inputs. Each step gets the workspace given.
  TrialRun(const CompiledProgram& program, const Call& call,
           std::span<const size_t> workspace_bytes, ExecutionContext& context);
  TrialRun(const TrialRun&) = delete;
  TrialRun& operator=(const TrialRun&) = delete;
  ~TrialRun() { context_.drain(); }

  const Layout& layout() const { return layout_; }

  /// Loaded, and ready to run.
  Task task(size_t step, Symbols symbols, Choice choice) const;

  void start(const Task& task) const;

  /// The median GPU time of the tasks as a graph, in microseconds, over at most `runs` launches.
  double time(std::span<const Task> tasks, Arrangement arrangement, size_t runs) const;

  /// The median time from the launch of such a graph to the end of the wait for it. A graph with
  /// branches takes the host longer to launch, which only this sees.
  double latency(std::span<const Task> tasks, Arrangement arrangement, size_t runs) const;

  /// The GPU time of one task in microseconds, over enough repeats to hide the cost of a launch.
  double time_alone(const Task& task) const;

  /// Appends to the file that HOTLOOP_PROFILE names, if it names one.
  void report(std::string_view text) const;

 private:
  const CompiledProgram& program_;
  Runtime& runtime_;
  ExecutionContext& context_;
  Layout layout_;
  Symbols symbols_;
  std::vector<OwnedEvent> events_;
};

}  // namespace hotloop::cuda
