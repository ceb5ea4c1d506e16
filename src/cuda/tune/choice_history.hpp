// Lets a new size run on the kernels of an earlier one, while they are nearly as good as its own
// would be. Compiling those would take as long as a thousand calls.
#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "cuda/library/variants.hpp"

namespace hotloop::cuda {

class CompiledProgram;

/// Safe to use from several threads at once.
class ChoiceHistory {
 public:
  /// For each step, the choice of the earliest size that suits this one. So a size gets the same
  /// kernels, and gives the same bits, however often it is bound.
  std::vector<Choice> choose(const CompiledProgram& program, std::span<const int64_t> symbols);

 private:
  std::mutex mutex_;
  std::vector<std::vector<Choice>> earlier_;
  double fixed_cycles_ = 0;
};

}  // namespace hotloop::cuda
