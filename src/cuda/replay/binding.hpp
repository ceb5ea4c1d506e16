// A program prepared for replay on one execution context, at one set of sizes.
#pragma once

#include <optional>
#include <vector>

#include "cuda/replay/borrowed_ports.hpp"
#include "cuda/replay/graph.hpp"
#include "cuda/replay/ports.hpp"

namespace hotloop::cuda {

class Binding {
 public:
  /// Serves every call with the sizes and the kinds of memory of this one. It may be destroyed
  /// after the program, but not run.
  Binding(const CompiledProgram& program, const Call& call, Choices choices,
          ExecutionContext& context, Room room);

  /// Makes it serve these sizes in place of its own, by changing only the kernels that they change.
  /// False if it cannot, and then it serves none.
  bool move_on(const Call& call, const Choices& choices);

  const Choices& choices() const { return choices_; }

  std::vector<Tensor> new_results() const { return ports_->new_results(); }
  void run(const Call& call, std::span<const Tensor> results);

  /// As `run` for a call that `defers`, but with no wait. Open loops and some switches need one.
  void start(const Call& call, std::span<const Tensor> results);
  bool can_start() const;

 private:
  std::vector<Task> own_tasks(Symbols symbols, size_t first_position);
  uint64_t condition_of(const LoopStep& loop) const;
  bool goes_on(const LoopStep& loop);
  void wait();
  void borrow_ports(const Call& call, std::span<const Tensor> results);
  void check_all_guards() const;
  void compute(Symbols symbols);
  void launch_plainly(Symbols symbols);
  void launch_plainly(std::vector<Task> tasks, const Step* step, Symbols symbols);

  const CompiledProgram& program_;
  Runtime& runtime_;
  ExecutionContext& context_;
  Choices choices_;
  Layout layout_;
  std::optional<Ports> ports_;
  std::optional<Graph> graph_;  ///< Absent if the kernels are to be launched one by one.
  int64_t kernels_ = 0;         ///< In the graph, apart from copies.

  BorrowedPorts borrowed_;
  std::vector<int64_t> symbols_;   ///< That the graph was made for.
  std::vector<size_t> positions_;  ///< Of each step among the graph's tasks, if it runs once.

  /// What each of the tasks before and after the program's own copies to or from.
  std::vector<std::vector<uint64_t>> copied_;
};

}  // namespace hotloop::cuda
