// The programs that one call runs, what each costs, and the nodes that part them.
#pragma once

#include <map>
#include <vector>

#include "onnx/model.hpp"
#include "program/backend.hpp"

namespace hotloop::runtime {

struct CallCosts {
  struct Run {
    const ProgramCost* cost;

    /// The node that kept this program from being part of the one before. Null for the first.
    const onnx::Node* cause;
  };

  /// A program that runs again is taken to cost what it did the first time.
  void note(Executable& program, const Call& call, const onnx::Node* cause) {
    const auto [entry, is_new] = costs.try_emplace(&program);
    if (is_new) entry->second = program.measure(call);
    runs.push_back({&entry->second, runs.empty() ? nullptr : cause});
  }

  std::map<const Executable*, ProgramCost> costs;
  std::vector<Run> runs;
};

}  // namespace hotloop::runtime
