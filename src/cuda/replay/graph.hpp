// A list of tasks as one CUDA graph.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "cuda/debug/switches.hpp"
#include "cuda/jit/task.hpp"

namespace hotloop::cuda {

/// The task of an open loop, which repeats `body` until it leaves the Bool at `condition` false.
Task open_loop(std::vector<Task> body, uint64_t condition, uint64_t fault);

class Graph {
 public:
  /// The tasks must be loaded. Library calls are recorded on `stream`, without being run.
  Graph(std::span<const Task> tasks, Arrangement arrangement, const Capabilities& device,
        CUstream stream);

  void launch(CUstream stream) const;

  /// Puts a loaded task in the place of the one at `position`, whose edges must serve it too. False
  /// if their kernels cannot be exchanged, and then the graph must not be launched again.
  bool replace(size_t position, const Task& task);

 private:
  class Builder;

  struct Kernel {
    CUgraphNode node;
    std::shared_ptr<const Function> function;  ///< Null for a call of a library.
    uint32_t cluster;
  };

  using Kernels = std::vector<std::vector<Kernel>>;  ///< Of each task.

  Kernels kernels_;
  OwnedGraph graph_;
  OwnedGraphExec executable_;  ///< Null if there is nothing to do.
};

}  // namespace hotloop::cuda
