// Reductions, running reductions, and the search for the largest elements.
#include "onnx/ops/common.hpp"
#include "onnx/ops/families.hpp"
#include "onnx/ops/selection.hpp"

namespace hotloop::onnx {
namespace {

template <Value (*kFormula)(const Value& x, const Axes& axes)>
Results reduction(const Context& node) {
  const Value x = node.input(0);
  Axes axes = listed_axes(node, 1, x.rank());
  if (axes.empty() && !node.flag("noop_with_empty_axes")) axes = axis_range(0, x.rank());
  const Value y = cast(kFormula(x, axes), x.dtype());
  return node.flag("keepdims", true) ? y : drop_axes(y, axes);
}

template <ScalarOp kCombine>
Value combined(const Value& x, const Axes& axes) {
  return reduce(kCombine, x, axes);
}

/// The mean of integers is truncated, and exact even where their sum does not fit their type.
Value average(const Value& x, const Axes& axes) {
  if (!is_integer(x.dtype())) return mean(x, axes);
  if (size_of(x.dtype()) < sizeof(int64_t)) return mean(cast(x, DType::Int64), axes);
  Dim elements = 1;
  for (const int64_t axis : axes) elements = elements * x.size(axis);
  const Value count = number(elements, x.dtype());
  const Value rests = sum(binary(ScalarOp::Remainder, x, count), axes);
  const Value whole = sum(x / count, axes) + rests / count;

  // A fraction of the other sign puts the mean between `whole` and zero.
  const Value rest = binary(ScalarOp::Remainder, rests, count);
  return whole + cast(less(whole, 0) & less(0, rest), x.dtype()) -
         cast(less(0, whole) & less(rest, 0), x.dtype());
}

Value l1_norm(const Value& x, const Axes& axes) { return sum(abs(x), axes); }
Value l2_norm(const Value& x, const Axes& axes) { return sqrt(sum(square(as_real(x)), axes)); }
Value sum_of_squares(const Value& x, const Axes& axes) { return sum(square(widened(x)), axes); }
Value log_sum(const Value& x, const Axes& axes) { return log(sum(as_real(x), axes)); }

Value log_sum_exp(const Value& x, const Axes& axes) {
  const Value real = as_real(x);
  const Value largest = reduce(ScalarOp::Max, real, axes);
  const Value shift = select(is_finite(largest), largest, 0);
  return log_of_exponentials(real - shift, axes) + shift;
}

template <ScalarOp kExtreme>
Results arg_reduction(const Context& node) {
  const Value x = node.input(0);
  const int64_t axis = axis_of(node, x.rank(), 0);
  const Value position = arg_extreme(kExtreme, x, axis, node.flag("select_last_index"));
  return node.flag("keepdims", true) ? position : squeeze(position, axis);
}

/// The result is always sorted, which also serves a node that does not ask for that.
Results top_k(const Context& node) {
  const Value x = node.input(0);
  const int64_t axis = axis_of(node, x.rank(), -1);
  const Dim wanted = node.has("k") ? Dim(node.integer("k")) : node.dim_of(node.input(1));
  const Dim count = checked_sizes({wanted})[0];
  require(count <= x.size(axis), "k is {}, but the axis has {} elements", count.hint(),
          x.size(axis).hint());
  const Value positions = top_positions(x, axis, count, node.flag("largest", true));
  return {take_along(x, axis, positions), positions};
}

/// Moves `x` on by `distance` along `axis`, with `fill` coming in.
Value delayed(const Value& x, int64_t axis, int64_t distance, const Value& fill) {
  return pad_axis(x, axis, distance, -distance, fill);
}

template <ScalarOp kCombine>
Results cumulative(const Context& node) {
  Value x = node.input(0);
  const int64_t axis = node.dim_of(node.input(1)).specialize();
  const Dim size = x.size(axis);
  if (size.is(0)) return x;
  const auto directed = [&](const Value& y) {
    return node.flag("reverse") ? slice(y, axis, size - 1, size, -1) : y;
  };
  x = directed(x);
  if (node.flag("exclusive")) {
    x = delayed(x, axis, 1, ir::scalar(x.dtype(), kCombine == ScalarOp::Add ? 0 : 1));
  }
  return directed(prefix(kCombine, x, axis));
}

/// No single shift suits every prefix, so the prefixes double in length, each step a stable sum.
Results log_cum_sum_exp(const Context& node) {
  const Value x = node.input(0);
  const int64_t axis = axis_of(node, x.rank(), 0);
  Value y = widened(x);
  for (int64_t length = 1; length < x.size(axis); length *= 2) {
    const Value earlier = delayed(y, axis, length, ir::scalar(y.dtype(), -kInfinity));
    const Value larger = maximum(y, earlier);
    y = where(is_finite(larger), larger + map(ScalarOp::Log1p, {exp(-abs(y - earlier))}), larger);
  }
  return cast(y, x.dtype());
}

constexpr std::string_view kReduce = "axes keepdims noop_with_empty_axes";

constexpr Operator kOperators[] = {
    {"ArgMax", 1, arg_reduction<ScalarOp::Max>, "axis keepdims select_last_index"},
    {"ArgMin", 1, arg_reduction<ScalarOp::Min>, "axis keepdims select_last_index"},
    {"CumProd", 26, cumulative<ScalarOp::Multiply>, "exclusive reverse"},
    {"CumSum", 11, cumulative<ScalarOp::Add>, "exclusive reverse"},
    {"LogCumSumExp", 29, log_cum_sum_exp, "axis"},
    {"ReduceL1", 1, reduction<l1_norm>, kReduce},
    {"ReduceL2", 1, reduction<l2_norm>, kReduce},
    {"ReduceLogSum", 1, reduction<log_sum>, kReduce},
    {"ReduceLogSumExp", 1, reduction<log_sum_exp>, kReduce},
    {"ReduceMax", 1, reduction<combined<ScalarOp::Max>>, kReduce},
    {"ReduceMean", 1, reduction<average>, kReduce},
    {"ReduceMin", 1, reduction<combined<ScalarOp::Min>>, kReduce},
    {"ReduceProd", 1, reduction<combined<ScalarOp::Multiply>>, kReduce},
    {"ReduceSum", 1, reduction<ir::sum>, kReduce},
    {"ReduceSumSquare", 1, reduction<sum_of_squares>, kReduce},
    {"TopK", 1, top_k, "axis k largest sorted"},
};

}  // namespace

Family reduction_operators() { return kOperators; }

}  // namespace hotloop::onnx
