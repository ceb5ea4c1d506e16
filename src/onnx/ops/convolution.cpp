// Convolutions and their transposes.

#include "onnx/ops/activation.hpp"
#include "onnx/ops/families.hpp"
#include "onnx/ops/window.hpp"

namespace hotloop::onnx {
namespace {

Value with_bias(const Context& node, const Value& y) {
  return plus_optional(y, along(node.optional_input(2), 1, y.rank()));
}

Results convolution(const Context& node) {
  const Value x = node.input(0);
  const Value y =
      plus_optional(with_bias(node, convolve(node, x, node.input(1))), node.optional_input(3));
  return cast(fused_activation(node, y, node.reals("activation_params")), x.dtype());
}

/// The image, the weights and the result all have their channels last.
Results nhwc_convolution(const Context& node) {
  const Value x = node.input(0);
  const Value y = convolve(node, move_axis(x, -1, 1), move_axis(node.input(1), -1, 1));
  return cast(move_axis(with_bias(node, y), 1, -1), x.dtype());
}

/// The window of the convolution that the node transposes, except that its sizes are the node's
/// output sizes.
PaddedWindow transposed_window(const Context& node, const Value& x, const Shape& taps) {
  PaddedWindow window = window_attributes(node, taps);
  const AutoPad mode = auto_pad_of(node);
  const bool same = mode == AutoPad::SameUpper || mode == AutoPad::SameLower;
  const auto extra = per_axis(node, "output_padding", window.rank(), 0);
  Shape wanted = ir::shape_of(node.integers("output_shape"));
  if (wanted.size() == x.rank()) wanted = tail(wanted, 2);
  require(wanted.empty() || wanted.size() == window.rank(), "\"output_shape\" must have {} entries",
          window.rank());
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    const Dim& size = x.shape()[axis + 2];
    const Dim whole = (size - 1) * window.strides[axis] + window.extent(axis) + extra[axis];
    if (wanted.empty() && !same) {
      window.sizes.push_back(whole - window.pads[axis] - window.pads_after[axis]);
      continue;
    }
    window.sizes.push_back(wanted.empty() ? size * window.strides[axis] : wanted[axis]);
    const Dim total = size_or_zero(whole - window.sizes[axis]);
    window.pads[axis] = mode == AutoPad::SameUpper ? floor_div(total, 2) : ceil_div(total, 2);
  }
  window.sizes = checked_sizes(window.sizes);
  return window;
}

/// The weights of the plain convolution `plain`, whose filters are [group, phase..., filter].
Value phase_weights(const Value& weights, const PaddedWindow& window, const ir::Window& plain,
                    const Shape& filters) {
  const Dim channels = divided(weights.size(0), filters.front());
  const Shape shape = join({count_of(filters), channels}, plain.taps);
  const Shape at = axes_of(shape);
  const Shape filter = unflatten_index(at[0], filters);
  Shape source = {filter.front() * channels + at[1], filter.back()};
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    const Dim flipped = plain.taps[axis] - 1 - at[axis + 2];
    const Dim offset = flipped * plain.dilations[axis] * window.strides[axis] + filter[axis + 1];
    const int64_t dilation = window.dilations[axis];  // Between two taps is out of range.
    source.push_back(floor_div(offset, dilation) + mod(offset, dilation) * window.taps[axis]);
  }
  return reindex_or_fill(weights, shape, source, zero(weights.dtype()));
}

