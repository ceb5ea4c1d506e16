#include "onnx/ops/scores.hpp"

#include <numbers>

#include "onnx/ops/tables.hpp"

namespace hotloop::onnx {
namespace {

/// The normal distribution's quantile, by Winitzki's approximation of the inverse of erf. ONNX's
/// reference and ONNX Runtime use the same one.
Value probit(const Value& probability) {
  constexpr double kShape = 0.147;
  const Value x = 2 * probability - 1;
  const Value logarithm = log((1 - x) * (1 + x));
  const Value middle = 2 / (std::numbers::pi * kShape) + logarithm / 2;
  const Value magnitude = sqrt(2 * maximum(sqrt(square(middle) - logarithm / kShape) - middle, 0));
  return where(less(x, 0), -magnitude, magnitude);
}

/// A softmax that leaves out the scores that are zero.
Value softmax_of_nonzero(const Value& scores) {
  const Value shifted = exp(scores - reduce(ScalarOp::Max, scores, {1}));
  const Value weights = select(less_equal(abs(scores), 1e-7), 0, shifted);
  return weights / sum(weights, {1});
}

}  // namespace

Value feature_rows(const Context& node) {
  const Value x = node.input(0);
  return x.rank() == 1 ? unsqueeze(x, 0) : input_of_rank(node, 0, 2);
}

PostTransform post_transform_of(const Context& node) {
  return static_cast<PostTransform>(
      node.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"}));
}

Value transformed(const Value& scores, PostTransform transform) {
  if (transform == PostTransform::Probit) return probit(scores);
  if (scores.size(1) == 1) return scores;
  switch (transform) {
    case PostTransform::Softmax: return softmax(scores, 1);
    case PostTransform::Logistic: return sigmoid(scores);
    case PostTransform::SoftmaxZero: return softmax_of_nonzero(scores);
    default: return scores;
  }
}

Value both_classes(const Value& score, double total) {
  return where(equal(arange(2), 0), total - score, score);
}

Value labels_of(const Value& classes, const std::vector<int64_t>& labels) {
  return gather(table_of(labels), 0, cast(squeeze(classes, 1), DType::Int64));
}

}  // namespace hotloop::onnx
