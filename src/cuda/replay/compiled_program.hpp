// A program with its constants on the device and an emitter for each step: all that does not
// depend on the sizes of a call.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "cuda/replay/runtime.hpp"
#include "cuda/replay/shared_stores.hpp"
#include "program/memory_plan.hpp"

namespace hotloop::cuda {

/// Which variant runs a step.
struct Choice {
  bool library = false;
  size_t variant = 0;

  bool operator==(const Choice&) const = default;
};

struct Choices {
  std::vector<Choice> steps;
  Arrangement arrangement;

  bool operator==(const Choices&) const = default;
};

struct CompiledStep {
  const Step* step;
  Accesses accesses;
  bool uses_symbols;

  /// Null for a loop whose body is always repeated, and inside one whose body never is.
  std::unique_ptr<StepKernels> own;
  std::unique_ptr<StepKernels> library;  ///< Null unless a library may take the step.

  const StepKernels& kernels(Choice choice) const { return choice.library ? *library : *own; }
};

/// Where everything lies for one set of sizes.
struct Layout {
  std::vector<uint64_t> addresses;  ///< By BufferId, as are the next two.
  std::vector<size_t> bytes;
  std::vector<bool> disjoint_stores;
  std::vector<Range> workspaces;  ///< By step.
  Range arena;
  uint64_t fault = 0;
  uint64_t live_table = 0;
  Room room = Room::Exact;

  Range range_of(BufferId buffer) const { return {addresses[buffer], bytes[buffer]}; }
};

/// Safe to use from several threads at once.
class CompiledProgram {
 public:
  CompiledProgram(Program program, Runtime& runtime);
  CompiledProgram(const CompiledProgram&) = delete;
  CompiledProgram& operator=(const CompiledProgram&) = delete;

  /// Moves the constants to the device, which must be done before a layout is made. Meanwhile other
  /// threads may ask for launches, but not upload.
  void upload();

  Runtime& runtime() const { return runtime_; }
  const Program& program() const { return program_; }

  /// Numbered as all_steps() does.
  const std::vector<CompiledStep>& steps() const { return steps_; }

  using RunVisitor = std::function<void(size_t step, Symbols)>;

  /// Is given an open loop after each of its iterations, and says whether to visit another.
  using Repeater = std::function<bool(size_t step, const LoopStep&)>;

  /// Visits each run of each step that has kernels, in order, with its iterations' symbols set.
  /// With no `repeater`, an open loop runs once.
  void for_each_run(Symbols symbols, const RunVisitor& visitor,
                    const Repeater& repeater = {}) const;

  /// The steps that such a walk can meet, each once.
  std::vector<size_t> running_steps(Symbols symbols) const;

  /// Whether some loop may have no kernel of its own.
  bool repeats_steps() const { return repeats_steps_; }

  bool has_open_loop() const { return has_open_loop_; }

  /// Whether loops repeat so often that the runs are too many to hold, let alone as a graph.
  bool is_too_long(Symbols symbols) const;

  std::vector<size_t> workspace_bytes(Symbols symbols, std::span<const Choice> choices) const;

  /// The symbols with each bounded one at its bound, if a binding for those serves this call too.
  std::optional<std::vector<int64_t>> at_bounds(Symbols symbols) const;

  /// Starts filling the table of LiveSizes, for the tasks that have been made so far.
  void send_live_sizes(Symbols symbols, ExecutionContext& context) const;

  /// Makes room in the execution context's arena.
  Layout lay_out(const Call& call, std::span<const size_t> workspace_bytes,
                 ExecutionContext& context, Room room = Room::Exact) const;

  /// Whether a layout that was made for other sizes serves these too.
  bool fits(const Layout& layout, Symbols symbols, std::span<const Choice> choices) const;

  /// A step's launches with every address at 0, for their kernels and sizes.
  std::vector<Launch> unplaced_launches(size_t step, Symbols symbols, Choice choice) const;

  /// Its kernels are not loaded yet.
  Task task(size_t step, Symbols symbols, Choice choice, const Layout& layout) const;

 private:
  void add_steps(const std::vector<Step>& steps, bool with_kernels);
  /// Whether the step has kernels for these sizes. A loop that has none repeats its body's.
  bool runs_itself(size_t step, Symbols symbols) const {
    return steps_[step].own && steps_[step].own->takes(symbols);
  }
  std::optional<ir::Shape> find_bounded_extents() const;
  void visit_runs(size_t first, size_t end, std::vector<int64_t>& symbols,
                  const RunVisitor& visitor, const Repeater& repeater) const;
  double count_runs(size_t first, size_t end, Symbols symbols) const;

  Runtime& runtime_;
  Program program_;
  double width_;
  MemoryPlanner planner_;
  SharedStores shared_stores_;
  std::vector<DeviceConstant> constants_;
  std::vector<CompiledStep> steps_;
  bool repeats_steps_ = false;
  bool has_open_loop_ = false;

  std::vector<size_t> step_ends_;  ///< Where each step's successor is, past a loop's body.
  mutable LiveSizes live_sizes_;
  /// The extents that follow the bounded sizes. Nothing if the program must be bound for each size.
  std::optional<ir::Shape> bounded_extents_;
};

}  // namespace hotloop::cuda
