// Calls that write into their caller's tensors, repeated with no checks, guards or allocations.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "hotloop/session.hpp"
#include "runtime/segments/program_cache.hpp"

namespace hotloop::runtime {

/// Safe to share between threads.
class Shortcuts {
 public:
  /// Makes the call if one with the same names, dtypes, shapes and memory has been remembered.
  bool take(const NamedTensors& feed, std::span<const Tensor> outputs);

  /// For a call that has succeeded, starting with `match`. It is ignored unless that one program
  /// makes all the outputs, and depends on no input's values.
  void remember(const onnx::Plan& plan, const NamedTensors& feed, std::span<const Tensor> outputs,
                const Match& match);

 private:
  struct Shortcut;

  std::shared_ptr<const Shortcut> find(const NamedTensors& feed, std::span<const Tensor> outputs);

  std::mutex mutex_;
  std::vector<std::shared_ptr<const Shortcut>> known_;  ///< The most recently used comes first.
};

}  // namespace hotloop::runtime
