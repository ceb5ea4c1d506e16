// Large inputs and outputs on the device, which steps may use where they lie.
//
// Pointing a graph's kernels elsewhere costs about as much as copying a few megabytes. So a tensor
// is borrowed if it is larger than that, or if it lies where the call before had it. Otherwise it
// goes through its place in the arena, as small ones do.
#pragma once

#include <set>
#include <vector>

#include "cuda/replay/compiled_program.hpp"

namespace hotloop::cuda {

class BorrowedPorts {
 public:
  /// Borrows none.
  BorrowedPorts() = default;

  BorrowedPorts(const CompiledProgram& program, const Call& call, const Choices& choices,
                const Layout& layout);

  /// Points `layout` at the memory to use for this call, and returns the steps that this changes.
  std::set<size_t> place(const Call& call, std::span<const Tensor> results, Layout& layout);

 private:
  struct Candidate {
    bool is_output;
    size_t index;  ///< Among the inputs, or the outputs.
    BufferId buffer;
    uint64_t home;  ///< In the arena.
    std::vector<size_t> steps;
    uint64_t latest = 0;  ///< Where the call before had it.
  };

  bool is_overwritten(const Candidate& port, const Call& call,
                      std::span<const Tensor> results) const;

  int ordinal_ = 0;
  std::vector<Candidate> candidates_;
  std::vector<size_t> states_;  ///< The inputs that steps write.
};

}  // namespace hotloop::cuda
