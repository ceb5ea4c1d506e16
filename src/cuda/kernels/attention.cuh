// Attention for many queries, without the matrix of scores in memory. Each warp of a block has
// queries of its own, and all go through the same keys.
#pragma once

#include "epilogue.cuh"
#include "softmax.cuh"

/// How many keys the most far-sighted of some queries sees. A whole warp calls it.
template <int kQueries, class Problem, class End>
inline auto furthest_end(const Problem& problem, End end_of) {
  if constexpr (!Problem::kHasEnds) return problem.key_rows();
  typename Problem::Index furthest = 0;
  for (int query = own_lane(); query < kQueries; query += 32) {
    furthest = greater(furthest, end_of(query));
  }
  for (int mask = 1; mask < 32; mask *= 2) furthest = greater(furthest, exchange(furthest, mask));
  return furthest;
}

template <class Problem>
inline void run_attention(const Problem& problem) {
  using Index = typename Problem::Index;
  using T = typename Problem::Element;
  using Softmax = RunningSoftmax<Problem>;
  constexpr int kQueries = Problem::kThreads / 2;
  constexpr int kKeys = Problem::kKeys;
  constexpr int kWidth = Problem::kWidth;
  constexpr int kDepth = (kWidth + 15) / 16 * 16;
  struct Shared {
    Tile<T, kQueries, kDepth, true> queries;
    Tile<T, kKeys, kDepth, true> keys;
    Tile<T, kWidth, kKeys, false> values;
  };
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());

  if (static_cast<Index>(blockIdx.x) >= problem.tiles()) return;  // A size is below its bound.
  const Corner<Index> tile = problem.locate(blockIdx.x);
  const int row = static_cast<int>(threadIdx.x / 32 * 16);
  const auto query_at = [&](int line) {
    return lesser<Index>(tile.row + line, problem.rows() - 1);
  };
  const auto end_of = [&](int line) { return problem.end(tile.batch, query_at(line)); };
  const int own_lines[2] = {row + own_lane() / 4, row + own_lane() / 4 + 8};

  await_inputs();
  fill_rows<Problem>(shared.queries, problem.queries(tile.batch), problem.queries_stride(),
                     problem.rows(), [&](int line) { return tile.row + line; });
  const Index end = furthest_end<kQueries>(problem, end_of);
  const Index own_ends[2] = {end_of(own_lines[0]), end_of(own_lines[1])};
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
    softmax.load_biases(start, own_ends, [&](int half, Index key) {
      return problem.bias(tile.batch, query_at(own_lines[half]), key);
    });
    await_copies<1>();
    sync_block();
    softmax.score(shared.queries, row, shared.keys, 0);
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

  softmax.add_up_totals();
  const float shares[2] = {1 / softmax.totals[0], 1 / softmax.totals[1]};
#pragma unroll
  for (int at = 0; at < kWidth / 2; ++at) softmax.sums[0][at] *= shares[at % 4 / 2];
  const Corner<Index> own = {tile.batch, tile.row + row, 0};
  PatchWriter<Problem> writer(problem, reinterpret_cast<float*>(&shared) + row / 16 * kPatchSums);
  writer.load(own);
  writer.finish_all(own, 16, softmax.sums);
}
