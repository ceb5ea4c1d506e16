// Operators that read an image at positions that come from data.
#include "onnx/ops/families.hpp"
#include "onnx/ops/interpolation.hpp"
#include "onnx/ops/window.hpp"

namespace hotloop::onnx {
namespace {

/// Mirrors about the centres of the edge elements if `on_centers`, and else about their borders.
Taps with_reflection(Taps taps, const Dim& size, bool on_centers) {
  const Dim mirror = on_centers ? 2 * size - 2 : 2 * size - 1;
  for (Tap& tap : taps) {
    const Value folded = floor_mod(tap.index, ir::scalar(on_centers ? mirror : 2 * size));
    tap.index = minimum(folded, ir::scalar(mirror) - folded);
  }
  return with_edges(std::move(taps), size);
}

/// The taps around `normalized`, which runs from -1 to 1 over an axis.
Taps grid_taps(const Context& node, const Value& normalized, const Dim& size) {
  const bool aligned = node.flag("align_corners");
  Value source = aligned ? (normalized + 1) * 0.5 * number(size - 1, normalized.dtype())
                         : ((normalized + 1) * number(size, normalized.dtype()) - 1) * 0.5;
  const size_t padding = node.choice("padding_mode", {"zeros", "border", "reflection"});
  // An infinite position has no fraction. Any that is past all taps finds the border as well.
  if (padding == 1) source = clamp(source, -2, number(size + 1, source.dtype()));
  const size_t mode = node.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const Taps taps = mode < 2    ? linear_taps(Position::of(source))
                    : mode == 2 ? Taps{{cast(rounded(source), DType::Int64)}}
                                : cubic_taps(Position::of(source), -0.75);
  switch (padding) {
    case 0: return with_zeros(taps, size);
    case 1: return with_edges(taps, size);
    default: return with_reflection(taps, size, aligned);
  }
}

Results grid_sample(const Context& node) {
  const Value x = node.input(0);
  const Value grid = cast(input_of_rank(node, 1, x.rank()), interpolated_type(x.dtype()));
  const Shape sizes = tail(x.shape(), 2);
  require(grid.size(0) == x.size(0) && grid.size(-1) == std::ssize(sizes),
          "a grid of shape {} does not suit an image of shape {}", hint_str(grid.shape()),
          hint_str(x.shape()));
  std::vector<AxisTaps> taps;
  for (size_t axis = 2; axis < x.rank(); ++axis) {
    const Value normalized = take(grid, -1, static_cast<int64_t>(x.rank() - 1 - axis));
    taps.push_back({axis, grid_taps(node, unsqueeze(normalized, 1), x.shape()[axis])});
  }
  const Shape shape = join(head(x.shape(), 2), tail(head(grid.shape(), x.rank() - 1), 1));
  return from_real(interpolate(x, shape, coordinates_of(axes_of(shape)), taps), x.dtype());
}

Results affine_grid(const Context& node) {
  const Value theta = widened(input_of_rank(node, 0, 3));
  const Shape sizes = tail(checked_sizes(node.dims_of(node.input(1))), 2);
  const int64_t rank = std::ssize(sizes);
  require(theta.size(1) == rank && theta.size(2) == rank + 1, "expected matrices of {} by {}", rank,
          rank + 1);
  const Shape column = join(join({theta.size(0)}, Shape(rank, 1)), {rank});
  Value grid = reshape(take(theta, 2, rank), column);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Dim& size = sizes[axis];
    const Value steps = 2 * cast(arange(size, rank - axis), theta.dtype());
    const Value normalized = node.flag("align_corners")
                                 ? steps / number(max(size - 1, 1), theta.dtype()) - 1
                                 : (steps + 1) / number(size, theta.dtype()) - 1;
    grid = grid + normalized * reshape(take(theta, 2, rank - 1 - axis), column);
  }
  return cast(grid, node.input(0).dtype());
}

/// Samples the image at every tap of every position, and multiplies that matrix by the weights.
Results deform_conv(const Context& node) {
  const Value x = node.input(0);
  const Value weights = input_of_rank(node, 1, x.rank());
  const PaddedWindow window = window_over(node, tail(x.shape(), 2), taps_of(node, weights));
  const Dim groups = positive(node, "group", 1);
  const Dim offset_groups = positive(node, "offset_group", 1);
  const Dim members = divided(x.size(1), offset_groups);
  const Dim taps = count_of(window.taps);

  const Shape shape = join({x.size(0), offset_groups, members, taps}, window.sizes);
  const Shape shared = with(shape, 2, 1);
  const Shape at = axes_of(shape);
  const Value offsets = reshape(
      widened(node.input(2)),
      join({x.size(0), offset_groups, 1, taps, static_cast<int64_t>(window.rank())}, window.sizes));
  const Shape tap = unflatten_index(at[3], window.taps);
  std::vector<AxisTaps> around;
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    const Dim regular = at[4 + axis] * window.strides[axis] + tap[axis] * window.dilations[axis] -
                        window.pads[axis];
    Position position = Position::of(take(offsets, 4, static_cast<int64_t>(axis)));
    position.whole = position.whole + iota(shared, regular);
    around.push_back({axis + 2, with_zeros(linear_taps(position), x.shape()[axis + 2])});
  }
  Value samples = interpolate(
      x, shape, coordinates_of(join({at[0], at[1] * members + at[2]}, tail(at, 4))), around);
  if (node.has_input(4)) samples = samples * reshape(widened(node.input(4)), shared);

  const Dim depth = weights.size(1) * taps;
  const Value product =
      matmul(reshape(widened(weights), {groups, divided(weights.size(0), groups), depth}),
             reshape(samples, {x.size(0), groups, depth, count_of(window.sizes)}));
  const Value y = reshape(product, join({x.size(0), weights.size(0)}, window.sizes));
  return cast(plus_optional(y, per_channel(node, 3, y)), x.dtype());
}

constexpr Operator kOperators[] = {
    {"AffineGrid", 20, affine_grid, "align_corners"},
    {"DeformConv", 19, deform_conv, "dilations group kernel_shape offset_group pads strides"},
    {"GridSample", 16, grid_sample, "align_corners mode padding_mode"},
    {"GridSample", 1, grid_sample, "align_corners mode padding_mode", kMicrosoftDomain},
};

}  // namespace

Family sampling_operators() { return kOperators; }

}  // namespace hotloop::onnx
