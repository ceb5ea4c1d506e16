// A whole program, made ready to run for one set of sizes.
#pragma once

#include <functional>
#include <vector>

#include "base/trace.hpp"
#include "cpu/steps.hpp"
#include "program/backend.hpp"
#include "program/memory_plan.hpp"

namespace hotloop::cpu {

/// Only one thread at a time may run it. The program must outlive it.
class Binding {
 public:
  Binding(const BindContext& context, const MemoryPlanner& planner);

  bool is_for(std::span<const int64_t> symbols) const;

  /// Serves other sizes from now on, by binding again only the steps that they change. False, with
  /// nothing done, if the program has a loop. After an exception it must not be used.
  bool move_on(const BindContext& context, const MemoryPlanner& planner);
  size_t arena_bytes() const { return plan_.bytes + scratch_bytes_; }

  /// The steps that a run takes, with each iteration of a loop counted.
  int64_t step_count() const { return step_count_; }

  /// Is told of each run of a step, by its position in `all_steps`.
  using Observer =
      std::function<void(size_t position, const Step& step, trace::Clock::time_point start,
                         trace::Clock::time_point end)>;

  std::vector<Tensor> run(std::span<const Tensor> inputs, std::byte* arena,
                          const Observer& observer = {});

 private:
  void plan_memory(const MemoryPlanner& planner);
  void bind_all(const std::vector<Step>& steps, const BindContext& context, int64_t repeats);
  void run_range(size_t first, size_t end, Frame& frame, std::byte* arena,
                 const Observer& observer);

  /// Indexed as `all_steps`.
  struct Entry {
    const Step* step;
    BoundStep bound;
    size_t end = 0;  ///< The entry after this one and its body.
    int64_t trips = 0;
    std::optional<std::vector<size_t>> symbols =
        {};  ///< That the step mentions, once that is asked.
  };

  const Program& program_;
  std::vector<int64_t> key_;
  std::vector<int64_t> symbols_;  ///< The key, and during a run the loops' iterations.
  std::vector<Entry> entries_;
  std::vector<std::byte*> buffers_;
  MemoryPlan plan_;
  size_t scratch_bytes_ = 0;
  int64_t step_count_ = 0;
};

}  // namespace hotloop::cpu
