#include <algorithm>
#include <numeric>

#include "base/dtype.hpp"
#include "ir/composites.hpp"
#include "ir/match.hpp"
#include "passes/passes.hpp"

namespace hotloop::passes {

using namespace ir;

namespace {

/// Up to this many channels, a pixel is too short a run for a tile's row.
constexpr int64_t kFewChannels = 8;

/// A group whose sums are at most this long is too small for a tile, and its sums are written out.
constexpr int64_t kShortSum = 64;

/// Tensor maps can step over this many pixels.
constexpr int64_t kSmallPatch = 8;

/// A sum of this many products of bytes stays below 2^24, and so is exact in float32.
constexpr int64_t kMostExactTaps = 512;

struct Convolution {
  Value image;
  Value weights;
  Window window;
  int64_t groups;

  size_t spatial() const { return window.taps.size(); }
  int64_t filters() const { return weights.size(0).constant(); }
  int64_t group_channels() const { return weights.size(1).constant(); }
  Value zero() const { return scalar(image.dtype(), 0); }

  Shape shape() const {
    Shape shape = {image.size(0), filters()};
    shape.insert(shape.end(), window.sizes.begin(), window.sizes.end());
    return shape;
  }
};

template <class Change>
Window with_each_list(Window window, const Change& change) {
  change(window.taps, 1);
  change(window.strides, 1);
  change(window.dilations, 1);
  change(window.pads, 0);
  change(window.sizes, 1);
  return window;
}

/// For a convolution whose filters each read one channel, the image with a channel for each filter.
Value channel_for_each_filter(const Convolution& conv) {
  Shape spread = conv.image.shape();
  spread[1] = conv.filters();
  Shape coordinates = axes_of(spread);
  coordinates[1] = floor_div(coordinates[1], conv.filters() / conv.groups);
  return reindex(conv.image, spread, coordinates);
}

/// A sum over each filter's taps and channels, which fuses with its neighbours.
Value as_stencil(const Convolution& conv) {
  const size_t spatial = conv.spatial();
  const Window& window = conv.window;
  Shape shape = conv.shape();
  shape.insert(shape.end(), conv.weights.shape().begin() + 1, conv.weights.shape().end());
  const Shape axes = axes_of(shape);
  const Dim group = floor_div(axes[1], conv.filters() / conv.groups);
  Shape at = {axes[0], group * conv.group_channels() + axes[spatial + 2]};
  for (size_t axis = 0; axis < spatial; ++axis) {
    at.push_back(axes[2 + axis] * window.strides[axis] +
                 axes[spatial + 3 + axis] * window.dilations[axis] - window.pads[axis]);
  }
  const Value patches = reindex_or_fill(conv.image, shape, at, conv.zero());
  Shape taps = conv.weights.shape();
  taps.insert(taps.begin() + 1, spatial, 1);
  const Value products = summable(patches) * summable(reshape(conv.weights, taps));
  return reshape(sum(products, axis_range(spatial + 2, shape.size())), conv.shape());
}

/// A matrix of patches for each group, times that group's filters.
Value as_matmul(const Convolution& conv) {
  const size_t spatial = conv.spatial();
  const Dim pixels = conv.image.size(0) * count_of(conv.window.sizes);
  const Dim taps = count_of(conv.window.taps);
  const int64_t filters = conv.filters() / conv.groups;
  Axes order = axis_range(1, 2 * spatial + 3);
  order.front() = 0;
  order.back() = 1;
  Value patches = transpose(unfold(conv.image, conv.window, conv.zero()), order);
  patches = reshape(patches, {pixels, taps, conv.groups, conv.group_channels()});
  patches = reshape(transpose(patches, {2, 0, 1, 3}),
                    {conv.groups, pixels, taps * conv.group_channels()});
  Value weights = reshape(conv.weights, {conv.groups, filters, conv.group_channels(), taps});
  weights = reshape(transpose(weights, {0, 3, 2, 1}),
                    {conv.groups, taps * conv.group_channels(), filters});
  const Value result = reshape(matmul(patches, weights), {conv.groups, conv.image.size(0),
                                                          count_of(conv.window.sizes), filters});
  return reshape(transpose(result, {1, 0, 3, 2}), conv.shape());
}

Convolution with_leading_axis(const Convolution& conv) {
  const auto prepend = [](auto& list, int64_t value) { list.insert(list.begin(), value); };
  return {unsqueeze(conv.image, 2), unsqueeze(conv.weights, 2),
          with_each_list(conv.window, prepend), conv.groups};
}

/// The first spatial axis's positions join the batch, and its taps join the channels. Within a
/// group they are the slower of the two, so that runs of channels stay whole.
Convolution without_leading_axis(const Convolution& conv) {
  const Window& window = conv.window;
  const Dim& taps = window.taps[0];
  const auto merged = [](Shape shape, const Dim& first, const Dim& second) {
    shape.erase(shape.begin());
    shape[0] = first;
    shape[1] = second;
    return shape;
  };
  const Shape shape =
      merged(conv.image.shape(), conv.image.size(0) * window.sizes[0], conv.image.size(1) * taps);
  const Shape axes = axes_of(shape);
  const int64_t channels = conv.group_channels();
  const Dim group = floor_div(axes[1], taps * channels);
  const Dim tap = mod(floor_div(axes[1], channels), taps);
  Shape coordinates = {floor_div(axes[0], window.sizes[0]),
                       group * channels + mod(axes[1], channels),
                       mod(axes[0], window.sizes[0]) * window.strides[0] +
                           tap * window.dilations[0] - window.pads[0]};
  coordinates.insert(coordinates.end(), axes.begin() + 2, axes.end());
  return {reindex_or_fill(conv.image, shape, coordinates, conv.zero()),
          reshape(swap_axes(conv.weights, 1, 2),
                  merged(conv.weights.shape(), conv.filters(), conv.group_channels() * taps)),
          with_each_list(window, [](auto& list, int64_t) { list.erase(list.begin()); }),
          conv.groups};
}

/// Whether each result along a spatial axis reads just the pixels at its own position.
bool is_pointwise(const Convolution& conv, size_t axis) {
  const Window& window = conv.window;
  return window.taps[axis].is(1) && window.strides[axis] == 1 && window.pads[axis].is(0) &&
         window.sizes[axis].same(conv.image.shape()[2 + axis]);
}

/// For one that is pointwise along both, as a video's convolution over time is.
Convolution with_last_axes_joined(const Convolution& conv) {
  const auto joined = [](Shape shape) {
    shape.end()[-2] = shape.end()[-2] * shape.back();
    shape.pop_back();
    return shape;
  };
  Window window = with_each_list(conv.window, [](auto& list, int64_t) { list.pop_back(); });
  window.sizes = joined(conv.window.sizes);
  return {reshape(conv.image, joined(conv.image.shape())), squeeze(conv.weights, -1), window,
          conv.groups};
}

/// Whether its windows are large and do not overlap, as a vision transformer's first are. An image
/// must be copied to put its channels last, and may as well be copied into a matrix.
bool cuts_into_patches(const Convolution& conv) {
  const Window& window = conv.window;
  return conv.groups == 1 && conv.group_channels() <= kFewChannels &&
         std::ranges::equal(window.taps, window.strides, [](const Dim& taps, int64_t stride) {
           return taps.is(stride) && stride > kSmallPatch;
         });
}

/// Adds channels of zeros, so that each group starts at a multiple of `alignment`.
Convolution with_aligned_groups(const Convolution& conv, int64_t alignment) {
  const int64_t pitch = round_up(conv.group_channels(), alignment).constant();
  if (pitch == conv.group_channels()) return conv;
  Shape grouped = resized(conv.image.shape(), 1, conv.group_channels());
  grouped.insert(grouped.begin() + 1, conv.groups);
  return {reshape(extended(reshape(conv.image, grouped), 2, pitch),
                  resized(conv.image.shape(), 1, conv.groups * pitch)),
          extended(conv.weights, 1, pitch), conv.window, conv.groups};
}

/// In a padded channels-last image, the taps along the width are one run of memory. Calling that
/// run the channels gives rows of a useful length at no cost.
Convolution with_folded_taps(const Convolution& conv, int64_t alignment) {
  Window window = conv.window;
  // Only the pixels that a window starts at need be aligned, so under a stride several share a run.
  const int64_t pitch_for_one = round_up(conv.group_channels(), alignment).constant();
  const int64_t most_together = std::gcd(alignment, window.strides[1]);
  const int64_t pitch = round_up(conv.group_channels(), alignment / most_together).constant();
  const int64_t together = pitch < pitch_for_one ? most_together : 1;
  const Dim run = pitch * together;
  const Dim channels = pitch * window.taps[1];
  const Dim width = max((window.sizes[1] - 1) * window.strides[1] + window.taps[1], 0);
  const Shape padded_shape = {conv.image.size(0), run, conv.image.size(2),
                              ceil_div(width, together)};
  Shape at = axes_of(padded_shape);
  const Value padded =
      reindex_or_fill(conv.image, padded_shape,
                      {at[0], mod(at[1], pitch), at[2],
                       at[3] * together + floor_div(at[1], pitch) - window.pads[1]},
                      conv.zero());

  const Shape image_shape = {conv.image.size(0), channels, conv.image.size(2), window.sizes[1]};
  at = axes_of(image_shape);
  const Value image = reindex(padded, image_shape,
                              {at[0], mod(at[1], run), at[2],
                               at[3] * (window.strides[1] / together) + floor_div(at[1], run)});

  const Shape weight_shape = {conv.filters(), channels, window.taps[0], 1};
  at = axes_of(weight_shape);
  const Value weights = reindex_or_fill(conv.weights, weight_shape,
                                        {at[0], mod(at[1], pitch), at[2], floor_div(at[1], pitch)},
                                        scalar(conv.weights.dtype(), 0));
  window.taps[1] = window.strides[1] = 1;
  window.pads[1] = 0;
  return {image, weights, window, 1};
}

Value legalize(Convolution conv, const Target& target) {
  const DType result = ir::conv(conv.image, conv.weights, conv.window, conv.groups).dtype();
  if (count_of(conv.weights.shape()).is(0) || count_of(conv.image.shape()) == 0) {
    return full(conv.shape(), result, 0);
  }
  const std::optional<DType> dtype = operand_dtype(conv.image, conv.weights, target);
  const bool has_bytes = is_byte(conv.image.dtype());
  if (conv.group_channels() == 1 && conv.groups > 1) {
    if (has_bytes && target.depthwise_conv && count_of(conv.window.taps) <= kMostExactTaps) {
      conv.image = cast(conv.image, DType::Float32);
      conv.weights = cast(conv.weights, DType::Float32);
      return cast(legalize(conv, target), result);
    }
    if (!dtype || has_bytes || !target.depthwise_conv) return as_stencil(conv);
    conv = {channel_for_each_filter(conv), conv.weights, conv.window, conv.filters()};
  }
  if (conv.groups > 1 && !target.depthwise_conv &&
      conv.group_channels() * count_of(conv.window.taps) <= kShortSum) {
    return as_stencil(conv);
  }
  const bool crops = std::ranges::any_of(conv.window.pads, [](const Dim& pad) { return pad < 0; });
  if (!dtype || (conv.groups > 1 && has_bytes && !target.grouped_bytes) || crops ||
      (target.folds_taps && cuts_into_patches(conv))) {
    return as_matmul(conv);
  }
  if (conv.spatial() < 2) return squeeze(legalize(with_leading_axis(conv), target), 2);
  if (conv.spatial() > 2 && is_pointwise(conv, conv.spatial() - 1) &&
      is_pointwise(conv, conv.spatial() - 2)) {
    return reshape(legalize(with_last_axes_joined(conv), target), conv.shape());
  }
  if (conv.spatial() > 2) {
    Shape shape = conv.shape();
    std::swap(shape[1], shape[2]);
    return swap_axes(reshape(legalize(without_leading_axis(conv), target), shape), 1, 2);
  }
  if (is_half(conv.image.dtype())) {
    conv.image = cast(conv.image, *dtype);
    conv.weights = cast(conv.weights, *dtype);
  }
  const auto bytes = static_cast<int64_t>(size_of(target.stored_operand(*dtype)));
  const int64_t alignment = std::max<int64_t>(target.operand_alignment / bytes, 1);
  if (conv.groups > 1) {
    conv = with_aligned_groups(conv, alignment);
  } else if (target.folds_taps && conv.group_channels() <= kFewChannels &&
             !conv.window.taps[1].is(1) && conv.window.dilations[1] == 1) {
    conv = with_folded_taps(conv, alignment);
  }
  return ir::conv(conv.image, conv.weights, conv.window, conv.groups);
}

}  // namespace

Graph legalize_convolutions(const Graph& graph, const Target& target) {
  return {graph.inputs, rewrite(graph.outputs, [&](const Value& x) -> Value {
            const auto* conv = x.as<Conv>();
            if (conv == nullptr) return {};
            const Shape& taps = x.operand(1).shape();
            const Window window{Shape(taps.begin() + 2, taps.end()), conv->strides, conv->dilations,
                                conv->pads, Shape(x.shape().begin() + 2, x.shape().end())};
            return legalize({x.operand(0), x.operand(1), window, conv->groups}, target);
          })};
}

}  // namespace hotloop::passes
