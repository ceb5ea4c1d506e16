// Finds the buffers that several steps fill side by side, as the branches before a Concat do, so
// that those steps need not wait for each other.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/shape.hpp"
#include "program/program.hpp"

namespace hotloop::cuda {

class SharedStores {
 public:
  explicit SharedStores(const Program& program);

  /// By BufferId: whether several steps write the buffer, and provably never the same element.
  std::vector<bool> disjoint(std::span<const int64_t> symbols) const;

 private:
  struct Pattern {
    size_t step;
    ir::Affine offset;
    ir::Shape domain;
  };

  std::vector<std::vector<Pattern>> patterns_;  ///< By BufferId. Empty where nothing can be shown.
};

}  // namespace hotloop::cuda
