#include "onnx/ops/tree_table.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "onnx/ops/tables.hpp"

namespace hotloop::onnx {
namespace {

using Mode = TreeNode::Mode;

/// One step of a walk: to `above` if the column's key is above the cut, and otherwise to `below`.
struct Test {
  bool is_leaf = true;
  int64_t column = 0;
  int64_t cut = 0;
  size_t below = 0;
  size_t above = 0;
};

/// A condition on a key. Its outcome starts as `first`, and flips just above each of the cuts.
struct Ranges {
  bool first;
  std::vector<int64_t> cuts;

  bool outcome_after(size_t passed) const { return first != (passed % 2 == 1); }
  bool last() const { return outcome_after(cuts.size()); }
};

Ranges ranges_of(const TreeNode& node, DType dtype) {
  if (node.mode == Mode::Member) {
    std::vector<int64_t> keys;
    for (const double member : node.members) keys.push_back(order_key(member, dtype));
    std::ranges::sort(keys);
    keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
    Ranges ranges{false};
    for (const int64_t key : keys) ranges.cuts.insert(ranges.cuts.end(), {key - 1, key});
    return ranges;
  }
  if (std::isnan(node.threshold)) return {node.mode == Mode::Unequal};
  const int64_t key = order_key(node.threshold, dtype);
  switch (node.mode) {
    case Mode::AtMost: return {true, {key}};
    case Mode::Below: return {true, {key - 1}};
    case Mode::AtLeast: return {false, {key - 1}};
    case Mode::Above: return {false, {key}};
    default: return {node.mode == Mode::Unequal, {key - 1, key}};
  }
}

class Tabulator {
 public:
  Tabulator(const Forest& forest, DType dtype)
      : forest_(forest),
        dtype_(dtype),
        highest_(dtype == DType::Float64 ? INT64_MAX : INT32_MAX),
        tests_(forest.nodes.size()) {}

  TreeTable tabulate() && {
    for (size_t index = 0; index < forest_.nodes.size(); ++index) {
      if (forest_.nodes[index].mode != Mode::Leaf) add_tests(index);
    }
    table_.depth = longest_walk();
    lay_out();
    return std::move(table_);
  }

 private:
  int64_t column_of(int64_t feature, int64_t missing_key) {
    const auto [entry, is_new] =
        columns_.try_emplace({feature, missing_key}, std::ssize(table_.feature));
    if (is_new) {
      table_.feature.push_back(feature);
      table_.missing_key.push_back(missing_key);
    }
    return entry->second;
  }

  /// Makes a branch a binary search among its cuts. The first test keeps the branch's index.
  void add_tests(size_t index) {
    const TreeNode& node = forest_.nodes[index];
    const int64_t lowest = -highest_;
    const bool if_missing = node.missing_is_true || node.mode == Mode::Unequal;
    Ranges ranges = ranges_of(node, dtype_);
    if (if_missing != ranges.first && if_missing != ranges.last()) {
      ranges.cuts.insert(ranges.cuts.begin(), lowest);
      ranges.first = if_missing;
    }
    if (ranges.cuts.empty()) ranges.cuts.push_back(highest_);
    const int64_t column = column_of(node.feature, if_missing == ranges.first ? lowest : highest_);
    const Test first = search(node, column, ranges, 0, ranges.cuts.size());
    tests_[index] = first;
  }

  /// The test that starts a search among the cuts in [begin, end), of which there is at least one.
  Test search(const TreeNode& node, int64_t column, const Ranges& ranges, size_t begin,
              size_t end) {
    const auto side = [&](size_t from, size_t to) {
      if (from == to) return ranges.outcome_after(from) ? node.if_true : node.if_false;
      const Test test = search(node, column, ranges, from, to);
      tests_.push_back(test);
      return tests_.size() - 1;
    };
    const size_t middle = begin + (end - begin) / 2;
    return {false, column, ranges.cuts[middle], side(begin, middle), side(middle + 1, end)};
  }

  /// A depth-first search with a stack of its own, as a tree may be as deep as it is large.
  int64_t longest_walk() const {
    constexpr int64_t kUnseen = -1;
    constexpr int64_t kOpen = -2;
    std::vector<int64_t> heights(tests_.size(), kUnseen);
    std::vector<size_t> stack = forest_.roots;
    int64_t longest = 0;
    while (!stack.empty()) {
      const Test& test = tests_[stack.back()];
      int64_t& height = heights[stack.back()];
      if (height == kUnseen && !test.is_leaf) {
        height = kOpen;
        for (const size_t next : {test.below, test.above}) {
          require(heights[next] != kOpen, "a node of one of its trees leads back to itself");
          stack.push_back(next);
        }
        continue;
      }
      height = test.is_leaf ? 0 : 1 + std::max(heights[test.below], heights[test.above]);
      longest = std::max(longest, height);
      stack.pop_back();
    }
    return longest;
  }

  /// Breadth first. A test with several parents has a position under each, and one pair of
  /// children.
  void lay_out() {
    std::vector<size_t> placed = forest_.roots;
    std::vector<int64_t> children(tests_.size(), -1);
    for (size_t position = 0; position < placed.size(); ++position) {
      const size_t index = placed[position];
      const Test& test = tests_[index];
      if (!test.is_leaf && children[index] < 0) {
        children[index] = std::ssize(placed);
        placed.insert(placed.end(), {test.below, test.above});
      }
      table_.child.push_back(test.is_leaf ? static_cast<int64_t>(position) : children[index]);
      table_.column.push_back(test.column);
      table_.cut.push_back(test.is_leaf ? highest_ : test.cut);
      table_.leaf.push_back(test.is_leaf ? index : TreeTable::kBranch);
    }
  }

  const Forest& forest_;
  DType dtype_;
  int64_t highest_;          ///< Of the keys. Its negative is the lowest.
  std::vector<Test> tests_;  ///< One for each of the forest's nodes, and then those of searches.
  std::map<std::pair<int64_t, int64_t>, int64_t> columns_;
  TreeTable table_;
};

}  // namespace

TreeTable make_tree_table(const Forest& forest, DType dtype) {
  return Tabulator(forest, dtype).tabulate();
}

}  // namespace hotloop::onnx
