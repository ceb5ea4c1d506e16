// A forest in the one form that a kernel can walk with no branch. Each step is
//
//   position = child[position] + (key of column[position] > cut[position] ? 1 : 0)
//
// where a column is a feature as an order key (see tables.hpp), with NaN at the lowest or the
// highest key. A leaf is its own child, and no key is above its cut, so all walks take equally many
// steps. The trees lie level by level, which keeps the much-read upper levels together.
#pragma once

#include <cstdint>
#include <vector>

#include "onnx/ops/forest.hpp"

namespace hotloop::onnx {

struct TreeTable {
  // For each position. Those of the roots come first, in the forest's order.
  std::vector<int64_t> child;
  std::vector<int64_t> column;
  std::vector<int64_t> cut;
  std::vector<size_t> leaf;  ///< The forest's node, or kBranch.

  // For each column.
  std::vector<int64_t> feature;
  std::vector<int64_t> missing_key;

  int64_t depth = 0;  ///< The steps of the longest walk.

  static constexpr size_t kBranch = SIZE_MAX;
};

/// For features of `dtype`, which is float32 or float64. Raises a ModelError on a cycle.
TreeTable make_tree_table(const Forest& forest, DType dtype);

}  // namespace hotloop::onnx
