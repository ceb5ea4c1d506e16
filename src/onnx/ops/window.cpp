#include "onnx/ops/window.hpp"

#include <algorithm>

namespace hotloop::onnx {
namespace {

/// Up to this many taps, a pool is one pass that fuses with its neighbours. Up to kSmallWindow it
/// is too, unless the image is so large that the reads outweigh the start of another kernel.
constexpr int64_t kTinyWindow = 9;
constexpr int64_t kSmallWindow = 25;
constexpr int64_t kLargeImage = int64_t{1} << 18;

/// A long window is made of blocks of this many taps, which neighbouring windows share.
constexpr int64_t kBlock = 4;
constexpr int64_t kLongestDirectLine = 16;

/// Whether the edge of the image may stand in for padding in a Max. It may if every window has a
/// tap on the nearest edge whenever it has one beyond.
bool may_repeat_edges(const Value& image, const ir::Window& window) {
  const size_t leading = image.rank() - window.taps.size();
  for (size_t axis = 0; axis < window.taps.size(); ++axis) {
    const Dim last_start = (window.sizes[axis] - 1) * window.strides[axis] - window.pads[axis];
    const Dim& size = image.shape()[leading + axis];
    if (window.dilations[axis] != 1 || !at_most(window.pads[axis] + 1, window.taps[axis]) ||
        !at_most(1, size) || !at_most(last_start + 1, size)) {
      return false;
    }
  }
  return true;
}

/// As ir::unfold, with the nearest element of the image in place of padding.
Value unfold_repeating_edges(const Value& image, const ir::Window& window) {
  const size_t leading = image.rank() - window.taps.size();
  const Shape shape = join(join(head(image.shape(), leading), window.sizes), window.taps);
  const Shape axes = axes_of(shape);
  Shape at = head(axes, leading);
  for (size_t axis = 0; axis < window.taps.size(); ++axis) {
    const Dim place =
        axes[leading + axis] * window.strides[axis] + axes[image.rank() + axis] - window.pads[axis];
    at.push_back(min(max(place, 0), image.shape()[leading + axis] - 1));
  }
  return reindex(image, shape, at);
}

/// Reads every tap of every window.
Value pool_directly(ScalarOp combine, const Value& image, const ir::Window& window,
                    const Value& fill) {
  const Axes tap_axes = axis_range(image.rank(), image.rank() + window.taps.size());
  const Value taps = combine == ScalarOp::Max && may_repeat_edges(image, window)
                         ? unfold_repeating_edges(image, window)
                         : unfold(image, window, fill);
  return drop_axes(reduce(combine, taps, tap_axes), tap_axes);
}

/// Whether windows are large, and overlap enough that they have much work in common.
bool is_worth_separating(const Value& image, const ir::Window& window) {
  const int64_t taps = count_of(window.taps).hint();
  const int64_t elements = count_of(image.shape()).hint();
  double reads_of_an_element = static_cast<double>(taps);
  for (const int64_t stride : window.strides) reads_of_an_element /= static_cast<double>(stride);
  return reads_of_an_element > (elements < kLargeImage ? kSmallWindow : kTinyWindow);
}

/// For a window along the last axis alone. A long one costs about the logarithm of its taps.
Value pool_last_axis(ScalarOp combine, const Value& x, const ir::Window& line, const Value& fill) {
  const int64_t taps = line.taps[0].specialize();
  const int64_t stride = line.strides[0];
  int64_t spacing = line.dilations[0];
  const Dim& size = line.sizes[0];
  const Dim reach = (size - 1) * stride + (taps - 1) * spacing + 1;
  // Where the padding dwarfs the image, blocks of it would cost more than they save.
  if (taps <= kLongestDirectLine * stride || !at_most(reach, kLongestDirectLine * x.size(-1))) {
    return pool_directly(combine, x, line, fill);
  }

  // The window is written in base kBlock. Each digit takes that many blocks of its own length.
  const auto padding = [&](const Dim& count) {
    return broadcast_to(fill, with(x.shape(), -1, size_or_zero(count)));
  };
  const Dim after = reach - line.pads[0] - x.size(-1);
  Value blocks = ir::concat({padding(line.pads[0]), x, padding(after)}, -1);
  Value total;
  int64_t covered = 0;
  const auto add = [&](const Value& sum, const Value& term) {
    return sum ? binary(combine, sum, term) : term;
  };
  for (int64_t rest = taps;; rest /= kBlock, spacing *= kBlock) {
    const bool is_last = rest < 2 * kBlock;
    for (int64_t i = 0; i < (is_last ? rest : rest % kBlock); ++i, covered += spacing) {
      total = add(total, slice(blocks, -1, covered, size, stride));
    }
    if (is_last) return total;
    const Dim count = blocks.size(-1) - (kBlock - 1) * spacing;
    Value longer;
    for (int64_t i = 0; i < kBlock; ++i)
      longer = add(longer, slice(blocks, -1, i * spacing, count));
    blocks = longer;
  }
}

}  // namespace

AutoPad auto_pad_of(const Context& node) {
  if (node.text("auto_pad", "").empty()) return AutoPad::Explicit;
  return static_cast<AutoPad>(
      node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
}

std::vector<int64_t> per_axis(const Context& node, std::string_view name, size_t count,
                              int64_t fallback, std::optional<int64_t> least) {
  std::vector<int64_t> values = node.integers(name);
  if (values.empty()) values.assign(count, fallback);
  const int64_t lowest = least.value_or(fallback);
  require(values.size() == count &&
              std::ranges::all_of(values, [&](int64_t value) { return value >= lowest; }),
          "attribute \"{}\" must have {} entries of at least {}", name, count, lowest);
  require(std::ranges::all_of(values, [](int64_t value) { return value <= INT32_MAX; }),
          "the entries of attribute \"{}\" must fit in 32 bits", name);
  return values;
}

PaddedWindow window_attributes(const Context& node, const Shape& taps, int64_t least_pad) {
  const size_t rank = taps.size();
  const Shape pads = auto_pad_of(node) == AutoPad::Explicit
                         ? ir::shape_of(per_axis(node, "pads", 2 * rank, 0, least_pad))
                         : Shape(2 * rank, 0);
  return {{taps, per_axis(node, "strides", rank, 1), per_axis(node, "dilations", rank, 1),
           head(pads, rank)},
          tail(pads, rank)};
}

PaddedWindow window_over(const Context& node, const Shape& sizes, const Shape& taps) {
  require(!taps.empty() && sizes.size() == taps.size(),
          "the window has {} axes and the image has {} after its batch and channels", taps.size(),
          sizes.size());
  PaddedWindow window = window_attributes(node, taps);
  const AutoPad mode = auto_pad_of(node);
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    const int64_t stride = window.strides[axis];
    Dim& before = window.pads[axis];
    Dim& after = window.pads_after[axis];
    if (mode == AutoPad::SameUpper || mode == AutoPad::SameLower) {
      window.sizes.push_back(ceil_div(sizes[axis], stride));
      const Dim reach = (window.sizes[axis] - 1) * stride + window.extent(axis);
      const Dim total = max(reach - sizes[axis], 0);
      before = mode == AutoPad::SameUpper ? floor_div(total, 2) : ceil_div(total, 2);
      after = total - before;
      continue;
    }
    const bool rounds_up = mode == AutoPad::Explicit && node.flag("ceil_mode");
    const Dim overhang = after + (rounds_up ? stride - 1 : 0);
    const Dim padded = before + sizes[axis] + overhang;
    require(window.extent(axis) <= padded,
            "the image {} is smaller than the window {}, even with its padding", hint_str(sizes),
            hint_str(taps));
    Dim count = window_count(padded, taps[axis], stride, window.dilations[axis]);
    if (rounds_up && overhang >= window.extent(axis)) {  // No window starts after the image.
      count = min(count, ceil_div(before + sizes[axis], stride));
    }
    window.sizes.push_back(count);
  }
  return window;
}

Shape taps_of(const Context& node, const Value& weights) {
  Shape taps = tail(weights.shape(), 2);
  const Shape declared = ir::shape_of(node.integers("kernel_shape"));
  require(declared.empty() || declared == taps, "\"kernel_shape\" is {}, but the weights are {}",
          hint_str(declared), hint_str(weights.shape()));
  return taps;
}

Value convolve(const Context& node, const Value& image, const Value& weights) {
  return conv(image, weights, window_over(node, tail(image.shape(), 2), taps_of(node, weights)),
              positive(node, "group", 1));
}

Shape pool_taps(const Context& node, const Value& image) {
  require(node.has("kernel_shape"), "attribute \"kernel_shape\" is missing");
  return ir::shape_of(per_axis(node, "kernel_shape", tail(image.shape(), 2).size(), 1));
}

PaddedWindow pool_window(const Context& node, const Value& image) {
  return window_over(node, tail(image.shape(), 2), pool_taps(node, image));
}

Value pool(ScalarOp combine, const Value& image, const ir::Window& window, const Value& fill) {
  if (!is_worth_separating(image, window)) return pool_directly(combine, image, window, fill);
  Value y = image;
  for (size_t axis = window.taps.size(); axis-- > 0;) {
    const auto place = static_cast<int64_t>(image.rank() - window.taps.size() + axis);
    const ir::Window line = {{window.taps[axis]},
                             {window.strides[axis]},
                             {window.dilations[axis]},
                             {window.pads[axis]},
                             {window.sizes[axis]}};
    y = move_axis(pool_last_axis(combine, move_axis(y, place, -1), line, fill), -1, place);
  }
  return y;
}

Value average_windows(const Context& node, const Value& image) {
  const Value x = widened(image);
  const PaddedWindow window = pool_window(node, x);
  const Shape& taps = window.taps;

  // The taps that count are those in the image, or with "count_include_pad" in its padding too.
  const bool with_padding = node.flag("count_include_pad");
  const Shape at = axes_of(window.sizes);
  Dim count = 1;
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    const int64_t dilation = window.dilations[axis];
    const Dim start = at[axis] * window.strides[axis] - window.pads[axis];
    const Dim end = x.shape()[axis + 2] + (with_padding ? window.pads_after[axis] : 0);
    const bool starts_inside = with_padding || window.pads[axis].is(0);
    const bool ends_inside =
        !node.flag("ceil_mode") && (with_padding || window.pads_after[axis].is(0));
    const Dim first = starts_inside ? 0 : max(ceil_div(-start, dilation), 0);
    const Dim last = ends_inside ? taps[axis] : min(ceil_div(end - start, dilation), taps[axis]);
    count = count * (last - first);
  }
  const Value total = pool(ScalarOp::Add, x, window, zero(x.dtype()));
  return total / (count.is_indexed() ? cast(iota(window.sizes, max(count, 1)), x.dtype())
                                     : number(count, x.dtype()));
}

}  // namespace hotloop::onnx
