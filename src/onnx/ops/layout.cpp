// Operators that give a tensor's elements another shape or order.
#include <algorithm>

#include "onnx/ops/common.hpp"
#include "onnx/ops/families.hpp"

namespace hotloop::onnx {
namespace {

Results reshape_to(const Context& node) {
  const Value x = node.input(0);
  Shape shape = node.dims_of(node.input(1));
  std::optional<size_t> inferred;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Dim& size = shape[axis];
    // A count that comes to 0 asks for the input's size, and so is right if it is that size.
    const bool may_be_zero = has_count(size) && (node.flag("allowzero") ||
                                                 (axis < x.rank() && size.same(x.shape()[axis])));
    if (at_most(may_be_zero ? 0 : 1, size)) continue;
    if (size == 0) {
      size = node.flag("allowzero") ? Dim(0) : x.size(static_cast<int64_t>(axis));
    } else {
      require(size == -1 && !inferred, "the only negative size of a shape may be a single -1");
      inferred = axis;
      size = 1;
    }
  }
  if (inferred) shape[*inferred] = divided(count_of(x.shape()), count_of(shape));
  return reshape(x, shape);
}

Results flatten_at(const Context& node) {
  const Value x = node.input(0);
  const bool at_end = node.integer("axis", 1) == static_cast<int64_t>(x.rank());
  const size_t axis = at_end ? x.rank() : axis_of(node, x.rank(), 1);
  return reshape(x, {count_of(head(x.shape(), axis)), count_of(tail(x.shape(), axis))});
}

Results squeeze_axes(const Context& node) {
  const Value x = node.input(0);
  Axes axes = listed_axes(node, 1, x.rank());
  if (axes.empty()) {
    axes = axis_range(0, x.rank());
    std::erase_if(axes, [&](int64_t axis) { return x.size(axis) != 1; });
  }
  return drop_axes(x, axes);
}

Results unsqueeze_axes(const Context& node) {
  Value x = node.input(0);
  Axes axes = listed_axes(node, 1, x.rank() + attribute_or_input(node, "axes", 1).size());
  std::ranges::sort(axes);
  for (const int64_t axis : axes) x = unsqueeze(x, axis);
  return x;
}

Results permute(const Context& node) {
  const Value x = node.input(0);
  Axes reversed = axis_range(0, x.rank());
  std::ranges::reverse(reversed);
  return transpose(x, node.integers("perm", reversed));
}

Results expand(const Context& node) {
  const Value x = node.input(0);
  return broadcast_to(x, broadcast_shapes(x.shape(), checked_sizes(node.dims_of(node.input(1)))));
}

Results tile(const Context& node) {
  const Value x = node.input(0);
  const Shape repeats = checked_sizes(node.dims_of(node.input(1)));
  require(repeats.size() == x.rank(), "expected {} repeats, got {}", x.rank(), repeats.size());
  Shape shape = x.shape();
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    const bool is_few = repeats[axis].is_constant() && repeats[axis].constant() <= INT16_MAX;
    require(is_few || at_most(repeats[axis], floor_div(INT64_MAX, max(shape[axis], 1))),
            "{} repeats are too many", repeats[axis].hint());
    shape[axis] = shape[axis] * repeats[axis];
  }
  Shape at = axes_of(shape);
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    if (!repeats[axis].is(1)) at[axis] = mod(at[axis], x.shape()[axis]);
  }
  return reindex(x, shape, at);
}

/// Whether the position in a block varies fastest along the depth, and not the channel.
bool channel_is_outermost(const Context& node) { return node.choice("mode", {"DCR", "CRD"}) == 1; }

Results depth_to_space(const Context& node) {
  const Value x = input_of_rank(node, 0, 4);
  const Dim block = positive(node, "blocksize");
  const Dim channels = divided(x.size(1), block * block);
  const Shape shape = {x.size(0), channels, x.size(2) * block, x.size(3) * block};
  const Shape at = axes_of(shape);
  const Dim cell = mod(at[2], block) * block + mod(at[3], block);
  const Dim depth =
      channel_is_outermost(node) ? at[1] * block * block + cell : cell * channels + at[1];
  return reindex(x, shape, {at[0], depth, floor_div(at[2], block), floor_div(at[3], block)});
}

Results space_to_depth(const Context& node) {
  const Value x = input_of_rank(node, 0, 4);
  const Dim block = positive(node, "blocksize");
  const Dim rows = divided(x.size(2), block);
  const Dim columns = divided(x.size(3), block);
  const Value blocks = reshape(x, {x.size(0), x.size(1), rows, block, columns, block});
  const Axes order = channel_is_outermost(node) ? Axes{0, 1, 3, 5, 2, 4} : Axes{0, 3, 5, 1, 2, 4};
  return reshape(transpose(blocks, order), {x.size(0), x.size(1) * block * block, rows, columns});
}

constexpr Operator kOperators[] = {
    {"DepthToSpace", 1, depth_to_space, "blocksize mode"},
    {"Expand", 8, expand},
    {"Flatten", 1, flatten_at, "axis"},
    {"Reshape", 5, reshape_to, "allowzero"},
    {"SpaceToDepth", 1, space_to_depth, "blocksize mode"},
    {"Squeeze", 1, squeeze_axes, "axes"},
    {"Tile", 6, tile},
    {"Transpose", 1, permute, "perm"},
    {"Unsqueeze", 1, unsqueeze_axes, "axes"},
};

}  // namespace

Family layout_operators() { return kOperators; }

}  // namespace hotloop::onnx
