// Operators whose results follow from sizes and positions.
#include <algorithm>

#include "ir/host_scalar.hpp"
#include "ir/host_value.hpp"
#include "onnx/ops/common.hpp"
#include "onnx/ops/families.hpp"

namespace hotloop::onnx {
namespace {

Results shape(const Context& node) {
  const Value x = node.input(0);
  const auto rank = static_cast<int64_t>(x.rank());
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t end = bound(node.integer("end", rank));
  return from_dims(tail(head(x.shape(), end), std::min(end, bound(node.integer("start", 0)))));
}

Results size(const Context& node) { return ir::scalar(count_of(node.input(0).shape())); }

Results constant_of_shape(const Context& node) {
  const Value value =
      node.has("value") ? reshape(ir::constant(node.tensor("value")), {}) : zero(DType::Float32);
  return broadcast_to(value, checked_sizes(node.dims_of(node.input(0))));
}

constexpr uint64_t kRangeCountTag = 0x72616e6765;

/// The length of a range, from its start, its limit and its step. Their distance may pass int64.
int64_t range_count(uint64_t /*tag*/, std::span<const int64_t> arguments) {
  const bool ascends = arguments[2] > 0;
  const int64_t low = arguments[ascends ? 0 : 1];
  const int64_t high = arguments[ascends ? 1 : 0];
  if (high <= low) return 0;
  const auto step = static_cast<uint64_t>(arguments[2]);
  const uint64_t distance = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  const uint64_t count = (distance - 1) / (ascends ? step : -step) + 1;
  return static_cast<int64_t>(std::min<uint64_t>(count, INT64_MAX));
}

Value integer_range(const Context& node) {
  const Dim start = node.dim_of(node.input(0));
  const Dim limit = node.dim_of(node.input(1));
  const int64_t step = node.dim_of(node.input(2)).specialize();
  require(step != 0, "the step must not be 0");
  if (!is_within(start, ir::kSafeTerm) || !is_within(limit, ir::kSafeTerm) ||
      !ir::is_within(step, INT32_MAX)) {
    const Dim count = size_or_zero(Dim::call(range_count, kRangeCountTag, {start, limit, step}));
    return ir::scalar(start) + arange(count) * ir::scalar(Dim(step));
  }
  const Shape shape = {
      size_or_zero(step > 0 ? ceil_div(limit - start, step) : ceil_div(start - limit, -step))};
  return iota(shape, start + axes_of(shape)[0] * step);
}

Results range(const Context& node) {
  const DType dtype = node.input(0).dtype();
  if (is_integer(dtype)) return cast(integer_range(node), dtype);
  const DType working = is_half(dtype) ? node.dtype("stash_type", DType::Float32) : dtype;
  const auto operand = [&](size_t index, DType type) {
    return cast(reshape(node.input(index), {}), type);
  };
  const Value steps =
      (operand(1, DType::Float64) - operand(0, DType::Float64)) / operand(2, DType::Float64);
  const Dim count = size_or_zero(node.dim_of(cast(map(ScalarOp::Ceil, {steps}), DType::Int64)));
  return cast(operand(0, working) + cast(arange(count), working) * operand(2, working), dtype);
}

/// For each element of a matrix, the number of its diagonal: 0 for the main one, more above it.
Value diagonals(const Value& x) {
  const Shape shape = {x.size(-2), x.size(-1)};
  const Shape at = axes_of(shape);
  return iota(shape, at[1] - at[0]);
}

Results eye_like(const Context& node) {
  const Value x = input_of_rank(node, 0, 2);
  return cast(equal(diagonals(x), ir::scalar(node.integer("k", 0))),
              node.dtype("dtype", x.dtype()));
}

Results trilu(const Context& node) {
  const Value x = node.input(0);
  const Value k = node.has_input(1) ? reshape(node.input(1), {}) : zero(DType::Int64);
  const Value kept =
      node.flag("upper", true) ? less_equal(k, diagonals(x)) : less_equal(diagonals(x), k);
  return where(kept, x, zero(x.dtype()));
}

Results one_hot(const Context& node) {
  Value indices = cast(node.input(0), DType::Int64);
  const Dim depth = checked_sizes({node.dim_of(cast(node.input(1), DType::Int64))})[0];
  const Value values = reshape(node.input(2), {2});
  const int64_t axis = axis_of(node, indices.rank() + 1, -1);
  if (node.opset() >= 11) indices = where(less(indices, 0), indices + ir::scalar(depth), indices);
  const Value hot = equal(unsqueeze(indices, axis), along(arange(depth), axis, indices.rank() + 1));
  return where(hot, take(values, 0, 1), take(values, 0, 0));
}

constexpr Operator kOperators[] = {
    {"ConstantOfShape", 9, constant_of_shape, "value"},
    {"EyeLike", 9, eye_like, "dtype k"},
    {"OneHot", 9, one_hot, "axis"},
    {"Range", 11, range, "stash_type"},
    {"Shape", 1, shape, "end start"},
    {"Size", 1, size},
    {"Trilu", 14, trilu, "upper"},
};

}  // namespace

Family generator_operators() { return kOperators; }

}  // namespace hotloop::onnx
