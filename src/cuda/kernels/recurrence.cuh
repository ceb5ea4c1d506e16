// A whole recurrence as one kernel. The weights stay in registers, spread over the blocks of a
// cluster; eight lanes share a unit, each with an eighth of the depth of all its gates. After each
// iteration the blocks send each other their units of the state.
#pragma once

#include "prelude.cuh"
#ifdef HAS_CLUSTERS
#include "hopper.cuh"
#endif

inline constexpr int kParts = 8;

/// Adds the parts up across their lanes. On the way each lane drops the rows that are not its own,
/// so that its row ends up first.
template <int kMask, int kLive, int kRows, int kGates>
inline void add_parts(float (&sums)[kRows][kGates]) {
  if constexpr (kMask > 0) {
    constexpr int kHalf = kLive / 2;
    const bool upper = (threadIdx.x & kMask) != 0;
#pragma unroll
    for (int row = 0; row < greater(kHalf, 1); ++row) {
#pragma unroll
      for (int gate = 0; gate < kGates; ++gate) {
        const float low = sums[row][gate];
        const float high = sums[row + kHalf][gate];
        sums[row][gate] = (upper ? high : low) + exchange(upper ? low : high, kMask);
      }
    }
    add_parts<kMask / 2, greater(kHalf, 1)>(sums);
  }
}

/// The fed state in every block's shared memory, in two halves that take turns.
template <class Problem, int kDepth>
struct SharedState {
  static constexpr int kBlocks = Problem::kBlocks;
  static constexpr int kRows = Problem::kRows;

  alignas(16) float halves[2][kRows][kDepth];
#ifdef HAS_CLUSTERS
  static constexpr int kBytes = kRows * kBlocks * Problem::kThreads / kParts * 4;
  Barrier arrived[2];
#endif

  void start() {
    for (int at = threadIdx.x; at < 2 * kRows * kDepth; at += Problem::kThreads) {
      halves[at / (kRows * kDepth)][at / kDepth % kRows][at % kDepth] = 0;
    }
#ifdef HAS_CLUSTERS
    if constexpr (kBlocks > 1) {
      if (threadIdx.x == 0) {
        for (Barrier& barrier : arrived) {
          initialize(&barrier, 1);
          arrive_expecting(&barrier, kBytes);
        }
        publish_barriers();
      }
      sync_cluster();
      return;
    }
#endif
    sync_block();
  }

  /// Every thread of the cluster gives its unit's value, and waits for all the others'.
  void share(int iteration, int row, int unit, float value) {
    const int half = iteration % 2;
#ifdef HAS_CLUSTERS
    if constexpr (kBlocks > 1) {
      constexpr int kCopies = kParts / kRows;
      const int lane = static_cast<int>(threadIdx.x % 32);
      float units[4];
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        units[at] = scalar::bitcast<float>(
            shuffle(scalar::bitcast<unsigned>(value), at * kParts + lane % kParts));
      }
      for (int rank = lane % kCopies * 4 + lane / kParts; rank < kBlocks; rank += 4 * kCopies) {
        send(rank, &halves[half][row][unit / 4 * 4], &arrived[half],
             Pack<float, 4>{{units[0], units[1], units[2], units[3]}});
      }
      await(&arrived[half], iteration / 2 % 2);
      if (threadIdx.x == 0) arrive_expecting(&arrived[half], kBytes);
      return;
    }
#endif
    if (threadIdx.x % (kParts / kRows) == 0) halves[half][row][unit] = value;
    sync_block();
  }
};

template <class Problem>
inline void run_recurrence(const Problem& problem) {
  using Index = typename Problem::Index;
  constexpr int kRows = Problem::kRows;
  constexpr int kGates = Problem::kGates;
  constexpr int kUnits = Problem::kUnits;
  constexpr int kOwnUnits = Problem::kThreads / kParts;
  constexpr int kPacks = (kUnits + 4 * kParts - 1) / (4 * kParts);
  auto& shared = *reinterpret_cast<
      SharedState<Problem, greater(4 * kParts * kPacks, kOwnUnits * Problem::kBlocks)>*>(
      shared_memory());

  const int part = static_cast<int>(threadIdx.x % kParts);
  const int own_unit =
      static_cast<int>(blockIdx.x % Problem::kBlocks * kOwnUnits + threadIdx.x / kParts);
  const int own_row = part / (kParts / kRows);
  const Index first_row = static_cast<Index>(blockIdx.x / Problem::kBlocks) * kRows;
  const Index row = lesser<Index>(first_row + own_row, problem.rows() - 1);
  const int unit = lesser(own_unit, kUnits - 1);
  const bool writes =
      own_unit < kUnits && row == first_row + own_row && part % (kParts / kRows) == 0;

  // Rows of weights are padded with zeros to whole packs.
  Pack<float, 4> weights[kPacks][kGates];
#pragma unroll
  for (int pack = 0; pack < kPacks; ++pack) {
    const int depth = (pack * kParts + part) * 4;
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate) {
      weights[pack][gate] = {};
      if (depth < kUnits) weights[pack][gate] = load_pack<4>(problem.weights(gate, unit) + depth);
    }
  }
  shared.start();
  await_inputs();

  typename Problem::State state = problem.initial(row, unit, 0);
  typename Problem::Inputs inputs = problem.load(row, unit, 0);
  for (Index iteration = 0; iteration < problem.trips(); ++iteration) {
    shared.share(static_cast<int>(iteration % 4), own_row, own_unit,
                 own_unit < kUnits ? problem.fed(state) : 0);
    const auto next = problem.load(row, unit, lesser<Index>(iteration + 1, problem.trips() - 1));
    float sums[kRows][kGates] = {};
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
#pragma unroll
      for (int line = 0; line < kRows; ++line) {
        const auto fed =
            load_pack<4>(&shared.halves[iteration % 2][line][(pack * kParts + part) * 4]);
#pragma unroll
        for (int at = 0; at < 4 * kGates; ++at) {
          sums[line][at % kGates] +=
              fed.lane[at / kGates] * weights[pack][at % kGates].lane[at / kGates];
        }
      }
    }
    add_parts<kParts / 2, kRows>(sums);
    problem.step(row, unit, iteration, inputs, sums[0], writes, state);
    inputs = next;
  }
  if (writes) problem.keep(row, unit, problem.trips() - 1, state);
}
