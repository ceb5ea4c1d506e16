// Walks all rows down all trees as a chain of gathers, which fuses with the sum over the trees into
// one kernel. The values of a walk have the axes [blocks, rows, groups, trees of a block].
#include "onnx/ops/forest.hpp"

#include <algorithm>
#include <bit>

#include "onnx/ops/counted_loop.hpp"
#include "onnx/ops/tables.hpp"
#include "onnx/ops/tree_table.hpp"

namespace hotloop::onnx {
namespace {

/// All rows go through one block of trees before the next, so that its nodes stay in the cache.
constexpr int64_t kTreesABlock = 32;

/// A longer walk is a loop over pieces, each short enough to fuse into one kernel.
constexpr int64_t kMostFusedSteps = 14;

/// Where positions must be stored, the blocks run in turn rather than hold more than this many.
constexpr int64_t kMostStoredPositions = int64_t{1} << 24;

constexpr int64_t kMostTableEntries = int64_t{1} << 28;

constexpr int64_t kNoTarget = -1;
constexpr int64_t kSeveralTargets = -2;

int64_t parts_of(int64_t count, int64_t size) { return (count + size - 1) / size; }

size_t table_size(int64_t rows, int64_t columns) {
  if (rows > kMostTableEntries / columns) {
    fail<UnsupportedError>("its trees need a table of {} by {} entries, and the limit is {} in all",
                           rows, columns, kMostTableEntries);
  }
  return static_cast<size_t>(rows * columns);
}

class Walker {
 public:
  Walker(const TreeTable& table, const Value& x) : depth_(table.depth), rows_(x.size(0)) {
    if (depth_ == 0) return;
    const auto [lowest, highest] = std::ranges::minmax(table.feature);
    require(lowest >= 0 && highest < x.size(1), "its trees read feature {}, but a row has {}",
            lowest < 0 ? lowest : highest, x.size(1).hint());
    const Value features = gather(x, 1, table_of(table.feature));
    const Value keys = order_keys(features);
    keys_ = where(is_nan(features), table_of(table.missing_key, keys.dtype()), keys);

    column_bits_ = static_cast<int>(std::bit_width(table.feature.size() - 1));
    if (keys.dtype() == DType::Int32 && column_bits_ + std::bit_width(table.child.size()) < 32) {
      words_ = packed(table);
    } else {
      fields_ = {table_of(table.child), table_of(table.column), table_of(table.cut, keys.dtype())};
    }
  }

  bool stores_positions() const { return depth_ > kMostFusedSteps; }

  /// The position of the leaf that each row reaches from each of `roots`.
  Value leaves(const Context& node, const Value& roots) const {
    const Value start = broadcast_to(roots, with(roots.shape(), 1, rows_));
    if (depth_ == 0) return start;
    const int64_t pieces = parts_of(depth_, kMostFusedSteps);
    const auto piece = [&](const Dim& /*iteration*/, const Values& states) {
      Value position = states[0];
      for (int64_t i = 0; i < parts_of(depth_, pieces); ++i) position = step(position);
      return LoopValues{{position}};
    };
    return counted_loop(node, pieces, {start}, piece).states[0];
  }

 private:
  struct Fields {
    Value child;
    Value column;
    Value cut;
  };

  /// Child, column and cut in one word, from the highest bits down, so that one load gives all.
  Value packed(const TreeTable& table) const {
    std::vector<int64_t> words(table.child.size());
    for (size_t i = 0; i < words.size(); ++i) {
      const int64_t upper = table.child[i] << column_bits_ | table.column[i];
      words[i] = upper << 32 | static_cast<uint32_t>(table.cut[i]);
    }
    return table_of(words);
  }

  Fields fields_at(const Value& position) const {
    const auto read = [&](const Value& table) { return gather(table, 0, position); };
    if (!words_) return {read(fields_.child), read(fields_.column), read(fields_.cut)};
    const Value word = read(words_);
    return {shift_right(word, 32 + column_bits_), shift_right(word, 32) & ((1 << column_bits_) - 1),
            cast(word, DType::Int32)};
  }

  Value step(const Value& position) const {
    const auto [child, column, cut] = fields_at(position);
    const Value key = read_at(keys_, position.shape(), {axes_of(position.shape())[1], column});
    return child + cast(less(cut, key), DType::Int64);
  }

