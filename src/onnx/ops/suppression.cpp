// NonMaxSuppression, for all images and classes at once. It decides the boxes, lists them, and
// takes as many rows of that list as there are.
#include <cfloat>

#include "onnx/importer.hpp"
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

/// The scores up to their capacity, and one that they must exceed, which the padding does not.
/// Where the node gives none, every true score is first made one that exceeds minus infinity.
std::pair<Value, Value> scores_and_least(Value scores, Value least) {
  if (!has_count(scores.size(2))) return {scores, least};
  const Value never = ir::scalar(DType::Float32, -kInfinity);
  scores = cast(scores, DType::Float32);
  if (!least) scores = select(is_nan(scores), kInfinity, maximum(scores, -FLT_MAX));
  return {filled(scores, 2, never), least ? least : never};
}

Results non_max_suppression(const Context& node) {
  const Value boxes = input_of_rank(node, 0, 3);
  const Value given = input_of_rank(node, 1, 3);
  require(boxes.shape() == Shape{given.size(0), given.size(2), 4},
          "its boxes must be [images, boxes, 4] and its scores [images, classes, boxes]");
  require(given.size(2) <= INT32_MAX, "it takes at most {} boxes an image", INT32_MAX);
  const auto [scores, least] = scores_and_least(given, node.optional_input(4));
  const Value nothing = ir::full({0, 3}, DType::Int64, 0);
  if (!node.has_input(2) || count_of(scores.shape()) == 0) return nothing;
  const Dim limit = node.dim_of(node.input(2));
  if (limit <= 0) return nothing;
  if (has_count(limit)) throw ir::DependsOnCount{};

  const Value corners = at_capacity(corners_of(node, boxes), 1);
  const Value overlap = node.has_input(3) ? node.input(3) : zero(DType::Float32);
  // The list goes class by class, so its first rows need no more than that many of any class.
  const int64_t used = node.importer().rows_used(node.operation().outputs.at(0));
  const Dim most = min(min(limit, used), scores.size(2));
  const Value kept = suppress(corners, scores, overlap, least, most);
  const auto [count, list] =
      settle_list(node, count_of(kept.shape()), [&] { return listed(kept); });
  return slice(broadcast_to(list[0], {list[0].size(0), 3}), 0, 0, count);
}

constexpr Operator kOperators[] = {
    {"NonMaxSuppression", 10, non_max_suppression, "center_point_box", "", kWaits},
};

}  // namespace

Family suppression_operators() { return kOperators; }

}  // namespace hotloop::onnx
