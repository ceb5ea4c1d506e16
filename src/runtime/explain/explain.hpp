// Measures a call, and says what limits it.
#pragma once

#include "hotloop/session.hpp"
#include "onnx/plan.hpp"
#include "runtime/segments/call_costs.hpp"

namespace hotloop::runtime {

/// A session that has just run `feed`, and what that call was made of.
struct Subject {
  Session& session;
  const onnx::Plan& plan;
  const Options& options;
  const NamedTensors& feed;
  const CallCosts& costs;
  double first_call;
};

/// Spends about `seconds` on warm calls.
Explanation explain(const Subject& subject, double seconds);

/// The findings that follow from all the other fields.
std::vector<Explanation::Finding> verdict_on(const Explanation& measured);

}  // namespace hotloop::runtime
