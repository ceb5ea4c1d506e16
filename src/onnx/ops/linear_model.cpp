// Linear models and support vector machines. Their products are sums in float32, not MatMuls:
// features are often unscaled, and tensor cores would round away enough to change a label.
#include <algorithm>

#include "onnx/ops/counted_loop.hpp"
#include "onnx/ops/families.hpp"
#include "onnx/ops/scores.hpp"
#include "onnx/ops/tables.hpp"

namespace hotloop::onnx {
namespace {

using Integers = std::vector<int64_t>;

Value float_rows(const Context& node) { return cast(feature_rows(node), DType::Float32); }

/// A list of `count` floats.
Value vector_of(const Context& node, std::string_view name, int64_t count) {
  const std::vector<double> elements = node.reals(name);
  require(std::ssize(elements) == count, "\"{}\" has {} entries, but should have {}", name,
          elements.size(), count);
  return table_of(elements);
}

/// A list of floats as `count` rows, each as long as those of `x`.
Value rows_like(const Value& x, const Context& node, std::string_view name, int64_t count) {
  const Value elements = table_of(node.reals(name));
  const Dim length = divided(elements.size(0), count);
  require(x.size(1) == length, "it takes rows of {} features, but is given {}", length.hint(),
          x.size(1).hint());
  return reshape(elements, {count, length});
}

/// The dot product of each row of `x` with each of `rows`.
Value dots(const Value& x, const Value& rows) {
  return squeeze(sum(unsqueeze(x, 1) * rows, {2}), 2);
}

Value linear_scores(const Context& node, int64_t targets) {
  const Value x = float_rows(node);
  const Value scores = dots(x, rows_like(x, node, "coefficients", targets));
  return node.reals("intercepts").empty() ? scores
                                          : scores + vector_of(node, "intercepts", targets);
}

Integers class_labels(const Context& node) {
  Integers labels = node.integers("classlabels_ints");
  require(!labels.empty(), "it has no class labels");
  return labels;
}

Results linear_regressor(const Context& node) {
  return transformed(linear_scores(node, positive(node, "targets", 1)), post_transform_of(node));
}

Results linear_classifier(const Context& node) {
  const Integers labels = class_labels(node);
  const PostTransform transform = post_transform_of(node);
  if (labels.size() > 1 && node.reals("intercepts").size() != 1) {
    const Value scores = linear_scores(node, std::ssize(labels));
    return {labels_of(arg_extreme(ScalarOp::Max, scores, 1), labels),
            transformed(scores, transform)};
  }
  const Value score = linear_scores(node, 1);
  if (labels.size() != 2) return {labels_of(less(0, score), {0, 1}), transformed(score, transform)};
  const Value both = transform == PostTransform::Logistic ? sigmoid(both_classes(score, 0))
                                                          : both_classes(score, 1);
  return {labels_of(less(0, score), labels), both};
}

/// The kernel of each row with each of `count` support vectors.
Value kernels(const Context& node, int64_t count) {
  const Value x = float_rows(node);
  const Value vectors = rows_like(x, node, "support_vectors", count);
  std::vector<double> parameters = node.reals("kernel_params");
  parameters.resize(3);
  const double gamma = parameters[0];
  const double offset = parameters[1];
  const double degree = parameters[2];
  switch (node.choice("kernel_type", {"LINEAR", "POLY", "SIGMOID", "RBF"})) {
    case 0: return dots(x, vectors);
    case 1: return power(gamma * dots(x, vectors) + offset, degree);
    case 2: return tanh(gamma * dots(x, vectors) + offset);
    default: return exp(-gamma * squeeze(sum(square(unsqueeze(x, 1) - vectors), {2}), 2));
  }
}

double first_rho(const Context& node) {
  const std::vector<double> rho = node.reals("rho");
  require(!rho.empty(), "the attribute \"rho\" is missing");
  return rho[0];
}

/// ONNX Runtime ignores this operator's "post_transform", and so does this.
Results svm_regressor(const Context& node) {
  const int64_t count = node.integer("n_supports", 0);
  const Value score = first_rho(node) + (count > 0 ? dots(kernels(node, count),
                                                          vector_of(node, "coefficients", count))
                                                   : linear_scores(node, 1));
  return node.flag("one_class") ? 2 * cast(less(0, score), DType::Float32) - 1 : score;
}

/// libsvm's classifiers, one for each pair of classes, numbered (0, 1), (0, 2), ..., (1, 2), ...
struct Pairs {
  explicit Pairs(int64_t class_count) : classes(class_count), numbers(classes * classes) {
    for (int64_t i = 0; i < classes; ++i) {
      for (int64_t j = i + 1; j < classes; ++j) {
        numbers[i * classes + j] = numbers[j * classes + i] = count();
        first.push_back(i);
        second.push_back(j);
      }
    }
  }

  int64_t count() const { return std::ssize(first); }

  /// [rows, i, j]: how far class i beats class j, given how far each pair's first class wins, from
  /// 0 to 1. It is 0 where the two are the same.
  Value duels(const Value& wins) const {
    const Value both = gather(wins, 1, reshape(table_of(numbers), {classes, classes}));
    const Value i = arange(classes, 1);
    const Value j = arange(classes);
    return where(less(i, j), both, select(less(j, i), 1 - both, 0));
  }

