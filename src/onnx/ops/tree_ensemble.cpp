// The operators on trees: their attributes become a Forest.
#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "onnx/ops/families.hpp"
#include "onnx/ops/forest.hpp"
#include "onnx/ops/scores.hpp"
#include "onnx/ops/tables.hpp"

namespace hotloop::onnx {
namespace {

using Mode = TreeNode::Mode;
using Integers = std::vector<int64_t>;

/// In the order of TreeEnsemble's numbers.
enum class Aggregate : uint8_t { Average, Sum, Min, Max };

template <class List>
List of_length(List list, size_t length, std::string_view name) {
  require(list.size() == length, "\"{}\" has {} entries, but should have {}", name, list.size(),
          length);
  return list;
}

Integers integers_of_length(const Context& node, const std::string& name, size_t length) {
  return of_length(node.integers(name), length, name);
}

/// A list of floats, which may instead be a tensor, to hold doubles.
std::vector<double> precise_reals(const Context& node, const std::string& name) {
  const std::string tensor = name + "_as_tensor";
  return node.has(tensor) ? reals_in_tensor(node, tensor) : node.reals(name);
}

Integers missing_tracks(const Context& node, size_t count) {
  Integers tracks = node.integers("nodes_missing_value_tracks_true");
  tracks.resize(count);
  return tracks;
}

size_t position_among(int64_t position, size_t count, std::string_view what) {
  require(position >= 0 && static_cast<size_t>(position) < count, "there is no {} {}", what,
          position);
  return static_cast<size_t>(position);
}

Mode mode_named(std::string_view name) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"});
  if (name == "LEAF") return Mode::Leaf;
  const auto* found = std::ranges::find(kNames, name);
  require(found != kNames.end(), "\"{}\" is not a mode of a tree's node", name);
  return static_cast<Mode>(found - kNames.begin());
}

/// Finds the position of a node in the attributes' lists, from its tree's id and its own.
class NodeIndex {
 public:
  NodeIndex(const Integers& trees, const Integers& ids) {
    for (size_t i = 0; i < trees.size(); ++i) entries_.push_back({{trees[i], ids[i]}, i});
    if (!std::ranges::is_sorted(entries_)) std::ranges::sort(entries_);
    const auto twice = std::ranges::adjacent_find(entries_, {}, &Entry::first);
    if (twice != entries_.end()) {
      fail<ModelError>("tree {} has node {} twice", twice->first.first, twice->first.second);
    }
  }

  size_t find(int64_t tree, int64_t id) const {
    const Key key = {tree, id};
    const auto found = std::ranges::lower_bound(entries_, key, {}, &Entry::first);
    require(found != entries_.end() && found->first == key, "tree {} has no node {}", tree, id);
    return found->second;
  }

