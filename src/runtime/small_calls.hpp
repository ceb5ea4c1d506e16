// For device="auto": the calls that the CPU finishes before a GPU would.
//
// The two times are estimated from the program, and not raced, so that a call goes to the same
// device and gives the same bits every time, and so that a tiny model compiles no GPU kernel.
#pragma once

#include <map>
#include <mutex>

#include "runtime/engine.hpp"

namespace hotloop::runtime {

/// Safe to share between threads.
class SmallCalls {
 public:
  SmallCalls(const onnx::Plan& plan, const Options& options, Counters& counters);

  /// Whether this call, whose inputs are on the host, is one of them.
  bool includes(const Frame& frame);

  Engine cpu;

 private:
  const onnx::Plan& plan_;
  const bool has_few_weights_;
  std::mutex mutex_;
  std::map<uint64_t, bool> verdicts_;  ///< By a hash of the inputs' shapes.
};

}  // namespace hotloop::runtime
