// Attention for many queries, without the matrix of scores in memory. Each warp of a block has
// queries of its own, and all go through the same keys.
#pragma once

#include "epilogue.cuh"
#include "softmax.cuh"

/// A block's queries: where they are, which keys they see, and where their results go.
template <class Problem>
class QueryTile {
 public:
  using Index = typename Problem::Index;
  using Softmax = RunningSoftmax<Problem>;
  static constexpr int kQueries = Problem::kThreads / 2;

  /// The inputs have been awaited.
  QueryTile(const Problem& problem, Corner<Index> corner)
      : problem_(problem), corner_(corner), own_ends_{end_of(own_line(0)), end_of(own_line(1))} {}

  /// Where this warp's queries start in the tile.
  static int warp_row() { return static_cast<int>(threadIdx.x / 32 * 16); }

  /// How many keys the most far-sighted query sees. A whole warp calls it.
  Index furthest_end() const {
    if constexpr (!Problem::kHasEnds) return problem_.key_rows();
    Index furthest = 0;
    for (int line = own_lane(); line < kQueries; line += 32)
      furthest = greater(furthest, end_of(line));
    for (int mask = 1; mask < 32; mask *= 2) furthest = greater(furthest, exchange(furthest, mask));
    return furthest;
  }

  void load_biases(Softmax& softmax, Index start) const {
    softmax.load_biases(start, own_ends_, [&](int half, Index key) {
      return problem_.bias(corner_.batch, query_at(own_line(half)), key);
    });
  }

  /// Takes over the block's shared memory, so no copy or product may still be using that.
  void finish(Softmax& softmax) const {
    softmax.add_up_totals();
    const float shares[2] = {1 / softmax.totals[0], 1 / softmax.totals[1]};
#pragma unroll
    for (int at = 0; at < Problem::kWidth / 2; ++at) softmax.sums[0][at] *= shares[at % 4 / 2];
    const Corner<Index> own = {corner_.batch, corner_.row + warp_row(), 0};
    PatchWriter<Problem> writer(
        problem_, reinterpret_cast<float*>(shared_memory()) + warp_row() / 16 * kPatchSums);
    writer.load(own);
    writer.finish_all(own, 16, softmax.sums);
  }

 private:
  static int own_line(int half) { return warp_row() + own_lane() / 4 + 8 * half; }
  Index query_at(int line) const { return lesser<Index>(corner_.row + line, problem_.rows() - 1); }
  Index end_of(int line) const { return problem_.end(corner_.batch, query_at(line)); }

  const Problem& problem_;
  Corner<Index> corner_;
  Index own_ends_[2];
};

template <class Problem>
inline void run_attention(const Problem& problem) {
  using Index = typename Problem::Index;
  using T = typename Problem::Element;
  using Queries = QueryTile<Problem>;
  using Softmax = RunningSoftmax<Problem>;
  constexpr int kKeys = Problem::kKeys;
  constexpr int kWidth = Problem::kWidth;
  constexpr int kDepth = (kWidth + 15) / 16 * 16;
  struct Shared {
    Tile<T, Queries::kQueries, kDepth, true> queries;
    Tile<T, kKeys, kDepth, true> keys;
    Tile<T, kWidth, kKeys, false> values;
  };
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());

  if (static_cast<Index>(blockIdx.x) >= problem.tiles()) return;  // A size is below its bound.
  const Corner<Index> tile = problem.locate(blockIdx.x);
  await_inputs();
  fill_rows<Problem>(shared.queries, problem.queries(tile.batch), problem.queries_stride(),
                     problem.rows(), [&](int line) { return tile.row + line; });
  const Queries queries(problem, tile);
  const Index end = queries.furthest_end();
  const auto fill_keys = [&](Index start) {
    fill_rows<Problem>(shared.keys, problem.keys(tile.batch), problem.keys_stride(), end,
                       [&](int line) { return start + line; });
    commit_copies();
  };
  fill_keys(0);

  Softmax softmax;
  for (Index start = 0; start < end; start += kKeys) {
    fill_rows<Problem>(shared.values, problem.values(tile.batch), problem.values_stride(), end,
                       [&](int line) { return start + Softmax::Weights::column_at(line); });
    commit_copies();
    queries.load_biases(softmax, start);
    await_copies<1>();
    sync_block();
    softmax.score(shared.queries, Queries::warp_row(), shared.keys, 0);
    sync_block();
    fill_keys(start + kKeys);
    softmax.weigh();
    await_copies<1>();
    sync_block();
    softmax.add(shared.values);
    sync_block();
  }
  await_copies<0>();
  sync_block();
  queries.finish(softmax);
}
