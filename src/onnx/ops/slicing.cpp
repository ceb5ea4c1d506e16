// Operators that cut tensors, join them and pad them.
#include <algorithm>

#include "ir/host_scalar.hpp"
#include "onnx/ops/common.hpp"
#include "onnx/ops/families.hpp"

namespace hotloop::onnx {
namespace {

/// No axis is this long, and sums of such numbers do not overflow.
constexpr int64_t kBeyondAnySize = int64_t{1} << 56;

/// `count` axes: those that the node lists, or else the first ones.
Axes listed_or_leading_axes(const Context& node, size_t index, size_t rank, size_t count) {
  Axes axes = listed_axes(node, index, rank);
  if (axes.empty()) axes = axis_range(0, std::min(rank, count));
  require(axes.size() == count, "got values for {} axes, but there are {}", count, axes.size());
  return axes;
}

/// A bound of a slice as a position in [lowest, highest]. Exporters spell "no bound" with the
/// extremes of int64, so the bound is compared before anything is added to it.
Dim resolve(const Dim& bound, const Dim& size, const Dim& lowest, const Dim& highest) {
  if (bound.is_constant() && bound.constant() >= kBeyondAnySize) return highest;
  if (bound.is_constant() && bound.constant() <= -kBeyondAnySize) return lowest;
  const bool is_from_start = at_most(0, bound);
  if ((follows_data(size) && bound.is_constant()) || has_count({bound, size}))
    return is_from_start ? min(bound, highest) : max(bound + size, lowest);
  if (is_from_start) return at_most(bound, highest) ? bound : highest;
  return at_most(lowest - size, bound) ? bound + size : lowest;
}

Value slice_axis(const Value& x, int64_t axis, const Dim& start, const Dim& end, Dim step) {
  require(step != 0, "a step must not be 0");
  const Dim& size = x.size(axis);
  if (size.is(0)) return x;
  if (step > kBeyondAnySize) step = kBeyondAnySize;
  if (step < -kBeyondAnySize) step = -kBeyondAnySize;
  const Dim stride = max(step > 0 ? step : -step, 1);
  const Dim highest = step > 0 ? size : size - 1;
  const Dim first = resolve(start, size, 0, highest);
  const Dim stop = resolve(end, size, step > 0 ? 0 : -1, highest);
  const Dim span = step > 0 ? stop - first : first - stop;
  if (has_count({span, size})) {
    if (step < 0) throw ir::DependsOnCount{};  // It would start on an element that may not exist.
    // A start past the end needs no clamping, and without it the length grows with the count.
    const Dim from = at_most(0, start) && at_most(start, kBeyondAnySize) ? start : first;
    return slice(x, axis, from, ceil_div(max(stop - from, 0), stride), stride);
  }
  if (!at_most(1, span)) return slice(x, axis, 0, 0);
  if (proven_at_most(span, stride)) return slice(x, axis, first, 1);
  return slice(x, axis, first, ceil_div(span, stride), step > 0 ? stride : -stride);
}

Results strided_slice(const Context& node) {
  Value x = node.input(0);
  const Shape starts = attribute_or_input(node, "starts", 1);
  const Shape ends = attribute_or_input(node, "ends", 2);
  const Axes axes = listed_or_leading_axes(node, 3, x.rank(), starts.size());
  const Shape steps = node.has_input(4) ? node.dims_of(node.input(4)) : Shape(axes.size(), 1);
  require(ends.size() == axes.size() && steps.size() == axes.size(),
          "starts, ends and steps must have one length");
  for (size_t i = 0; i < axes.size(); ++i) x = slice_axis(x, axes[i], starts[i], ends[i], steps[i]);
  return x;
}

Results split(const Context& node) {
  const Value x = node.input(0);
  const int64_t axis = axis_of(node, x.rank(), 0);
  const auto count = static_cast<int64_t>(node.output_count());
  require(count > 0 && node.integer("num_outputs", count) == count,
          "\"num_outputs\" must be the number of outputs, which is {}", count);
  Shape sizes = attribute_or_input(node, "split", 1);
  if (sizes.empty() && node.has("num_outputs")) {
    const Dim part = ceil_div(x.size(axis), count);
    sizes = with(Shape(count, part), -1, x.size(axis) - part * (count - 1));
  } else if (sizes.empty()) {
    sizes = Shape(count, divided(x.size(axis), count));
  }
  sizes = checked_sizes(sizes);
  Dim total = 0;
  for (const Dim& size : sizes) total = total + size;
  require(std::ssize(sizes) == count && total == x.size(axis),
          "the parts {} do not split a size of {} into {}", hint_str(sizes), x.size(axis).hint(),
          count);

  Values parts;
  Dim start = 0;
  for (const Dim& size : sizes) {
    parts.push_back(slice(x, axis, start, size));
    start = start + size;
  }
  return parts;
}

/// Exporters let an empty part have any shape.
Results concatenate(const Context& node) {
  Values parts = node.inputs();
  std::erase_if(parts, [](const Value& part) { return count_of(part.shape()).is(0); });
  return concat(parts.empty() ? node.inputs() : parts, node.integer("axis"));
}

enum class PadMode : uint8_t { Constant, Reflect, Edge, Wrap };

/// Where a position before or after an axis finds its element. None is further off than `reach`.
Dim padded_source(PadMode mode, const Dim& position, const Dim& size, const Dim& reach) {
  if (mode == PadMode::Wrap) return mod(position, size);
  const Dim last = size - 1;
  if (mode == PadMode::Edge || last == 0) return min(max(position, 0), last);
  const Dim folded = reach <= last ? max(position, -position) : mod(position, 2 * last);
  return min(folded, 2 * last - folded);
}

/// Negative amounts crop first, and what remains is extended.
Value extend_axis(Value x, PadMode mode, int64_t axis, const Dim& before, const Dim& after) {
  if (before.is(0) && after.is(0)) return x;
  const Dim lead = size_or_zero(before);
  const Dim trail = size_or_zero(after);
  const Dim size = checked_sizes({x.size(axis) + before - lead + after - trail})[0];
  x = slice(x, axis, lead - before, size);
  if (lead.is(0) && trail.is(0)) return x;
  require(size > 0, "an empty axis can only be padded with a constant");
  const Shape shape = with(x.shape(), axis, lead + size + trail);
  Shape at = axes_of(shape);
  at[axis] = padded_source(mode, at[axis] - lead, size, max(lead, trail));
  return reindex(x, shape, at);
}

Value pad_value(const Context& node, DType dtype) {
  if (node.has("value")) return ir::scalar(dtype, node.real("value"));
  const Value given = node.optional_input(2);
  return given && !count_of(given.shape()).is(0) ? reshape(given, {}) : zero(dtype);
}

Results pad_edges(const Context& node) {
  Value x = node.input(0);
  const Shape pads = attribute_or_input(node, "pads", 1);
  const Axes axes = node.has_input(3) ? listed_axes(node, 3, x.rank()) : axis_range(0, x.rank());
  require(pads.size() == 2 * axes.size(), "expected {} pads, got {}", 2 * axes.size(), pads.size());
  for (const Dim& amount : pads) {
    require(is_within(amount, kBeyondAnySize), "a pad of {} is too large", amount.hint());
  }
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads[i];
    after[axes[i]] = pads[axes.size() + i];
  }
  const auto mode =
      static_cast<PadMode>(node.choice("mode", {"constant", "reflect", "edge", "wrap"}));
  if (mode == PadMode::Constant) return pad(x, before, after, pad_value(node, x.dtype()));
  for (const int64_t axis : axes) x = extend_axis(x, mode, axis, before[axis], after[axis]);
  return x;
}

Results center_crop_pad(const Context& node) {
  Value x = node.input(0);
  const Shape sizes = checked_sizes(node.dims_of(node.input(1)));
  const Axes axes = listed_or_leading_axes(node, 2, x.rank(), sizes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = sizes[i] - x.size(axes[i]);
    const Dim before = floor_div(growth, 2);
    x = growth <= 0 ? slice(x, axes[i], floor_div(-growth, 2), sizes[i])
                    : pad_axis(x, axes[i], before, growth - before, zero(x.dtype()));
  }
  return x;
}

Results crop(const Context& node) {
  Value x = input_of_rank(node, 0, 4);
  const auto border = node.integers("border");  // Left, top, right, bottom.
  const auto sizes = node.integers("scale");    // Height, width.
  require(border.size() == 4 && (sizes.empty() || sizes.size() == 2),
          "expected 4 borders, and 2 sizes or none");
  for (const int64_t i : {0, 1}) {
    const Dim end = sizes.empty() ? x.size(2 + i) - border[3 - i] : Dim(border[1 - i]) + sizes[i];
    x = slice_axis(x, 2 + i, border[1 - i], end, 1);
  }
  return x;
}

constexpr Operator kOperators[] = {
    {"CenterCropPad", 18, center_crop_pad, "axes"},
    {"Concat", 4, concatenate, "axis"},
    {"Crop", 1, crop, "border scale"},
    {"Pad", 2, pad_edges, "mode pads value"},
    {"Slice", 1, strided_slice, "axes ends starts"},
    {"Split", 2, split, "axis num_outputs split"},
};

}  // namespace

Family slicing_operators() { return kOperators; }

}  // namespace hotloop::onnx
