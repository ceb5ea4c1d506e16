// Attention for few queries and many keys, as in a decoder's step. A block has up to 16 queries,
// taken from all the heads that share one head of keys, so that those are read once. The keys are
// dealt out a tile at a time to the warps of a cluster, and the warps' parts are merged at the end.
#pragma once

#include "epilogue.cuh"
#include "softmax.cuh"
#ifdef HAS_CLUSTERS
#include "hopper.cuh"
#endif

template <class Problem>
class DecodeAttention {
 public:
  explicit DecodeAttention(const Problem& problem)
      : problem_(problem), shared_(*reinterpret_cast<Shared*>(shared_memory())) {
    const Index all = problem.rows() * kMembers;
    const Index tiles = (all + kQueries - 1) / kQueries;
    first_batch_ = static_cast<Index>(blockIdx.y) / tiles * kMembers;
    first_query_ = static_cast<Index>(blockIdx.y) % tiles * kQueries;
    queries_ = static_cast<int>(lesser<Index>(all - first_query_, kQueries));
  }

  void run() {
    if (first_batch_ >= problem_.batches()) return;  // A size is below its bound.
    prefetch_first_tile();
#ifdef HAS_CLUSTERS
    if (splits() > 1) {
      if (threadIdx.x == 0) {
        initialize(&shared_.delivered, 1);
        arrive_expecting(&shared_.delivered,
                         own_parts() * splits() * static_cast<int>(sizeof(Part)));
        publish_barriers();
      }
      sync_cluster();
    }
#endif
    await_inputs();
    RunningSoftmax<Problem> softmax;
    attend(softmax);
    share(softmax);
    finish();
  }

 private:
  using Index = typename Problem::Index;
  using T = typename Problem::Element;

  static constexpr int kThreads = Problem::kThreads;
  static constexpr int kWarps = kThreads / 32;
  static constexpr int kQueries = 16;
  static constexpr int kMembers = Problem::kMembers;
  static constexpr int kKeys = Problem::kKeys;  ///< For each warp.
  static constexpr int kTileKeys = kWarps * kKeys;
  static constexpr int kWidth = Problem::kWidth;
  static constexpr int kDepth = (kWidth + 15) / 16 * 16;
  static constexpr int kQuads = kWidth / 4;
  static constexpr int kMostSplits = 8;

  /// Four elements of a query's result, over some of the keys.
  struct Part {
    Pack<float, 4> sums;
    Pack<float, 4> norm;  ///< The highest score and the total weight, and then two unused.

    void merge(const Part& other) {
      const float highest = greater(norm.lane[0], other.norm.lane[0]);
      const float own = decay(norm.lane[0], highest);
      const float theirs = decay(other.norm.lane[0], highest);
      for (int at = 0; at < 4; ++at)
        sums.lane[at] = sums.lane[at] * own + other.sums.lane[at] * theirs;
      norm = {{highest, norm.lane[1] * own + other.norm.lane[1] * theirs, 0, 0}};
    }
  };

  struct Shared {
    union {
      struct {
        Tile<T, kTileKeys, kDepth, true> keys;
        Tile<T, kWidth, kKeys, false> values[kWarps];
      } tile;
      float results[kWarps][kQueries][kWidth + 8];  ///< A row's sums, and then a Part's norm.
    };
    Tile<T, kQueries, kDepth, true> queries;
#ifdef HAS_CLUSTERS
    Part inbox[kQueries * kQuads + kMostSplits];
    Barrier delivered;
#endif
  };

  static int splits() { return static_cast<int>(gridDim.x); }
  static int rank() { return static_cast<int>(blockIdx.x); }
  static int warp() { return static_cast<int>(threadIdx.x / 32); }
  int own_parts() const { return (queries_ * kQuads - rank() + splits() - 1) / splits(); }

  /// The block's queries go through the heads first. Lines past the last repeat it.
  Corner<Index> query_at(int line) const {
    const Index query = first_query_ + lesser(line, queries_ - 1);
    return {first_batch_ + query % kMembers, query / kMembers, 0};
  }

  /// The cache is old but for its last rows, so it can be on its way to L2 before they are written.
  void prefetch_first_tile() const {
    const Index key = rank() * kTileKeys + static_cast<int>(threadIdx.x);
    if (threadIdx.x >= kTileKeys || key >= problem_.key_rows()) return;
    for (int column = 0; column < kWidth; column += 128 / sizeof(T)) {
      prefetch_line(problem_.keys(first_batch_) + key * problem_.keys_stride() + column);
      prefetch_line(problem_.values(first_batch_) + key * problem_.values_stride() + column);
    }
  }

