// Ensembles of decision trees, whichever operator spelled them.
#pragma once

#include <cstdint>
#include <vector>

#include "onnx/ops/common.hpp"

namespace hotloop::onnx {

struct TreeNode {
  /// The branches are in the order of TreeEnsemble's numbers.
  enum class Mode : uint8_t { AtMost, Below, AtLeast, Above, Equal, Unequal, Member, Leaf };

  Mode mode = Mode::Leaf;
  bool missing_is_true = false;  ///< Where NaN goes.
  int64_t feature = 0;
  double threshold = 0;
  std::vector<double> members;  ///< In place of the threshold, for Member.
  size_t if_true = 0;
  size_t if_false = 0;
};

/// What a leaf gives to one column of the result.
struct Vote {
  size_t leaf;
  int64_t target;
  double weight;
};

/// Children, roots and leaves are positions in `nodes`. A node may have several parents.
struct Forest {
  std::vector<TreeNode> nodes;
  std::vector<size_t> roots;
  std::vector<Vote> votes;
  int64_t targets = 0;
};

/// The votes of the leaves that each row of `x` reaches, combined by Add, Min or Max, as
/// [rows, targets]. `x` is float32 or float64, and so is the result. A target with no vote gets 0.
Value forest_scores(const Context& node, Forest forest, const Value& x, ScalarOp combine);

}  // namespace hotloop::onnx
