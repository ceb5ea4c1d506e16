// A whole recurrence as one kernel. The weights stay in registers, spread over several blocks.
// `kParts` lanes share a unit, each with a part of the depth of all its gates, and neighbouring
// lanes have the same part of different units. After each iteration the blocks give each other
// their units of the state: within a cluster, or else through L2, in a cooperative launch.
#pragma once

#include "board.cuh"
#ifdef HAS_CLUSTERS
#include "hopper.cuh"
#endif

/// Adds the parts up across their lanes, which differ by masks from `kMask` down to `kLeastMask`.
/// On the way each lane drops the rows that are not its own, so that its row ends up first.
template <int kMask, int kLeastMask, int kLive, int kRows, int kGates>
inline void add_parts(float (&sums)[kRows][kGates]) {
  if constexpr (kMask >= kLeastMask) {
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
    add_parts<kMask / 2, kLeastMask, greater(kHalf, 1)>(sums);
  }
}

/// The fed state in every block's shared memory, in two halves that take turns.
template <class Problem, int kDepth>
struct SharedState {
  static constexpr int kBlocks = Problem::kBlocks;
  static constexpr int kRows = Problem::kRows;
  static constexpr int kThreads = Problem::kThreads;
  static constexpr int kUnits = kBlocks * kThreads / Problem::kParts;  ///< With those to spare.
  static constexpr int kCopies = Problem::kParts / kRows;  ///< The lanes that have each value.
  static constexpr bool kIsCluster = kBlocks > 1 && !Problem::kIsCooperative;

  alignas(16) float halves[2][kRows][kDepth];
#ifdef HAS_CLUSTERS
  Barrier arrived[2];
#endif

  void start() {
    for (int at = threadIdx.x; at < 2 * kRows * kDepth; at += kThreads) {
      halves[at / (kRows * kDepth)][at / kDepth % kRows][at % kDepth] = 0;
    }
#ifdef HAS_CLUSTERS
    if constexpr (kIsCluster) {
      if (threadIdx.x == 0) {
        for (Barrier& barrier : arrived) {
          initialize(&barrier, 1);
          arrive_expecting(&barrier, kRows * kUnits * 4);
        }
        publish_barriers();
      }
      sync_cluster();
      return;
    }
#endif
    sync_block();
  }

  /// Every thread of these rows' blocks gives its unit's value, and waits for all the others'.
  void share(const Problem& problem, int iteration, int part, int unit, float value) {
    const int half = iteration % 2;
    const int row = part / kCopies;
#ifdef HAS_CLUSTERS
    if constexpr (kIsCluster) {
      static_assert(Problem::kParts == 8, "a warp has four units");
      Pack<float, 4> units;
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        units.lane[at] =
            scalar::bitcast<float>(shuffle(scalar::bitcast<unsigned>(value), part * 4 + at));
      }
      for (int rank = own_lane() % (4 * kCopies); rank < kBlocks; rank += 4 * kCopies) {
        send(rank, &halves[half][row][unit / 4 * 4], &arrived[half], units);
      }
      await(&arrived[half], iteration / 2 % 2);
      if (threadIdx.x == 0) arrive_expecting(&arrived[half], kRows * kUnits * 4);
      return;
    }
#endif
    if constexpr (Problem::kIsCooperative) {
      const unsigned turn = turn_of(iteration);
      unsigned* board = problem.board() + (blockIdx.x / kBlocks * 2 + half) * kRows * kUnits;
      if (part % kCopies == 0)
        post_word(board + row * kUnits + unit, scalar::bitcast<unsigned>(value), turn);
      collect(board, turn, halves[half]);
    } else if (part % kCopies == 0) {
      halves[half][row][unit] = value;
    }
    sync_block();
  }

  static void collect(const unsigned* board, unsigned turn, float (&state)[kRows][kDepth]) {
    constexpr int kLooks = (kRows * kUnits + 4 * kThreads - 1) / (4 * kThreads);
    if (threadIdx.x * 4 >= kRows * kUnits) return;
    const auto place = [](int look) {
      return lesser<unsigned>((look * kThreads + threadIdx.x) * 4, kRows * kUnits - 4);
    };
    unsigned words[kLooks][4];
    collect_words(words, board, turn, place);
#pragma unroll
    for (int look = 0; look < kLooks; ++look) {
      Pack<float, 4> values;
#pragma unroll
      for (int at = 0; at < 4; ++at) values.lane[at] = scalar::bitcast<float>(words[look][at]);
      store_pack(&state[place(look) / kUnits][place(look) % kUnits], values);
    }
  }
};

template <class Problem>
inline void run_recurrence(const Problem& problem) {
  using Index = typename Problem::Index;
  constexpr int kRows = Problem::kRows;
  constexpr int kGates = Problem::kGates;
  constexpr int kUnits = Problem::kUnits;
  constexpr int kParts = Problem::kParts;
  constexpr int kWarpUnits = 32 / kParts;
  constexpr int kOwnUnits = Problem::kThreads / kParts;
  constexpr int kPacks = (kUnits + 4 * kParts - 1) / (4 * kParts);
  auto& shared = *reinterpret_cast<
      SharedState<Problem, greater(4 * kParts * kPacks, kOwnUnits * Problem::kBlocks)>*>(
      shared_memory());

  const int part = own_lane() / kWarpUnits;
  const int own_unit = static_cast<int>(blockIdx.x % Problem::kBlocks * kOwnUnits +
                                        threadIdx.x / 32 * kWarpUnits + threadIdx.x % kWarpUnits);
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
    shared.share(problem, static_cast<int>(iteration % 4), part, own_unit,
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
    add_parts<16, kWarpUnits, kRows>(sums);
    problem.step(row, unit, iteration, inputs, sums[0], writes, state);
    inputs = next;
  }
  if (writes) problem.keep(row, unit, problem.trips() - 1, state);
}