/// The outputs whose position leaves one remainder by the stride, a phase, all see the same taps.
/// So one plain convolution computes every phase as filters of its own, and these are interleaved.
Results conv_transpose(const Context& node) {
  const Value x = node.input(0);
  const Value weights = input_of_rank(node, 1, x.rank());
  const int64_t groups = positive(node, "group", 1);
  const PaddedWindow window = transposed_window(node, x, taps_of(node, weights));

  ir::Window plain;
  Shape offsets;  // Of the first output, in the interleaved result.
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    const int64_t stride = window.strides[axis];
    plain.taps.push_back(stride == 1 ? window.taps[axis] : ceil_div(window.extent(axis), stride));
    plain.strides.push_back(1);
    plain.dilations.push_back(stride == 1 ? window.dilations[axis] : 1);
    const Dim reach = (plain.taps[axis] - 1) * plain.dilations[axis];
    const Dim skipped = min(floor_div(window.pads[axis], stride), reach);
    plain.pads.push_back(reach - skipped);
    offsets.push_back(window.pads[axis] - skipped * stride);
    plain.sizes.push_back(ceil_div(offsets[axis] + window.sizes[axis], stride));
  }
  const Shape filters = join(join({groups}, ir::shape_of(window.strides)), {weights.size(1)});
  const Value phases = conv(x, phase_weights(weights, window, plain, filters), plain, groups);

  const Shape shape = join({x.size(0), weights.size(1) * groups}, window.sizes);
  const Shape at = axes_of(shape);
  Shape filter = {floor_div(at[1], weights.size(1))};
  Shape pixel;
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    filter.push_back(mod(at[axis + 2] + offsets[axis], window.strides[axis]));
    pixel.push_back(floor_div(at[axis + 2] + offsets[axis], window.strides[axis]));
  }
  filter.push_back(mod(at[1], weights.size(1)));
  const Value y = reindex(phases, shape, join({at[0], flatten_index(filter, filters)}, pixel));
  return cast(with_bias(node, y), x.dtype());
}

/// Each pixel sums, over the taps, the block that has this tap on it, if there is one.
Results col_to_im(const Context& node) {
  const Value x = input_of_rank(node, 0, 3);
  const Shape sizes = checked_sizes(node.dims_of(node.input(1)));
  const Shape taps = ir::shape_of(node.integers_of(node.input(2)));
  const PaddedWindow window = window_over(node, sizes, taps);
  const Shape leading = {x.size(0), divided(x.size(1), count_of(taps))};
  const Value blocks = reshape(x, join(join(leading, taps), window.sizes));

  const Shape shape = join(join(leading, taps), sizes);
  Shape at = axes_of(shape);
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    Dim& position = at[2 + window.rank() + axis];
    const Dim start = position + window.pads[axis] - at[2 + axis] * window.dilations[axis];
    const Dim beyond = window.sizes[axis] + window.extent(axis);
    position = floor_div(start, window.strides[axis]) + mod(start, window.strides[axis]) * beyond;
  }
  const Axes tap_axes = axis_range(2, 2 + window.rank());
  const ScalarOp combine = x.dtype() == DType::Bool ? ScalarOp::Max : ScalarOp::Add;
  return drop_axes(reduce(combine, reindex_or_fill(blocks, shape, at, zero(x.dtype())), tap_axes),
                   tap_axes);
}

Results causal_conv_with_state(const Context& node) {
  const Value x = input_of_rank(node, 0, 3);
  const Value weights = input_of_rank(node, 1, 3);
  const int64_t dilation = positive(node, "dilation", 1);
  const Dim history = (weights.size(2) - 1) * dilation;
  const Shape state = with(x.shape(), 2, history);
  const Value past = node.has_input(3) ? node.input(3) : full(state, x.dtype(), 0);
  require(past.shape() == state, "expected a state of shape {}", hint_str(state));
  const Value samples = ir::concat({past, x}, 2);
  const ir::Window window = {{weights.size(2)}, {1}, {dilation}, {0}, {x.size(2)}};
  Value y = with_bias(node, conv(samples, weights, window, x.size(1).specialize()));
  if (node.choice("activation", {"none", "silu", "swish"}) != 0) y = y * sigmoid(y);
  return {cast(y, x.dtype()), slice(samples, 2, x.size(2), history)};
}

constexpr Operator kOperators[] = {
    {"CausalConvWithState", 27, causal_conv_with_state, "activation dilation"},
    {"Col2Im", 18, col_to_im, "dilations pads strides"},
    {"Conv", 1, convolution, "auto_pad dilations group kernel_shape pads strides"},
    {"ConvTranspose", 1, conv_transpose,
     "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
    {"FusedConv", 1, convolution,
     "activation activation_params auto_pad dilations group kernel_shape pads strides",
     kMicrosoftDomain},
    {"NhwcConv", 1, nhwc_convolution, "auto_pad dilations group kernel_shape pads strides",
     kMicrosoftDomain},
};

}  // namespace

Family convolution_operators() { return kOperators; }

}  // namespace hotloop::onnx
