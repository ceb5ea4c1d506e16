#include <algorithm>
#include <cmath>

#include "base/dtype.hpp"
#include "ir/match.hpp"
#include "passes/passes.hpp"

namespace hotloop::passes {

using namespace ir;

namespace {

/// Up to this depth, a sum of products that fuses with its neighbours beats a step of its own.
constexpr int64_t kShallow = 4;

/// An operand must be this many times the result's size for scaling the result to pay.
constexpr int64_t kDeep = 8;

Value as_sum_of_products(const Value& a, const Value& b) {
  return squeeze(sum(summable(unsqueeze(a, -1)) * summable(unsqueeze(b, -3)), {-2}), -2);
}

/// `operand == rest / length`, where `length` is that of each vector along the depth.
struct Normalized {
  Value rest;
  Value length;  ///< Infinite only by overflow. It is NaN if the vector has an infinity.
};

/// Matches `x / sqrt(sum(x * x))`, with or without a least value for the divisor.
std::optional<Normalized> as_normalized(const Value& operand, size_t depth_axis) {
  const Value& quotient = source_of(operand);
  if (!is_map(quotient, ScalarOp::Divide) || !is_view(quotient.operand(1))) return std::nullopt;
  const Value& x = quotient.operand(0);
  const Value& divisor = quotient.operand(1).operand(0);
  const bool has_floor = is_map(divisor, ScalarOp::Max) && uniform_real(divisor.operand(1));
  const Value& root = has_floor ? divisor.operand(0) : divisor;
  if (!is_map(root, ScalarOp::Sqrt)) return std::nullopt;
  const Value& total = root.operand(0);
  if (total.as<Reduce>() == nullptr || total.as<Reduce>()->combine != ScalarOp::Add) {
    return std::nullopt;
  }
  const Value& squares = total.operand(0);
  const std::vector<size_t>& axes = total.as<Reduce>()->axes;
  const Value viewed = as_map(operand);
  if (!is_map(squares, ScalarOp::Multiply) || squares.node().operands != Values{x, x} ||
      !same(quotient.operand(1).as<Reindex>()->coordinates, axes_of(divisor.shape())) ||
      axes.size() != 1 || !x.shape()[axes[0]].same(operand.shape()[depth_axis]) ||
      !is_invariant(viewed.operand(1), depth_axis)) {
    return std::nullopt;
  }
  Value length = sqrt(sum(squares + (x - x), {static_cast<int64_t>(axes[0])}));
  if (has_floor) length = maximum(length, divisor.operand(1));
  length = broadcast_to(length, x.shape());
  if (is_view(operand)) {
    length = reindex(length, operand.shape(), operand.as<Reindex>()->coordinates);
  }
  return Normalized{viewed.operand(0), first_along(length, {depth_axis})};
}

Value legalize(const Value& a, const Value& b, MatMul how, const Target& target) {
  const size_t rank = a.rank();
  const Dim& depth = a.size(-1);
  const bool takes_doubles =
      a.dtype() == DType::Float64 && std::min(a.size(-2).hint(), b.size(-1).hint()) > kShallow;
  const std::optional<DType> dtype = takes_doubles ? a.dtype() : operand_dtype(a, b, target);
  if (!dtype || (depth.is_constant() ? depth.constant() <= kShallow : depth == 0)) {
    return as_sum_of_products(a, b);
  }

  // Cosines of long vectors are divided after the product, which is at most the product of the
  // lengths. No other scale can move, as the sum might then overflow. Nor can it in halves.
  if (target.precision != Precision::FP16 &&
      depth.hint() >= kDeep * std::max(a.size(-2).hint(), b.size(-1).hint()) && rank > 2) {
    const std::optional<Normalized> rows = as_normalized(a, rank - 1);
    const std::optional<Normalized> columns = as_normalized(b, rank - 2);
    if (rows && columns) {
      const Value overflows = equal(rows->length * columns->length, INFINITY);
      const Value product = legalize(rows->rest, columns->rest, how, target);
      return where(overflows, scalar(product.dtype(), 0), product) / rows->length / columns->length;
    }
  }

  std::vector<size_t> shared;
  while (shared.size() + 2 < rank && is_invariant(b, shared.size()))
    shared.push_back(shared.size());
  if (rank > 2 && shared.size() + 2 == rank) {
    Shape shape = a.shape();
    shape.pop_back();
    const Value rows = reshape(a, {count_of(shape), depth});
    shape.push_back(b.size(-1));
    return reshape(
        legalize(rows, reshape(first_along(b, shared), {depth, b.size(-1)}), how, target), shape);
  }
  return is_half(a.dtype()) ? matmul(cast(a, *dtype), cast(b, *dtype)) : matmul(a, b, how);
}

}  // namespace

Graph legalize_matmuls(const Graph& graph, const Target& target) {
  return {graph.inputs, rewrite(graph.outputs, [&](const Value& x) -> Value {
            if (x.as<MatMul>() == nullptr) return {};
            if (count_of(x.shape()).is(0)) return full(x.shape(), x.dtype(), 0);
            const Value product = legalize(x.operand(0), x.operand(1), *x.as<MatMul>(), target);
            return broadcast_to(cast(product, x.dtype()), x.shape());
          })};
}

}  // namespace hotloop::passes
