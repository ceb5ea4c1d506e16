#include <algorithm>
#include <cmath>

#include "base/dtype.hpp"
#include "ir/composites.hpp"
#include "ir/match.hpp"
#include "passes/passes.hpp"

namespace hotloop::passes {

using namespace ir;

namespace {

/// The most sums, scalings, masks and reshapes between the product and its softmax.
constexpr int kMostEdits = 8;

/// A score that is added to a number this low leaves no trace.
constexpr double kAbsorbing = -1e30;

/// Looks through the roundings of a half-precision model, which the fused form does without.
Value unrounded(Value x) {
  while (is_map(x, ScalarOp::Cast) && is_float(x.operand(0).dtype()) &&
         size_of(x.operand(0).dtype()) <= sizeof(float)) {
    x = x.operand(0);
  }
  return x;
}

/// Whether `spread` is `x` reduced along its last axis and broadcast back.
bool is_row_statistic(const Value& spread, ScalarOp combine, const Value& x) {
  if (!is_view(spread)) return false;
  const Value& reduced = spread.operand(0);
  const auto* reduce = reduced.as<Reduce>();
  return reduce != nullptr && reduce->combine == combine && reduced.operand(0) == x &&
         reduce->axes == std::vector<size_t>{x.rank() - 1} &&
         same(spread.as<Reindex>()->coordinates, axes_of(reduced.shape()));
}

Value softmax_input(const Value& x) {
  if (!is_map(x, ScalarOp::Divide)) return {};
  const Value& weights = x.operand(0);
  if (!is_map(weights, ScalarOp::Exp) || !is_row_statistic(x.operand(1), ScalarOp::Add, weights)) {
    return {};
  }
  const Value& shifted = weights.operand(0);
  if (!is_map(shifted, ScalarOp::Subtract)) return {};
  return is_row_statistic(shifted.operand(1), ScalarOp::Max, shifted.operand(0))
             ? shifted.operand(0)
             : Value();
}

/// `x` without a uniform factor, which goes into `scale`.
Value unscaled(const Value& x, double& scale) {
  const Value product = as_map(x);
  if (is_half(x.dtype()) && is_map(product, ScalarOp::Cast) &&
      is_float(product.operand(0).dtype())) {
    double factor = 1;
    const Value wide = as_map(unscaled(product.operand(0), factor));
    if (!is_map(wide, ScalarOp::Cast) || wide.operand(0).dtype() != x.dtype()) return x;
    scale *= factor;
    return wide.operand(0);
  }
  const bool multiplies = is_map(product, ScalarOp::Multiply);
  if (!multiplies && !is_map(product, ScalarOp::Divide)) return x;
  for (size_t side = multiplies ? 0 : 1; side < 2; ++side) {
    if (const std::optional<double> factor = uniform_real(product.operand(side))) {
      scale *= multiplies ? *factor : 1 / *factor;
      return product.operand(1 - side);
    }
  }
  return x;
}

/// Whether `x` is its operand with the batch axes joined or split, and nothing else.
bool is_regrouped(const Value& x) {
  if (!is_view(x)) return false;
  const Value& source = x.operand(0);
  if (source.rank() < 2 || !source.size(-1).same(x.size(-1)) || !source.size(-2).same(x.size(-2)) ||
      !count_of(source.shape()).same(count_of(x.shape()))) {
    return false;
  }
  const Value reshaped = reshape(source, x.shape());
  return is_view(reshaped) &&
         same(reshaped.as<Reindex>()->coordinates, x.as<Reindex>()->coordinates);
}

Value with_batch(const Value& x, Shape batch) {
  batch.insert(batch.end(), {x.size(-2), x.size(-1)});
  return reshape(x, batch);
}

/// scale * queries keys' + bias.
struct Scores {
  Value queries;
  Value keys;
  double scale = 1;
  Value bias = {};

  /// `x` with the batch axes of the scores. Of the two, the more finely split win, since
  /// a mask that repeats for each head then stays a view.
  Value alike(const Value& x) {
    for (Value* part : {&queries, &keys, &bias}) {
      if (*part && part->rank() < x.rank()) *part = with_batch(*part, batch_of(x));
    }
    return with_batch(x, batch_of(queries));
  }

  void add(const Value& term) {
    const Value added = alike(cast(term, DType::Float32));
    bias = bias ? bias + added : added;
  }

  void multiply(double factor) {
    scale *= factor;
    if (bias) bias = bias * factor;
  }

  /// By a factor for each query.
  void multiply_rows(const Value& factors) {
    const Value all = alike(factors);
    queries = queries * first_along(all, {all.rank() - 1});
    if (bias) bias = bias * all;
  }

  /// Makes the scores `fill` where `mask` equals `hides`. A NaN among those would show through.
  void hide(const Value& mask, bool hides, double fill) {
    const Value marks = alike(mask);
    const Value low = scalar(DType::Float32, fill);
    const Value rest = bias ? bias : scalar(DType::Float32, 0);
    bias = hides ? where(marks, low, rest) : where(marks, rest, low);
  }
};

/// Finds the scores' product behind the edits that models make to it.
class ScoreFinder {
 public:
  explicit ScoreFinder(Value values) : values_(std::move(values)) {}

