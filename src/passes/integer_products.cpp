// Quantised models multiply 8-bit codes in int32. float32 holds whole numbers exactly up to 2^24,
// so where no partial sum can be larger, the target's float steps give the same result much faster.
#include <algorithm>
#include <cmath>

#include "ir/build.hpp"
#include "ir/evaluate.hpp"
#include "ir/match.hpp"
#include "passes/passes.hpp"

namespace hotloop::passes {

using namespace ir;

namespace {

constexpr double kLargestExact = 0x1p24;

struct Range {
  double lowest = -HUGE_VAL;
  double highest = HUGE_VAL;

  double magnitude() const { return std::max(-lowest, highest); }
};

Range range_of_codes(const Value& x) {
  if (const auto uniform = uniform_value(x)) return {uniform->to_double(), uniform->to_double()};
  if (x.dtype() == DType::UInt8) return {0, 255};
  if (x.dtype() == DType::Int8) return {-128, 127};
  const Value& source = source_of(x);
  const bool widens = is_map(source, ScalarOp::Cast) && size_of(source.operand(0).dtype()) == 1;
  return widens ? range_of_codes(source.operand(0)) : Range{};
}

/// Of codes, less their zero point if they have one.
Range range_of_operand(const Value& x) {
  const Value& source = source_of(x);
  if (!is_map(source, ScalarOp::Subtract)) return range_of_codes(x);
  const Range codes = range_of_codes(source.operand(0));
  const Range zero = range_of_codes(source.operand(1));
  return {codes.lowest - zero.highest, codes.highest - zero.lowest};
}

bool is_known(const Value& x) {
  return std::ranges::all_of(nodes_of({x}), [](const Value& node) {
    const bool is_plain =
        node.as<Constant>() != nullptr || node.as<Map>() != nullptr || is_view(node);
    const auto* view = node.as<Reindex>();
    return is_plain && is_constant(node.shape()) &&
           (view == nullptr || std::ranges::none_of(view->coordinates, [](const Dim& at) {
              return at.mentions(AtomKind::Symbol) || at.mentions(AtomKind::Iteration);
            }));
  });
}

/// A bound on the sums of the magnitudes of `weights` along `axes`.
double largest_total(const Value& weights, const Axes& axes) {
  Dim depth = 1;
  for (const int64_t axis : axes) depth = depth * weights.size(axis);
  if (!depth.is_constant()) return HUGE_VAL;
  if (!is_known(weights)) {
    return range_of_operand(weights).magnitude() * static_cast<double>(depth.constant());
  }
  const Tensor totals = evaluate(Values{sum(abs(cast(weights, DType::Float64)), axes)})[0];
  return std::ranges::max(totals.elements<double>());
}

Value in_floats(const Value& x) {
  const bool is_conv = x.as<Conv>() != nullptr;
  if ((!is_conv && x.as<MatMul>() == nullptr) || x.dtype() != DType::Int32) return {};
  const Value& data = x.operand(0);
  Value weights = x.operand(1);
  const double magnitude = range_of_operand(data).magnitude();
  if (magnitude > kLargestExact || count_of(weights.shape()).is(0)) return {};

  Axes depth_axes = {is_conv ? 1 : -2};
  for (size_t axis = 2; axis < weights.rank(); ++axis) {
    if (is_conv) {
      depth_axes.push_back(static_cast<int64_t>(axis));
    } else if (is_invariant(weights, axis - 2)) {
      weights = first_along(weights, {axis - 2});
    }
  }
  if (!(magnitude * largest_total(weights, depth_axes) <= kLargestExact)) return {};
  const Values operands = {cast(data, DType::Float32), cast(x.operand(1), DType::Float32)};
  return cast(make_node(x.node().primitive, operands, {{DType::Float32, x.shape()}}), DType::Int32);
}

}  // namespace

Graph float_integer_products(const Graph& graph, const Target& target) {
  if (!target.exact_products) return graph;
  return {graph.inputs, rewrite(graph.outputs, in_floats)};
}

}  // namespace hotloop::passes
