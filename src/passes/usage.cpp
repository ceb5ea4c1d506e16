#include "passes/usage.hpp"

#include <algorithm>

#include "ir/match.hpp"

namespace hotloop::passes {

using namespace ir;

Usage::Usage(const Values& outputs) : nodes_(nodes_of(outputs)) {
  for (const Value& x : nodes_) {
    const Values& operands = x.node().operands;
    for (const Value& operand : operands) users_[&operand.node()].push_back(x);
    const bool folds =
        x.as<Constant>() != nullptr || x.as<Map>() != nullptr || x.as<Concat>() != nullptr;
    if (folds && std::ranges::all_of(operands, [&](const Value& part) { return is_fixed(part); })) {
      constants_.insert(&x.node());
    }
  }
  for (const Value& output : outputs) users_[&output.node()].emplace_back();
}

bool Usage::is_fixed(const Value& x) const {
  return x.node().loops.empty() && constants_.contains(&source_of(x).node());
}

}  // namespace hotloop::passes
