// The ways to run one step, whether with hotloop's kernels or with a library's.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "cuda/jit/task.hpp"

namespace hotloop::cuda {

/// As StepKernels, which it widens to calls of libraries. There may be no variant at some sizes.
class Variants {
 public:
  virtual ~Variants() = default;
  virtual size_t count(std::span<const int64_t> symbols) const = 0;
  virtual size_t lasting(std::span<const int64_t> /*symbols*/) const { return 0; }
  virtual double cycles(std::span<const int64_t> /*symbols*/, size_t /*variant*/) const {
    return 0;
  }
  virtual size_t workspace_bytes(std::span<const int64_t> symbols, size_t variant) const = 0;
  virtual std::vector<Operation> operations(std::span<const int64_t> symbols, size_t variant,
                                            const Addresses& addresses) const = 0;
};

struct Choice {
  bool library = false;
  size_t variant = 0;

  bool operator==(const Choice&) const = default;
};

}  // namespace hotloop::cuda
