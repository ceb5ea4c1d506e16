// NonMaxSuppression, for all images and classes at once. One program decides the boxes and lists
// them, and the next takes as many rows of that list as there are.
#include "onnx/ops/counted_loop.hpp"
#include "onnx/ops/data_dependent.hpp"
#include "onnx/ops/families.hpp"

namespace hotloop::onnx {
namespace {

/// As top, left, bottom and right.
Value corners_of(const Context& node, const Value& boxes) {
  const Value first = widened(slice(boxes, 2, 0, 2));
  const Value second = widened(slice(boxes, 2, 2, 2));
  if (node.flag("center_point_box")) return ir::concat({first - second / 2, first + second / 2}, 2);
  return ir::concat({minimum(first, second), maximum(first, second)}, 2);
}

/// The number of kept boxes, and a list with room for all that starts with their images, classes
/// and numbers.
Values listed(const Value& kept) {
  const Shape& shape = kept.shape();
  const Dim groups = shape[0] * shape[1];
  const Value exists = less_equal(0, kept);
  const Value counts = reshape(sum(cast(exists, DType::Int64), {2}), {groups});
  const Value ends = prefix(ScalarOp::Add, counts, 0);
  const Value places = reshape(ends - counts, with(shape, 2, 1)) + arange(shape[2]);
  const Shape axes = axes_of(shape);
  const Value rows = stack({iota(shape, axes[0]), iota(shape, axes[1]), kept}, 3);
  const Value room = ir::full({count_of(shape), 3}, DType::Int64, 0);
  return {take(ends, 0, groups - 1), scatter_distinct(room, select(exists, places, -1), rows)};
}

Results non_max_suppression(const Context& node) {
  const Value boxes = input_of_rank(node, 0, 3);
  const Value scores = input_of_rank(node, 1, 3);
  require(boxes.shape() == Shape{scores.size(0), scores.size(2), 4},
          "its boxes must be [images, boxes, 4] and its scores [images, classes, boxes]");
  require(scores.size(2) <= INT32_MAX, "it takes at most {} boxes an image", INT32_MAX);
  const Value nothing = ir::full({0, 3}, DType::Int64, 0);
  if (!node.has_input(2) || count_of(scores.shape()) == 0) return nothing;
  const Dim limit = node.dim_of(node.input(2));
  if (limit <= 0) return nothing;

  const Values settled = settle(node, [&] {
    const Value overlap = node.has_input(3) ? node.input(3) : zero(DType::Float32);
    return listed(suppress(corners_of(node, boxes), scores, overlap, node.optional_input(4),
                           min(limit, scores.size(2))));
  });
  const Value list = broadcast_to(settled[1], {settled[1].size(0), 3});
  return slice(list, 0, 0, size_or_zero(node.dim_of(settled[0])));
}

constexpr Operator kOperators[] = {
    {"NonMaxSuppression", 10, non_max_suppression, "center_point_box", "", kWaits},
};

}  // namespace

Family suppression_operators() { return kOperators; }

}  // namespace hotloop::onnx