  void attend(RunningSoftmax<Problem>& softmax) {
    const auto end_of = [&](int line) {
      return problem_.end(query_at(line).batch, query_at(line).row);
    };
    const int line = own_lane() / 4;
    const Index own_ends[2] = {end_of(line), end_of(line + 8)};
    problem_.prologue();
    shared_.queries.template fill<kThreads>(kWidth, [&](int /*number*/, int query) {
      const Corner<Index> at = query_at(query);
      return Line<T>{problem_.queries(at.batch) + at.row * problem_.queries_stride(), true};
    });
    Index end = greater(own_ends[0], own_ends[1]);
    for (int mask = 4; mask < 32; mask *= 2) end = greater(end, exchange(end, mask));

    for (Index start = rank() * kTileKeys; start < end; start += splits() * kTileKeys) {
      fill_rows<Problem>(shared_.tile.keys, problem_.keys(first_batch_), problem_.keys_stride(),
                         end, [&](int key) { return start + key; });
      commit_copies();
#pragma unroll
      for (int part = 0; part < kWarps; ++part) {
        fill_rows<Problem>(shared_.tile.values[part], problem_.values(first_batch_),
                           problem_.values_stride(), end, [&](int key) {
                             return start + part * kKeys +
                                    RunningSoftmax<Problem>::Weights::column_at(key);
                           });
      }
      commit_copies();
      softmax.load_biases(start + warp() * kKeys, own_ends, [&](int half, Index key) {
        const Corner<Index> at = query_at(line + 8 * half);
        return problem_.bias(at.batch, at.row, key);
      });
      await_copies<1>();
      sync_block();
      softmax.score(shared_.queries, 0, shared_.tile.keys, warp() * kKeys);
      softmax.weigh();
      await_copies<0>();
      sync_block();
      softmax.add(shared_.tile.values[warp()]);
      sync_block();
    }
    commit_copies();
    await_copies<0>();
  }

  /// Puts the warp's results where the whole block can read them.
  void share(RunningSoftmax<Problem>& softmax) {
    softmax.add_up_totals();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (own_lane() / 4 + 8 * half >= queries_) break;
      float* row = shared_.results[warp()][own_lane() / 4 + 8 * half];
#pragma unroll
      for (int at = 0; at < kWidth / 8; ++at) {
        const float* pair = &softmax.sums[0][4 * at + 2 * half];
        store_pack<2>(row + 8 * at + own_lane() % 4 * 2, {{pair[0], pair[1]}});
      }
      if (own_lane() % 4 == 0) {
        store_pack<4>(row + kWidth,
                      {{softmax.highest[half] * softmax.unit(), softmax.totals[half], 0, 0}});
      }
    }
    sync_block();
  }

  /// Part `number` counts through the quads of each query in turn.
  Part block_part(int number) const {
    const auto of_warp = [&](int index) {
      const float* row = shared_.results[index][number / kQuads];
      return Part{load_pack<4>(row + number % kQuads * 4), load_pack<4>(row + kWidth)};
    };
    Part part = of_warp(0);
#pragma unroll
    for (int index = 1; index < kWarps; ++index) part.merge(of_warp(index));
    return part;
  }

  void store(int number, Part part) const {
    const Corner<Index> at = query_at(number / kQuads);
    const float share = 1 / part.norm.lane[1];
    for (float& sum : part.sums.lane) sum *= share;
    const Index quad = number % kQuads;
    problem_.finish(at.batch, at.row, quad, inputs_at(problem_, at.batch, at.row, quad), part.sums);
  }

  void finish() {
#ifdef HAS_CLUSTERS
    // A launch without a cluster may not send, even to itself.
    if (splits() > 1) return finish_together();
#endif
    for (int number = static_cast<int>(threadIdx.x); number < queries_ * kQuads;
         number += kThreads) {
      store(number, block_part(number));
    }
  }

#ifdef HAS_CLUSTERS
  void finish_together() {
    for (int number = static_cast<int>(threadIdx.x); number < queries_ * kQuads;
         number += kThreads) {
      const Part part = block_part(number);
      Part& place = shared_.inbox[number / splits() * splits() + rank()];
      send(number % splits(), place.sums.lane, &shared_.delivered, part.sums);
      send(number % splits(), place.norm.lane, &shared_.delivered, part.norm);
    }
    await(&shared_.delivered, 0);
    for (int slot = static_cast<int>(threadIdx.x); slot < own_parts(); slot += kThreads) {
      Part part = shared_.inbox[slot * splits()];
      for (int sender = 1; sender < splits(); ++sender)
        part.merge(shared_.inbox[slot * splits() + sender]);
      store(slot * splits() + rank(), part);
    }
  }
#endif

  const Problem& problem_;
  Shared& shared_;
  Index first_batch_;
  Index first_query_;
  int queries_;
};
