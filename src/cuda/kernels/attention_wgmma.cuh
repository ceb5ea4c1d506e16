// Attention for many queries of 16-bit floats, with `wgmma`. Turn t scores tile t of the keys and
// adds up tile t - 1 of the values, so the tensor cores work while the scores become weights.
#pragma once

#include "attention.cuh"
#include "hopper.cuh"

template <class Problem>
class WarpgroupAttention {
 public:
  using Index = typename Problem::Index;

  static void run(const Problem& problem) {
    if (static_cast<Index>(blockIdx.x) >= problem.tiles()) return;  // A size is below its bound.
    const Corner<Index> tile = problem.locate(blockIdx.x);
    await_inputs();
    fill(shared().queries, problem.queries(tile.batch), problem.queries_stride(), tile.row,
         problem.rows());
    WarpgroupAttention(problem, tile).attend();
  }

 private:
  using T = typename Problem::Element;
  using Queries = QueryTile<Problem>;
  using Softmax = RunningSoftmax<Problem>;

  static constexpr int kKeys = Problem::kKeys;
  static constexpr int kStages = Problem::kStages;

  /// A head is cut into panels, whose rows are as long as a swizzle.
  static constexpr int kPanelWidth = Problem::kWidth % 64 == 0 ? 64 : 32;
  static constexpr int kPanels = Problem::kWidth / kPanelWidth;
  static constexpr int kRowBytes = kPanelWidth * sizeof(T);

  template <int kRows>
  using Panels = Tile<T, kRows, kPanelWidth, true, Banks::Swizzled>[kPanels];

  struct Stage {
    Panels<kKeys> keys;
    Panels<kKeys> values;
  };

  struct Shared {
    Panels<Queries::kQueries> queries;
    Stage stages[kStages];
  };

  WarpgroupAttention(const Problem& problem, Corner<Index> tile)
      : problem_(problem),
        batch_(tile.batch),
        queries_(problem, tile),
        end_(queries_.furthest_end()) {}

  static Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }

  template <class Panel>
  static void fill(Panel (&panels)[kPanels], const T* matrix, Index stride, Index start,
                   Index end) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      fill_rows<Problem>(panels[panel], matrix + panel * kPanelWidth, stride, end,
                         [&](int line) { return start + line; });
    }
  }

  /// Starts the copies for the turn whose keys begin at `start`.
  void fill_stage(int stage, Index start) {
    Stage& to = shared().stages[stage];
    if (start < end_ || start == 0)
      fill(to.keys, problem_.keys(batch_), problem_.keys_stride(), start, end_);
    if (start > 0 && (start - kKeys < end_ || start == kKeys))
      fill(to.values, problem_.values(batch_), problem_.values_stride(), start - kKeys, end_);
    commit_copies();
  }

  /// Once it returns, every warp has also left the stage before.
  const Stage& await_stage() {
    stage_ = stage_ + 1 < kStages ? stage_ + 1 : 0;
    await_copies<kStages - 2>();
    publish_stores();
    sync_block();
    return shared().stages[stage_];
  }

  /// What a turn does while it waits for its scores.
  void look_ahead(Index start) {
    fill_stage(stage_ > 0 ? stage_ - 1 : kStages - 1, start + (kStages - 1) * kKeys);
    queries_.load_biases(softmax_, start);
  }

  void start_scoring(const Stage& stage) {
    const auto queries = tile_descriptor<kRowBytes>(shared().queries[0].lines[group_row_]);
    const auto keys = tile_descriptor<kRowBytes>(stage.keys);
    begin_products();
#pragma unroll
    for (int depth = 0; depth < Problem::kWidth; depth += 16) {
      const auto moved = [&](auto descriptor, int rows) {
        return descriptor + depth / kPanelWidth * rows * kRowBytes / 16 + depth % kPanelWidth / 8;
      };
      wgmma(Operands<T, T>{}, softmax_.scores[0], moved(queries, Queries::kQueries),
            moved(keys, kKeys), depth > 0);
    }
    commit_products();
  }

  void start_adding(const Stage& stage) {
    const auto values = tile_descriptor<kRowBytes>(stage.values);
    auto& sums = reinterpret_cast<float(&)[kPanels][kPanelWidth / 2]>(softmax_.sums);
    begin_products();
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        wgmma_held(Operands<T, T>{}, sums[panel], weights_[key / 16],
                   values + (panel * kKeys + key) * kRowBytes / 16);
      }
    }
    commit_products();
  }

  template <int kPending>
  void await_scores() {
    await_products<kPending>();
    pin_all(softmax_.scores[0]);
    softmax_.weigh();
  }

  void await_sums() {
    await_products<0>();
    pin_all(softmax_.sums[0]);
  }

  /// Readies the operands of the next turn's sums.
  void keep_weights() {
    softmax_.decay_sums();
    pin_all(softmax_.sums[0]);
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      typename Softmax::Weights{softmax_.scores[0]}.template load<false>(weights_[key / 16], 0,
                                                                         key);
      pin_all(weights_[key / 16]);
    }
  }

  void attend() {
#pragma unroll
    for (int stage = 0; stage + 1 < kStages; ++stage) fill_stage(stage, stage * kKeys);
    start_scoring(await_stage());
    look_ahead(0);
    await_scores<0>();
    keep_weights();
#pragma unroll 1
    for (Index start = kKeys; start < end_; start += kKeys) {
      const Stage& stage = await_stage();
      start_scoring(stage);
      start_adding(stage);
      look_ahead(start);
      await_scores<1>();
      await_sums();
      keep_weights();
    }
    start_adding(await_stage());
    await_sums();
    sync_block();
    queries_.finish(softmax_);
  }

  const Problem& problem_;
  Index batch_;
  Queries queries_;
  Index end_;
  int group_row_ = static_cast<int>(shuffle(threadIdx.x / 128 * 64, 0));
  int stage_ = -1;
  Softmax softmax_;
  unsigned weights_[kKeys / 16][4];
};
