#include <algorithm>

#include "base/dtype.hpp"
#include "ir/match.hpp"
#include "passes/formula.hpp"
#include "passes/passes.hpp"

namespace hotloop::passes {

using namespace ir;

namespace {

/// The formula's result, if all that it does to a code is to raise it to some least one. A ReLU
/// between two quantisers of one scale is such.
Value as_floor(const Formula& formula) {
  const Value& codes = formula.argument();
  const Tensor table = formula.table();
  const int first = codes.dtype() == DType::Int8 ? -128 : 0;
  const auto result = [&](int code) { return Scalar::at(table, code & 0xff).to_double(); };
  const double least = result(first);
  for (int code = first; code < first + 256; ++code) {
    if (result(code) != std::max<double>(code, least)) return {};
  }
  return least == first ? codes : maximum(codes, scalar(codes.dtype(), least));
}

/// For a quantiser's result, a cheaper way to the same codes, if there is one.
Value shortened(const Value& x) {
  if (!is_byte(x.dtype()) || !is_map(x, ScalarOp::Cast)) return {};
  const std::optional<Formula> formula = Formula::of(x, [&](const Value& from) {
    return from != x && (is_byte(from.dtype()) || source_of(from).as<Map>() == nullptr);
  });
  if (!formula) return {};
  const Value& from = formula->argument();
  if (from.dtype() == x.dtype()) return as_floor(*formula);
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