  int64_t classes;
  Integers numbers;  ///< [classes, classes].
  Integers first;
  Integers second;
};

/// [rows, pairs]. The vectors lie class by class, with a coefficient against each other class.
Value pair_scores(const Context& node, const Integers& counts, const Pairs& pairs) {
  const int64_t rivals = pairs.classes - 1;
  const std::vector<double> given = node.reals("coefficients");
  int64_t total = 0;
  for (const int64_t count : counts) {
    require(count >= 0 && count <= std::ssize(given), "a class cannot have {} vectors", count);
    total += count;
  }
  require(total > 0 && std::ssize(given) == rivals * total,
          "each vector must have a coefficient for each other class");

  // Each class is padded to the largest, with coefficients of 0.
  const int64_t most = std::ranges::max(counts);
  Integers vectors(pairs.classes * most);
  std::vector<double> coefficients(pairs.classes * rivals * most);
  for (int64_t own = 0, start = 0; own < pairs.classes; start += counts[own++]) {
    for (int64_t k = 0; k < counts[own]; ++k) {
      vectors[own * most + k] = start + k;
      for (int64_t rival = 0; rival < rivals; ++rival) {
        coefficients[(own * rivals + rival) * most + k] = given[rival * total + start + k];
      }
    }
  }
  const Value by_class =
      gather(kernels(node, total), 1, reshape(table_of(vectors), {pairs.classes, 1, most}));
  const Value halves = merge_from(
      sum(by_class * reshape(table_of(coefficients), {pairs.classes, rivals, most}), {3}), 1);
  Integers of_first;
  Integers of_second;
  for (int64_t pair = 0; pair < pairs.count(); ++pair) {
    of_first.push_back(pairs.first[pair] * rivals + pairs.second[pair] - 1);
    of_second.push_back(pairs.second[pair] * rivals + pairs.first[pair]);
  }
  return gather(halves, 1, table_of(of_first)) + gather(halves, 1, table_of(of_second)) +
         vector_of(node, "rho", pairs.count());
}

/// The probabilities p of the classes from those of their duels, by the second method of Wu, Lin
/// and Weng: minimise p' Q p, one class at a time. A row stops where libsvm's would, which is up to
/// 0.005 from the minimum.
Value coupled(const Context& node, const Value& duels) {
  constexpr int64_t kSweeps = 16;  // libsvm allows 100, but rows settle within about 6.
  const Dim& classes = duels.size(1);
  const double share = 1 / static_cast<double>(classes.constant());
  const Value losses = swap_axes(duels, 1, 2);
  const Value q =
      where(equal(arange(classes, 1), arange(classes)), sum(square(losses), {2}), -duels * losses);
  const Value diagonal = squeeze(sum(square(losses), {2}), 2);

  const auto improve = [&](const Dim& i, const Values& states) {
    const Value& p = states[0];
    const Value& qp = states[1];
    const Value change = (sum(p * qp, {1}) - slice(qp, 1, i, 1)) / slice(diagonal, 1, i, 1);
    const Value moved = where(equal(arange(classes), ir::scalar(i)), p + change, p);
    return LoopValues{{moved / (1 + change), (qp + change * take(q, 1, i)) / (1 + change)}};
  };
  const auto sweep = [&](const Dim& /*iteration*/, const Values& states) {
    const Value& p = states[0];
    const Value qp = squeeze(sum(q * unsqueeze(p, 1), {2}), 2);
    const Value error = reduce(ScalarOp::Max, abs(qp - sum(p * qp, {1})), {1});
    const Value better = counted_loop(node, classes, {p, qp}, improve).states[0];
    return LoopValues{{where(less(error, 0.005 * share), p, better)}};
  };
  const Value even = full(diagonal.shape(), DType::Float32, share);
  return counted_loop(node, kSweeps, {even}, sweep).states[0];
}

Results svm_classifier(const Context& node) {
  const Integers labels = class_labels(node);
  const int64_t classes = std::ssize(labels);
  const PostTransform transform = post_transform_of(node);
  const Integers counts = node.integers("vectors_per_class");
  if (counts.empty()) {
    const Value scores = linear_scores(node, classes) + first_rho(node);
    return {labels_of(arg_extreme(ScalarOp::Max, scores, 1), labels),
            transformed(scores, transform)};
  }
  require(classes > 1 && counts.size() == labels.size(),
          "\"vectors_per_class\" must have an entry for each of two classes or more");
  require(std::ssize(node.reals("rho")) == classes * (classes - 1) / 2,
          "\"rho\" must have an entry for each pair of classes");
  const Pairs pairs(classes);
  const Value scores = pair_scores(node, counts, pairs);
  const Value votes = squeeze(sum(pairs.duels(cast(less(0, scores), DType::Float32)), {2}), 2);
  const Value label = labels_of(arg_extreme(ScalarOp::Max, votes, 1), labels);
  if (!node.reals("prob_a").empty()) {
    const Value wins = sigmoid(-(scores * vector_of(node, "prob_a", pairs.count()) +
                                 vector_of(node, "prob_b", pairs.count())));
    return {label, transformed(coupled(node, pairs.duels(clamp(wins, 1e-7, 1 - 1e-7))), transform)};
  }
  if (classes > 2) return {label, transformed(scores, transform)};
  return {label, both_classes(scores, transform == PostTransform::None ? 0 : 1)};
}

constexpr Operator kOperators[] = {
    // "multi_class" only records how the model was trained.
    {"LinearClassifier", 1, linear_classifier,
     "classlabels_ints coefficients intercepts multi_class post_transform", kMlDomain},
    {"LinearRegressor", 1, linear_regressor, "coefficients intercepts post_transform targets",
     kMlDomain},
    {"SVMClassifier", 1, svm_classifier,
     "classlabels_ints coefficients kernel_params kernel_type post_transform prob_a prob_b rho "
     "support_vectors vectors_per_class",
     kMlDomain},
    {"SVMRegressor", 1, svm_regressor,
     "coefficients kernel_params kernel_type n_supports one_class post_transform rho "
     "support_vectors",
     kMlDomain},
};

}  // namespace

Family linear_model_operators() { return kOperators; }

}  // namespace hotloop::onnx
