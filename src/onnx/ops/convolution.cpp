// Convolutions and their transposes.
#include <cstdlib>
#include <numeric>

#include "onnx/ops/activation.hpp"
#include "onnx/ops/families.hpp"
#include "onnx/ops/window.hpp"

namespace hotloop::onnx {
namespace {

Value with_bias(const Context& node, const Value& y) {
  return plus_optional(y, per_channel(node, 2, y));
}

Results convolution(const Context& node) {
  const Value x = node.input(0);
  Value y = with_bias(node, convolve(node, x, node.input(1)));
  y = plus_optional(y, optional_of_shape(node, 3, y.shape()));
  const std::vector<double> given = node.reals("activation_params");
  const auto parameter = [&](size_t index) {
    return index < given.size() ? std::optional(given[index]) : std::nullopt;
  };
  return cast(fused_activation(node, y, parameter(0), parameter(1)), x.dtype());
}

/// The image, the weights and the result all have their channels last.
Results nhwc_convolution(const Context& node) {
  const Value x = node.input(0);
  const Value y = convolve(node, move_axis(x, -1, 1), move_axis(node.input(1), -1, 1));
  return cast(move_axis(with_bias(node, y), 1, -1), x.dtype());
}

/// The window of the convolution that the node transposes, except that its sizes are the node's
/// output sizes. tf2onnx writes negative pads, against the specification, to make those larger.
PaddedWindow transposed_window(const Context& node, const Value& x, const Shape& taps) {
  PaddedWindow window = window_attributes(node, taps, INT32_MIN);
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

/// The x for which `x * number % modulus` is 1. The two have no common factor.
int64_t modular_inverse(int64_t number, int64_t modulus) {
  number %= modulus;
  if (number <= 1) return number;
  return modulus - (modular_inverse(modulus, number) * modulus - 1) / number;
}

/// Along one axis of a transposed convolution, the outputs whose position leaves one remainder by
/// the stride all see the same taps: some first tap, their phase, and every `count`th after it.
struct Phases {
  int64_t common;  ///< Of the stride and the dilation. No tap meets a position between multiples.
  int64_t count;
  Dim position;  ///< Of an output, before the pads are cropped.
  Dim phase;     ///< Of that output.

  Phases(const PaddedWindow& window, size_t axis, const Dim& output)
      : common(std::gcd(window.strides[axis], window.dilations[axis])),
        count(window.strides[axis] / common),
        position(output + window.pads[axis]),
        phase(mod(mod(floor_div(position, common), count) *
                      modular_inverse(window.dilations[axis] / common, count),
                  count)) {}
};

/// Phases with equally many taps are the filters of one plain convolution, whose results are then
/// interleaved. If the stride does not divide the taps, an axis has two such runs of phases. Giving
/// the shorter ones a tap of zero instead would turn an infinity in the image into NaN.
class TransposedConvolution {
 public:
  explicit TransposedConvolution(const Context& node)
      : x_(node.input(0)),
        weights_(input_of_rank(node, 1, x_.rank())),
        groups_(positive(node, "group", 1)),
        window_(transposed_window(node, x_, taps_of(node, weights_))),
        shape_(join({x_.size(0), weights_.size(1) * groups_}, window_.sizes)),
        at_(axes_of(shape_)) {
    require(x_.size(1) == weights_.size(0),
            "an image of shape {} does not suit weights of shape {}", hint_str(x_.shape()),
            hint_str(weights_.shape()));
    for (size_t axis = 0; axis < window_.rank(); ++axis) {
      phases_.emplace_back(window_, axis, at_[axis + 2]);
    }
  }

  /// Halves give float32.
  Value build() const { return count_of(shape_).is(0) ? zeros() : outputs({}); }

 private:
  struct Run {
    int64_t first;
    int64_t count;
    int64_t taps;
  };
  using Runs = std::vector<Run>;

  Value zeros() const { return full(shape_, widened(x_).dtype(), 0); }

  /// A tensor that is right wherever the phases of the first axes lie in `runs`.
  Value outputs(const Runs& runs) const {
    if (runs.size() == window_.rank()) return interleaved(runs);
    const Phases& phases = phases_[runs.size()];
    const auto in_run = [&](const Run& run) {
      Runs longer = runs;
      longer.push_back(run);
      return run.taps == 0 ? zeros() : outputs(longer);
    };
    const auto [taps, spare] = std::div(window_.taps[runs.size()].specialize(), phases.count);
    Value y = in_run({spare, phases.count - spare, taps});
    if (spare > 0) {
      y = where(less(iota(shape_, phases.phase), ir::scalar(Dim(spare))),
                in_run({0, spare, taps + 1}), y);
    }
    if (phases.common == 1) return y;
    return select(equal(iota(shape_, mod(phases.position, phases.common)), 0), y, 0);
  }

  /// The weights of the plain convolution, whose filters are [group, phase..., filter].
  Value plain_weights(const Runs& runs, const Shape& filters, const Shape& taps) const {
    const Dim channels = divided(weights_.size(0), groups_);
    const Shape shape = join({count_of(filters), channels}, taps);
    const Shape at = axes_of(shape);
    const Shape filter = unflatten_index(at[0], filters);
    Shape source = {filter.front() * channels + at[1], filter.back()};
    for (size_t axis = 0; axis < runs.size(); ++axis) {
      const Dim flipped = taps[axis] - 1 - at[axis + 2];
      source.push_back(runs[axis].first + filter[axis + 1] + flipped * phases_[axis].count);
    }
    return reindex(weights_, shape, source);
  }

  Value interleaved(const Runs& runs) const {
    ir::Window plain;
    Shape filters = {groups_};
    Shape filter = {floor_div(at_[1], weights_.size(1))};
    Shape pixel;
    for (size_t axis = 0; axis < runs.size(); ++axis) {
      const auto [first, count, taps] = runs[axis];
      const Phases& phases = phases_[axis];
      const int64_t stride = window_.strides[axis];
      const int64_t dilation = window_.dilations[axis];

      // The pixel of the image that the first tap of `phase` takes to `position`.
      const auto source = [&](const Dim& position, const Dim& phase) {
        return floor_div(position, stride) - floor_div(phase * dilation, stride);
      };
      const int64_t reach = (taps - 1) * (dilation / phases.common);
      const Dim lowest = min(source(window_.pads[axis], first + count - 1), reach);
      const Dim highest = source(window_.pads[axis] + window_.sizes[axis] - 1, first);
      plain.taps.emplace_back(taps);
      plain.strides.push_back(1);
      plain.dilations.push_back(taps == 1 ? 1 : dilation / phases.common);
      plain.pads.push_back(reach - lowest);
      plain.sizes.push_back(highest - lowest + 1);

      const Dim phase = min(max(phases.phase, first), first + count - 1);
      filters.emplace_back(count);
      filter.push_back(phase - first);
      pixel.push_back(source(phases.position, phase) - lowest);
    }
    filters.push_back(weights_.size(1));
    filter.push_back(mod(at_[1], weights_.size(1)));
    const Value sums = conv(x_, plain_weights(runs, filters, plain.taps), plain, groups_);
    return reindex(sums, shape_, join({at_[0], flatten_index(filter, filters)}, pixel));
  }

  Value x_;
  Value weights_;
  int64_t groups_;
  PaddedWindow window_;
  Shape shape_;
  Shape at_;
  std::vector<Phases> phases_;
};

Results conv_transpose(const Context& node) {
  return cast(with_bias(node, TransposedConvolution(node).build()), node.input(0).dtype());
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
    {.name = "FusedConv",
     .since = 1,
     .build = convolution,
     .attributes =
         "activation activation_params auto_pad dilations group kernel_shape pads strides",
     .domain = kMicrosoftDomain,
     .unsupported_variant = unsupported_activation},
    {"NhwcConv", 1, nhwc_convolution, "auto_pad dilations group kernel_shape pads strides",
     kMicrosoftDomain},
};

}  // namespace

Family convolution_operators() { return kOperators; }

}  // namespace hotloop::onnx
