#include <algorithm>
#include <array>
#include <numeric>

#include "base/dtype.hpp"
#include "ir/match.hpp"
#include "passes/formula.hpp"
#include "passes/passes.hpp"

namespace hotloop::passes {

using namespace ir;

namespace {

bool changes_no_code(const Formula& formula) {
  const Tensor table = formula.table();
  std::array<uint8_t, 256> same{};
  std::iota(same.begin(), same.end(), 0);
  return std::ranges::equal(same,
                            std::span(static_cast<const uint8_t*>(table.data()), same.size()));
}

/// For a quantiser's result, a cheaper way to the same codes, if there is one.
Value shortened(const Value& x) {
  if (!is_byte(x.dtype()) || !is_map(x, ScalarOp::Cast)) return {};
  const std::optional<Formula> formula = Formula::of(x, [&](const Value& from) {
    return from != x && (is_byte(from.dtype()) || source_of(from).as<Map>() == nullptr);
  });
  if (!formula) return {};
  const Value& from = formula->argument();
  if (from.dtype() == x.dtype()) return changes_no_code(*formula) ? from : Value();
  if (from.as<Concat>() == nullptr || !is_float(from.dtype())) return {};
  Values parts;
  for (const Value& part : from.node().operands) {
    const Value codes = (*formula)(part);
    const Value shorter = shortened(codes);
    parts.push_back(shorter ? shorter : codes);
  }
  return concat(parts, static_cast<int64_t>(from.as<Concat>()->axis));
}

}  // namespace

Graph shorten_requantizing(const Graph& graph, const Target& /*target*/) {
  return {graph.inputs, rewrite(graph.outputs, shortened)};
}

}  // namespace hotloop::passes
