// T5's bias on attention scores, which is learned for buckets of the distance from query to key.
#include <algorithm>
#include <cmath>

#include "base/limits.hpp"
#include "onnx/ops/families.hpp"
#include "onnx/ops/tables.hpp"

namespace hotloop::onnx {
namespace {

/// The bucket of each distance up to `farthest`. Half the buckets hold one distance each, and the
/// others grow geometrically. The arithmetic is float32, as in training, since it decides the
/// edges.
std::vector<int64_t> buckets_by_distance(int64_t buckets, int64_t farthest) {
  const int64_t exact = buckets / 2;
  require(exact > 0 && exact < farthest && farthest <= limits::kMostHostElements,
          "\"max_distance\" is {}, which does not suit {} buckets", farthest, buckets);
  const auto log_ratio = [&](int64_t distance) {
    return std::log(static_cast<float>(distance) / static_cast<float>(exact));
  };
  const auto bucket_of = [&](int64_t distance) {
    if (distance < exact) return distance;
    const float beyond =
        log_ratio(distance) / log_ratio(farthest) * static_cast<float>(buckets - exact);
    return std::min(exact + static_cast<int64_t>(beyond), buckets - 1);
  };
  std::vector<int64_t> table;
  for (int64_t distance = 0; distance <= farthest; ++distance) table.push_back(bucket_of(distance));
  return table;
}

/// The table's shape is [buckets, heads], but its elements lie head by head.
Results relative_position_bias(const Context& node) {
  const Value table = input_of_rank(node, 0, 2);
  const Shape lengths = checked_sizes({node.dim_of(node.input(1)), node.dim_of(node.input(2))});
  const bool is_bidirectional = node.flag("is_bidirectional");
  const int64_t each_way = table.size(0).specialize() / (is_bidirectional ? 2 : 1);
  const int64_t farthest = positive(node, "max_distance");

  const Value lag = arange(lengths[0], 1) - arange(lengths[1]);
  const Value distance = is_bidirectional ? abs(lag) : maximum(lag, 0);
  Value buckets = gather(table_of(buckets_by_distance(each_way, farthest)), 0,
                         minimum(distance, static_cast<double>(farthest)));
  if (is_bidirectional)
    buckets = where(less(lag, 0), buckets + static_cast<double>(each_way), buckets);
  return unsqueeze(gather(reshape(table, {table.size(1), table.size(0)}), 1, buckets), 0);
}

constexpr Operator kOperators[] = {
    {"RelativePositionBias", 1, relative_position_bias, "is_bidirectional max_distance",
     kMicrosoftDomain},
};

}  // namespace

Family position_bias_operators() { return kOperators; }

}  // namespace hotloop::onnx
