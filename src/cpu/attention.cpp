// AttentionStep: a few queries at a time, against just the keys that they see.
#include <algorithm>
#include <cmath>

#include "cpu/onednn.hpp"
#include "cpu/product_step.hpp"
#include "cpu/threads.hpp"
#include "cpu/vector_loops.hpp"
#include "ir/shape.hpp"

namespace hotloop::cpu {
namespace {

constexpr int64_t kTileQueries = 64;

class Attender {
 public:
  Attender(const AttentionStep& step, const BindContext& context)
      : query_rows(context(step.query_rows)),
        key_rows(context(step.key_rows)),
        width_(step.width),
        scale_(static_cast<float>(step.scale)),
        queries_(step.queries, step.batch, context),
        keys_(step.keys, step.batch, context),
        values_(step.values, step.batch, context) {
    if (step.bias) bias_.emplace(*step.bias, step.batch, context);
    if (step.ends) ends_.emplace(*step.ends, step.batch, context);
  }

  /// `scores` has room for the tile's queries times all the keys.
  void attend(const Frame& frame, int64_t item, int64_t first, float* scores,
              float* product) const {
    const int64_t count = std::min(kTileQueries, query_rows - first);
    int64_t furthest = 1;
    for (int64_t row = first; row < first + count; ++row)
      furthest = std::max(furthest, end_of(frame, item, row));
    const float* queries = queries_.at<float>(frame, item) + first * queries_.row_stride();
    multiply(scores, furthest, {queries, queries_.row_stride(), false},
             {keys_.at<float>(frame, item), keys_.row_stride(), true}, count, furthest, width_);
    for (int64_t row = 0; row < count; ++row)
      weigh(frame, item, first + row, {scores + row * furthest, static_cast<size_t>(furthest)});
    multiply(product + (item * query_rows + first) * width_, width_, {scores, furthest, false},
             {values_.at<float>(frame, item), values_.row_stride(), false}, count, width_,
             furthest);
  }

  int64_t query_rows;
  int64_t key_rows;

 private:
  int64_t end_of(const Frame& frame, int64_t item, int64_t row) const {
    if (!ends_) return key_rows;
    return std::clamp<int64_t>(ends_->at<int64_t>(frame, item)[row * ends_->row_stride()], 0,
                               key_rows);
  }

  /// Turns one query's scores into their softmax.
  void weigh(const Frame& frame, int64_t item, int64_t row, std::span<float> scores) const {
    const int64_t end = end_of(frame, item, row);
    std::fill(scores.begin() + end, scores.end(), end == 0 ? NAN : 0);
    if (end == 0) return;
    float* const seen = scores.data();
    times_(seen, seen, &scale_, nullptr, end);
    if (bias_) {
      const float* bias = bias_->at<float>(frame, item) + row * bias_->row_stride();
      for (int64_t key = 0; key < end; ++key) seen[key] += bias[key * bias_->strides.back()];
    }
    float statistic = 0;
    highest_(&statistic, seen, 1, end);
    minus_(seen, seen, &statistic, nullptr, end);
    exp_(seen, seen, nullptr, nullptr, end);
    total_(&statistic, seen, 1, end);
    statistic = 1 / statistic;
    times_(seen, seen, &statistic, nullptr, end);
  }

  static ir::MapLoop loop_of(ir::ScalarOp op, unsigned singles) {
    return vector_map_loop(op, DType::Float32, DType::Float32, singles);
  }

  int64_t width_;
  float scale_;
  Batch queries_;
  Batch keys_;
  Batch values_;
  std::optional<Batch> bias_;
  std::optional<Batch> ends_;
  ir::MapLoop times_ = loop_of(ir::ScalarOp::Multiply, 2);
  ir::MapLoop minus_ = loop_of(ir::ScalarOp::Subtract, 2);
  ir::MapLoop exp_ = loop_of(ir::ScalarOp::Exp, 0);
  ir::RowLoop highest_ = vector_reduce_loop(ir::ScalarOp::Max, DType::Float32);
  ir::RowLoop total_ = vector_reduce_loop(ir::ScalarOp::Add, DType::Float32);
};

}  // namespace

BoundStep bind_step(const AttentionStep& step, const BindContext& context) {
  return bind_product(step.epilogue, step.width, context, [&](BoundStep& bound) -> Producer {
    const Attender attender(step, context);
    const int64_t items = ir::count_at(step.batch, {context.symbols});
    const int64_t tiles = (attender.query_rows + kTileQueries - 1) / kTileQueries;
    const int64_t each = std::min(attender.query_rows, kTileQueries) * attender.key_rows;
    const int threads = threads_for(
        static_cast<double>(items * tiles * step.width) * 2 * static_cast<double>(each), context);
    const size_t place = bound.reserve(threads * each * sizeof(float));
    return [=](const Frame& frame, float* product) {
      const ThreadLimit limit(1);
      in_parallel(items * tiles, threads, [&](int thread, int64_t first, int64_t end) {
        float* scores = reinterpret_cast<float*>(frame.workspace + place) + thread * each;
        for (int64_t number = first; number < end; ++number) {
          attender.attend(frame, number / tiles, number % tiles * kTileQueries, scores, product);
        }
      });
    };
  });
}

}  // namespace hotloop::cpu