  std::optional<Scores> find(const Value& rounded, int edits = 0) const {
    const Value x = unrounded(rounded);
    if (x.as<MatMul>() != nullptr) return in_product(x);
    if (edits == kMostEdits) return std::nullopt;
    if (is_regrouped(x)) return find(x.operand(0), edits + 1);
    if (is_map(x, ScalarOp::Add) || is_map(x, ScalarOp::Subtract)) return in_sum(x, edits + 1);
    if (is_map(x, ScalarOp::Select)) return under_mask(x, edits + 1);
    double factor = 1;
    const Value plain = unscaled(x, factor);
    if (plain == x) return under_factors(x, edits + 1);
    std::optional<Scores> scores = find(plain, edits + 1);
    if (scores) scores->multiply(factor);
    return scores;
  }

 private:
  std::optional<Scores> in_product(const Value& x) const {
    Scores scores;
    scores.queries = unscaled(x.operand(0), scores.scale);
    scores.keys = swap_axes(unscaled(x.operand(1), scores.scale), -1, -2);
    if (x.operand(0).dtype() != values_.dtype() ||
        !suits_attention_step(scores.queries, scores.keys, values_)) {
      return std::nullopt;
    }
    return scores;
  }

  std::optional<Scores> in_sum(const Value& x, int edits) const {
    const bool adds = is_map(x, ScalarOp::Add);
    for (size_t side = 0; side < (adds ? 2 : 1); ++side) {
      if (std::optional<Scores> scores = find(x.operand(side), edits)) {
        scores->add(adds ? x.operand(1 - side) : -x.operand(1));
        return scores;
      }
    }
    return std::nullopt;
  }

  std::optional<Scores> under_mask(const Value& x, int edits) const {
    for (const size_t side : {1, 2}) {
      const std::optional<Scalar> fill = uniform_value(x.operand(side));
      if (!fill || !(fill->to_double() <= kAbsorbing)) continue;
      std::optional<Scores> scores = find(x.operand(3 - side), edits);
      if (scores) scores->hide(x.operand(0), side == 1, fill->to_double());
      return scores;
    }
    return std::nullopt;
  }

  /// Halves would be rounded once more, and so are left alone.
  std::optional<Scores> under_factors(const Value& x, int edits) const {
    if (!is_map(x, ScalarOp::Multiply) || values_.dtype() != DType::Float32) return std::nullopt;
    for (const size_t side : {0, 1}) {
      if (!is_invariant(x.operand(side), x.rank() - 1)) continue;
      std::optional<Scores> scores = find(x.operand(1 - side), edits);
      if (scores) scores->multiply_rows(x.operand(side));
      return scores;
    }
    return std::nullopt;
  }

  Value values_;
};

/// What `x` is with its NaNs made zeros, if it is that. PyTorch does so for the sake of queries
/// that see no key.
Value before_nans_were_zeroed(const Value& x) {
  if (!is_map(x, ScalarOp::Select) || !is_map(x.operand(0), ScalarOp::Not)) return {};
  const Value& is_number = x.operand(0).operand(0);
  const std::optional<Scalar> fill = uniform_value(x.operand(1));
  const Value weights = unrounded(x.operand(2));
  const auto is_weights = [&](const Value& operand) { return unrounded(operand) == weights; };
  return fill && fill->to_double() == 0 && is_map(is_number, ScalarOp::Equal) &&
                 std::ranges::all_of(is_number.node().operands, is_weights)
             ? weights
             : Value();
}

/// `x` with zeros for the queries from which `bias` hides every key.
Value without_blind_queries(const Value& x, const Value& bias) {
  const Value once = first_along(bias, repeated_axes(bias, bias.rank()));
  const Value lowest = scalar(DType::Float32, -HUGE_VAL);
  return where(equal(reduce(ScalarOp::Max, once, {-1}), lowest), scalar(x.dtype(), 0), x);
}

Value recognize(const Value& x) {
  if (x.as<MatMul>() == nullptr || x.dtype() != DType::Float32) return {};
  Value weights = unrounded(x.operand(0));
  if (is_regrouped(weights)) weights = unrounded(weights.operand(0));
  const Value with_nans = before_nans_were_zeroed(weights);
  const Value input = softmax_input(with_nans ? with_nans : weights);
  std::optional<Scores> scores = input ? ScoreFinder(x.operand(1)).find(input) : std::nullopt;
  if (!scores) return {};
  const Value values = scores->alike(x.operand(1));
  const auto& [queries, keys, scale, bias] = *scores;
  const Value fused = attention(queries, keys, values, scale, {.bias = bias});
  return reshape(with_nans && bias ? without_blind_queries(fused, bias) : fused, x.shape());
}

}  // namespace

Graph recognize_attention(const Graph& graph, const Target& target) {
  if (!target.fuses_attention) return graph;
  return {graph.inputs, rewrite(graph.outputs, recognize)};
}

}  // namespace hotloop::passes