  int64_t depth_;
  Dim rows_;
  Value keys_;  ///< [rows, columns].
  int column_bits_ = 0;
  Value words_;  ///< Absent if the fields do not fit in a word.
  Fields fields_;
};

int64_t merged_targets(int64_t a, int64_t b) {
  if (a == kNoTarget || b == kNoTarget) return a == kNoTarget ? b : a;
  return a == b ? a : kSeveralTargets;
}

/// For each tree, the one target that all its leaves vote for, if there is one.
std::vector<int64_t> targets_of_trees(const Forest& forest) {
  std::vector<int64_t> targets(forest.nodes.size(), kNoTarget);
  for (const Vote& vote : forest.votes) {
    targets[vote.leaf] = merged_targets(targets[vote.leaf], vote.target);
  }
  // Depth first, with a stack of its own. A branch is seen before its children, and again after.
  std::vector<bool> seen(forest.nodes.size());
  for (std::vector<size_t> stack = forest.roots; !stack.empty();) {
    const size_t index = stack.back();
    const TreeNode& node = forest.nodes[index];
    const bool is_branch = node.mode != TreeNode::Mode::Leaf;
    if (is_branch && !seen[index]) {
      seen[index] = true;
      stack.insert(stack.end(), {node.if_true, node.if_false});
      continue;
    }
    if (is_branch) targets[index] = merged_targets(targets[node.if_true], targets[node.if_false]);
    stack.pop_back();
  }
  std::vector<int64_t> of_trees;
  for (const size_t root : forest.roots) of_trees.push_back(targets[root]);
  return of_trees;
}

/// [blocks, 1, groups, trees of a block]. The tree `padding` fills the places that are left.
Value arranged_roots(const std::vector<int64_t>& group_of_tree, int64_t groups, int64_t padding) {
  std::vector<int64_t> counts(table_size(1, groups));
  for (const int64_t group : group_of_tree) ++counts[group];
  const int64_t most = std::max<int64_t>(std::ranges::max(counts), 1);
  const int64_t blocks = parts_of(most, kTreesABlock);
  const int64_t width = parts_of(most, blocks);
  std::vector<int64_t> roots(table_size(blocks * width, groups), padding);
  std::ranges::fill(counts, 0);
  for (int64_t tree = 0; tree < std::ssize(group_of_tree); ++tree) {
    const int64_t group = group_of_tree[tree];
    const int64_t place = counts[group]++;
    roots[(place / width * groups + group) * width + place % width] = tree;
  }
  return reshape(table_of(roots), {blocks, 1, groups, width});
}

/// [positions, columns]. With one column, that holds a leaf's vote whatever its target.
Value weights_of(const Forest& forest, const TreeTable& table, int64_t columns, ScalarOp combine,
                 DType dtype) {
  const double nothing = ir::identity_of(combine, dtype).to_double();
  const int64_t positions = std::ssize(table.leaf);
  std::vector<double> weights(table_size(positions, columns), nothing);

  std::vector<int64_t> first_position(forest.nodes.size(), -1);
  for (int64_t position = positions; position-- > 0;) {
    if (table.leaf[position] != TreeTable::kBranch) first_position[table.leaf[position]] = position;
  }
  for (const auto& [leaf, target, weight] : forest.votes) {
    if (first_position[leaf] < 0) continue;
    double& total = weights[first_position[leaf] * columns + (columns == 1 ? 0 : target)];
    total = combine == ScalarOp::Add   ? total + weight
            : combine == ScalarOp::Min ? std::min(total, weight)
                                       : std::max(total, weight);
  }
  for (int64_t position = 0; position < positions; ++position) {
    if (table.leaf[position] == TreeTable::kBranch) continue;
    const int64_t first = first_position[table.leaf[position]];
    if (first == position) continue;
    std::copy_n(&weights[first * columns], columns, &weights[position * columns]);
  }
  return reshape(table_of(weights, dtype), {positions, columns});
}

}  // namespace

// Boosting gives each tree one target. The trees are then grouped by target, and a walk ends in one
// weight. Otherwise there is one group, and a leaf has a weight for each target.
Value forest_scores(const Context& node, Forest forest, const Value& x, ScalarOp combine) {
  const int64_t padding = std::ssize(forest.roots);  // A leaf that has no votes.
  forest.roots.push_back(forest.nodes.size());
  forest.nodes.emplace_back();
  const TreeTable table = make_tree_table(forest, x.dtype());
  const Walker walker(table, x);

  std::vector<int64_t> groups = targets_of_trees(forest);
  groups.pop_back();
  const bool is_grouped = std::ranges::count(groups, kSeveralTargets) == 0;
  for (int64_t& group : groups) group = is_grouped ? std::max<int64_t>(group, 0) : 0;
  const Value roots = arranged_roots(groups, is_grouped ? forest.targets : 1, padding);
  const Value weights =
      weights_of(forest, table, is_grouped ? 1 : forest.targets, combine, x.dtype());

  const auto scores_from = [&](const Value& blocks) {
    const Value leaves = walker.leaves(node, blocks);
    const Shape shape = with(leaves.shape(), 2, forest.targets);
    const Value votes = read_at(weights, shape, {leaves, axes_of(shape)[2]});
    return drop_axes(reduce(combine, reduce(combine, votes, {3}), {0}), {0, 3});
  };
  const double nothing = ir::identity_of(combine, x.dtype()).to_double();
  Value scores;
  if ((is_grouped && !walker.stores_positions()) ||
      at_most(x.size(0) * count_of(roots.shape()), kMostStoredPositions)) {
    scores = scores_from(roots);
  } else {
    const auto add_block = [&](const Dim& block, const Values& totals) {
      return LoopValues{{binary(combine, totals[0], scores_from(slice(roots, 0, block, 1)))}};
    };
    const Value start = ir::full({x.size(0), forest.targets}, x.dtype(), nothing);
    scores = counted_loop(node, roots.size(0), {start}, add_block).states[0];
  }
  return combine == ScalarOp::Add ? scores : select(equal(scores, nothing), 0, scores);
}

}  // namespace hotloop::onnx
