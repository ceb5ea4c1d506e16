// The running softmax of the attention kernels. A warp has 16 queries, and takes the keys a tile
// at a time, with the highest score and the total weight so far for each query.
#pragma once

#include "warp_product.cuh"

inline constexpr float kLog2E = 1.4426950408889634F;

inline float minus_infinity() { return -scalar::bitcast<float>(0x7f800000U); }

/// The factor that takes weights from below the score `from` to below the higher `to`. Both count
/// in `unit`s.
inline float decay(float from, float to, float unit = 1) {
  return fast_exp2((from - (to == minus_infinity() ? 0 : to)) * (unit * kLog2E));
}

/// A lane holds parts of two queries, 8 apart, in the layout of `mma`'s results.
template <class Problem>
struct RunningSoftmax {
  using Index = typename Problem::Index;
  static constexpr int kKeys = Problem::kKeys;
  static constexpr int kWidth = Problem::kWidth;
  using Weights = HeldTile<typename Problem::Element, kKeys / 2>;

  float sums[1][kWidth / 2];
  float highest[2] = {minus_infinity(), minus_infinity()};
  float totals[2] = {};  ///< This lane's share, until `add_up_totals`.
  float decays[2];       ///< That the sums so far still lack.
  int seen[2];           ///< Of the tile's keys, from this lane's first on.
  float biases[kKeys / 2];
  float scores[1][kKeys / 2];

  /// `= {}` would become a loop for a wide head, and with that the sums would leave the registers.
  RunningSoftmax() {
#pragma unroll
    for (float& sum : sums[0]) sum = 0;
  }

  /// What the scores count in. Where it can, the scale waits to be applied with the logarithm's.
  static float unit() { return Problem::kHasBias || Problem::scale() <= 0 ? 1 : Problem::scale(); }

  /// How far a score's key is from this lane's first.
  static constexpr int key_of(int at) { return at / 4 * 8 + at % 2; }

  /// For the tile of keys from `start` on. `bias(half, key)` is that of one of the lane's queries.
  template <class Bias>
  void load_biases(Index start, const Index (&ends)[2], Bias bias) {
    start += own_lane() % 4 * 2;
    for (int half = 0; half < 2; ++half)
      seen[half] = static_cast<int>(greater<Index>(lesser<Index>(ends[half] - start, kKeys), 0));
#pragma unroll
    for (int at = 0; at < kKeys / 2 && Problem::kHasBias; ++at) {
      biases[at] =
          key_of(at) < seen[at % 4 / 2] ? bias(at % 4 / 2, start + key_of(at)) : minus_infinity();
    }
  }

  template <class Queries, class Keys>
  void score(const Queries& queries, int row, const Keys& keys, int first_key) {
    for (float& score : scores[0]) score = 0;
    multiply_tiles<Problem::kPlainly>(scores, queries, row, keys, first_key);
  }

  /// Turns the scores into weights.
  void weigh() {
#pragma unroll
    for (int at = 0; at < kKeys / 2; ++at) {
      scores[0][at] *= Problem::scale() / unit();
      if constexpr (Problem::kHasBias) scores[0][at] += biases[at];
    }
    if (!Problem::kHasBias && lesser(seen[0], seen[1]) <= key_of(kKeys / 2 - 1)) {
#pragma unroll
      for (int at = 0; at < kKeys / 2; ++at) {
        if (key_of(at) >= seen[at % 4 / 2]) scores[0][at] = minus_infinity();
      }
    }
    float next[2] = {highest[0], highest[1]};
#pragma unroll
    for (int at = 0; at < kKeys / 2; ++at)
      next[at % 4 / 2] = fmaxf(next[at % 4 / 2], scores[0][at]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      for (int mask = 1; mask < 4; mask *= 2) {
        next[half] = fmaxf(next[half], exchange(next[half], mask));
      }
      decays[half] = decay(highest[half], next[half], unit());
      highest[half] = next[half];
      totals[half] *= decays[half];
    }
#pragma unroll
    for (int at = 0; at < kKeys / 2; ++at) {
      scores[0][at] = decay(scores[0][at], highest[at % 4 / 2], unit());
      totals[at % 4 / 2] += scores[0][at];
    }
  }

  void decay_sums() {
#pragma unroll
    for (int at = 0; at < kWidth / 2; ++at) sums[0][at] *= decays[at % 4 / 2];
  }

  /// The values' lines are in the order of `Weights::column_at`.
  template <class Values>
  void add(const Values& values) {
    decay_sums();
    multiply_tiles<Problem::kPlainly>(sums, Weights{scores[0]}, 0, values, 0);
  }

  void add_up_totals() {
#pragma unroll
    for (float& total : totals) {
      for (int mask = 1; mask < 4; mask *= 2) total += exchange(total, mask);
    }
  }
};

/// Starts the block's copy of rows of a matrix into a tile. Those from `end` on become zeros.
template <class Problem, class Tile, class Index, class RowOf>
inline void fill_rows(Tile& tile, const typename Problem::Element* matrix, Index stride, Index end,
                      RowOf row_of) {
  constexpr bool kIsWhole = Problem::kWidth % Tile::kChunk == 0;
  tile.template fill<Problem::kThreads, kIsWhole>(Problem::kWidth, [&](int /*number*/, int line) {
    return Line<typename Problem::Element>{matrix + row_of(line) * stride, row_of(line) < end};
  });
}