 private:
  using Key = std::pair<int64_t, int64_t>;
  using Entry = std::pair<Key, size_t>;
  std::vector<Entry> entries_;
};

/// The forest of a classifier or a regressor, the names of whose votes start with `prefix`. The
/// first node that is listed for a tree is its root.
Forest listed_forest(const Context& node, const std::string& prefix, int64_t targets) {
  const Integers trees = node.integers("nodes_treeids");
  const size_t count = trees.size();
  const NodeIndex index(trees, integers_of_length(node, "nodes_nodeids", count));
  const Integers features = integers_of_length(node, "nodes_featureids", count);
  const Integers if_true = integers_of_length(node, "nodes_truenodeids", count);
  const Integers if_false = integers_of_length(node, "nodes_falsenodeids", count);
  const Integers tracks = missing_tracks(node, count);
  const auto modes = of_length(node.texts("nodes_modes"), count, "nodes_modes");
  const auto thresholds = of_length(precise_reals(node, "nodes_values"), count, "nodes_values");

  Forest forest{.nodes = std::vector<TreeNode>(count), .targets = targets};
  std::set<int64_t> rooted;
  for (size_t i = 0; i < count; ++i) {
    if (rooted.insert(trees[i]).second) forest.roots.push_back(i);
    const Mode mode = mode_named(modes[i]);
    if (mode == Mode::Leaf) continue;
    forest.nodes[i] = {.mode = mode,
                       .missing_is_true = tracks[i] != 0,
                       .feature = features[i],
                       .threshold = thresholds[i],
                       .if_true = index.find(trees[i], if_true[i]),
                       .if_false = index.find(trees[i], if_false[i])};
  }

  const std::vector<double> weights = precise_reals(node, prefix + "_weights");
  const Integers voting_trees = integers_of_length(node, prefix + "_treeids", weights.size());
  const Integers voters = integers_of_length(node, prefix + "_nodeids", weights.size());
  const Integers voted = integers_of_length(node, prefix + "_ids", weights.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    position_among(voted[i], targets, prefix);
    const size_t leaf = index.find(voting_trees[i], voters[i]);
    if (forest.nodes[leaf].mode == Mode::Leaf) forest.votes.push_back({leaf, voted[i], weights[i]});
  }
  return forest;
}

/// TreeEnsemble's forest, whose branches and leaves are numbered apart.
Forest numbered_forest(const Context& node) {
  const std::vector<double> thresholds = reals_in_tensor(node, "nodes_splits");
  const std::vector<double> weights = reals_in_tensor(node, "leaf_weights");
  const size_t branches = thresholds.size();
  const auto modes = of_length(reals_in_tensor(node, "nodes_modes"), branches, "nodes_modes");
  const Integers features = integers_of_length(node, "nodes_featureids", branches);
  const Integers tracks = missing_tracks(node, branches);
  const auto children = [&](const std::string& side) {
    const Integers ids = integers_of_length(node, "nodes_" + side + "nodeids", branches);
    const Integers are_leaves = integers_of_length(node, "nodes_" + side + "leafs", branches);
    std::vector<size_t> positions(branches);
    for (size_t i = 0; i < branches; ++i) {
      positions[i] = are_leaves[i] != 0 ? branches + position_among(ids[i], weights.size(), "leaf")
                                        : position_among(ids[i], branches, "branch");
    }
    return positions;
  };
  const std::vector<size_t> if_true = children("true");
  const std::vector<size_t> if_false = children("false");

  // The sets lie one after another, and a NaN ends each.
  const std::vector<double> members = reals_in_tensor(node, "membership_values");
  auto next_member = members.begin();
  Forest forest{.targets = positive(node, "n_targets")};
  for (size_t i = 0; i < branches; ++i) {
    require(modes[i] >= 0 && modes[i] <= static_cast<int>(Mode::Member),
            "{} is not a mode of a tree's node", modes[i]);
    TreeNode& branch =
        forest.nodes.emplace_back(TreeNode{static_cast<Mode>(static_cast<int>(modes[i])),
                                           tracks[i] != 0,
                                           features[i],
                                           thresholds[i],
                                           {},
                                           if_true[i],
                                           if_false[i]});
    if (branch.mode != Mode::Member) continue;
    require(next_member != members.end(), "\"membership_values\" has too few sets");
    while (next_member != members.end() && !std::isnan(*next_member++)) {
      branch.members.push_back(next_member[-1]);
    }
  }
  forest.nodes.resize(branches + weights.size());
  const Integers voted = integers_of_length(node, "leaf_targetids", weights.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    position_among(voted[i], forest.targets, "target");
    forest.votes.push_back({branches + i, voted[i], weights[i]});
  }
  for (const int64_t root : node.integers("tree_roots")) {
    forest.roots.push_back(position_among(root, branches, "branch"));
  }
  return forest;
}

/// The scores with "base_values" added. All but doubles are compared and summed in float32.
Value scores_of(const Context& node, Forest forest, Aggregate aggregate) {
  const Value rows = feature_rows(node);
  const Value x = rows.dtype() == DType::Float64 ? rows : cast(rows, DType::Float32);
  std::vector<double> base = precise_reals(node, "base_values");
  require(std::ssize(base) <= forest.targets, "there are more \"base_values\" than targets");
  const auto trees = static_cast<double>(forest.roots.size());
  const ScalarOp combine = aggregate == Aggregate::Min   ? ScalarOp::Min
                           : aggregate == Aggregate::Max ? ScalarOp::Max
                                                         : ScalarOp::Add;
  Value scores = forest_scores(node, std::move(forest), x, combine);
  if (aggregate == Aggregate::Average) scores = scores / trees;
  if (base.empty()) return scores;
  base.resize(scores.size(1).constant());
  return scores + table_of(base, x.dtype());
}

Results tree_ensemble(const Context& node) {
  const auto aggregate = position_among(node.integer("aggregate_function", 1), 4, "aggregate");
  const auto transform = position_among(node.integer("post_transform", 0), 5, "post_transform");
  const Value scores = scores_of(node, numbered_forest(node), static_cast<Aggregate>(aggregate));
  return cast(transformed(scores, static_cast<PostTransform>(transform)), node.input(0).dtype());
}

Results tree_ensemble_regressor(const Context& node) {
  constexpr std::array kNamed = {Aggregate::Sum, Aggregate::Average, Aggregate::Min,
                                 Aggregate::Max};
  const size_t named = node.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"});
  const Value scores =
      scores_of(node, listed_forest(node, "target", positive(node, "n_targets")), kNamed.at(named));
  return cast(transformed(scores, post_transform_of(node)), DType::Float32);
}

// For two classes, converters write the votes of the second alone, under the id 0. They are
// probabilities if none is negative, and otherwise margins.
Results tree_ensemble_classifier(const Context& node) {
  const Integers labels = node.integers("classlabels_int64s");
  require(!labels.empty(), "it has no class labels");
  Forest forest = listed_forest(node, "class", std::ssize(labels));
  const PostTransform transform = post_transform_of(node);
  const int64_t voted = forest.votes.empty() ? 0 : forest.votes[0].target;
  const auto is_voted = [&](const Vote& vote) { return vote.target == voted; };
  if (labels.size() != 2 || !std::ranges::all_of(forest.votes, is_voted)) {
    const Value scores = scores_of(node, std::move(forest), Aggregate::Sum);
    return {labels_of(arg_extreme(ScalarOp::Max, scores, 1), labels),
            cast(transformed(scores, transform), DType::Float32)};
  }

  const bool are_margins =
      std::ranges::any_of(forest.votes, [](const Vote& vote) { return vote.weight < 0; });
  if (voted == 0 && precise_reals(node, "base_values").size() < 2) forest.targets = 1;
  Value scores = scores_of(node, std::move(forest), Aggregate::Sum);
  const Value is_second = less(are_margins ? 0 : 0.5, slice(scores, 1, voted, 1));
  const bool is_logistic = transform == PostTransform::Logistic;
  const bool is_lone = scores.size(1).is(1);
  if (is_lone) scores = both_classes(scores, are_margins || is_logistic ? 0 : 1);
  if (!is_lone || is_logistic || transform == PostTransform::Probit) {
    scores = transformed(scores, transform);
  }
  return {labels_of(is_second, labels), cast(scores, DType::Float32)};
}

// The hit rates are only hints.
constexpr Operator kOperators[] = {
    {"TreeEnsemble", 5, tree_ensemble,
     "aggregate_function leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs "
     "nodes_falsenodeids nodes_featureids nodes_hitrates nodes_missing_value_tracks_true "
     "nodes_modes nodes_splits nodes_trueleafs nodes_truenodeids post_transform tree_roots",
     kMlDomain},
    {"TreeEnsembleClassifier", 1, tree_ensemble_classifier,
     "base_values base_values_as_tensor class_ids class_nodeids class_treeids class_weights "
     "class_weights_as_tensor classlabels_int64s nodes_falsenodeids nodes_featureids "
     "nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes "
     "nodes_nodeids nodes_treeids nodes_truenodeids nodes_values nodes_values_as_tensor "
     "post_transform",
     kMlDomain},
    {"TreeEnsembleRegressor", 1, tree_ensemble_regressor,
     "aggregate_function base_values base_values_as_tensor n_targets nodes_falsenodeids "
     "nodes_featureids nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true "
     "nodes_modes nodes_nodeids nodes_treeids nodes_truenodeids nodes_values "
     "nodes_values_as_tensor post_transform target_ids target_nodeids target_treeids "
     "target_weights target_weights_as_tensor",
     kMlDomain},
};

}  // namespace

Family tree_ensemble_operators() { return kOperators; }

}  // namespace hotloop::onnx
