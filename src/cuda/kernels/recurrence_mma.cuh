// A wide recurrence of many rows as one cooperative launch, on the tensor cores. A block has 16
// rows and 16 units, and a thread the cell of one of each. Each warp holds an eighth of the depth
// of the block's weights in registers, and takes just that part of the state from the board.
#pragma once

#include "board.cuh"

template <class Problem>
class MmaRecurrence {
 public:
  explicit MmaRecurrence(const Problem& problem) : problem_(problem) {}

  void run() {
    const Index own_row = static_cast<Index>(blockIdx.x / kBlocks * kSide + threadIdx.x / kSide);
    const int own_unit = first_unit() + static_cast<int>(threadIdx.x % kSide);
    const Index row = lesser<Index>(own_row, problem_.rows() - 1);
    const int unit = lesser(own_unit, kUnits - 1);
    const bool writes = row == own_row && unit == own_unit;
    load_weights();
    await_inputs();

    typename Problem::State state = problem_.initial(row, unit, 0);
    typename Problem::Inputs inputs = problem_.load(row, unit, 0);
    const Index last = problem_.trips() - 1;
    for (Index iteration = 0; iteration <= last; ++iteration) {
      const auto phase = static_cast<int>(iteration % 4);
      unsigned* board = problem_.board() + (blockIdx.x / kBlocks * 2 + phase % 2) * kSide * kPosted;
      post_word(board + threadIdx.x / kSide * kPosted + own_unit,
                round_to_tf32(unit == own_unit ? problem_.fed(state) : 0), turn_of(phase));
      Parts parts = {};
      multiply(parts, board, turn_of(phase));
      const auto next = problem_.load(row, unit, lesser<Index>(iteration + 1, last));
      float sums[kGates] = {};
      add_across_warps(sums, parts);
      problem_.step(row, unit, iteration, inputs, sums, writes, state);
      inputs = next;
    }
    if (writes) problem_.keep(row, unit, last, state);
  }

 private:
  using Index = typename Problem::Index;

  static constexpr int kSide = Problem::kRows;
  static constexpr int kWarps = Problem::kThreads / 32;
  static constexpr int kBlocks = Problem::kBlocks;
  static constexpr int kGates = Problem::kGates;
  static constexpr int kUnits = Problem::kUnits;
  static constexpr int kPosted = kBlocks * kSide;  ///< The units, with those to spare.
  static constexpr int kPacks = (kUnits + 16 * kWarps - 1) / (16 * kWarps);
  static_assert(kSide == 16 && kWarps == 8);

  /// For each gate, the m16n8 fragments of the 16 units in the first eight rows and in the others.
  using Parts = float[kGates][2][4];

  static int first_unit() { return static_cast<int>(blockIdx.x % kBlocks) * kSide; }

  /// A lane has packs of four along the depth, each for two instructions. That is not the order
  /// of a fragment's depth, which does no harm since both operands have it.
  static int depth_of(int pack) {
    return (static_cast<int>(threadIdx.x / 32) * kPacks + pack) * 16 + own_lane() % 4 * 4;
  }

  void load_weights() {
#pragma unroll
    for (int at = 0; at < kPacks * kGates * 2; ++at) {
      const int pack = at / (2 * kGates);
      const int gate = at / 2 % kGates;
      const int half = at % 2;
      const int unit = lesser(first_unit() + half * 8 + own_lane() / 4, kUnits - 1);
      // Rows of weights are padded with zeros to whole packs.
      Pack<float, 4> four = {};
      if (depth_of(pack) < kUnits)
        four = load_pack<4>(problem_.weights(gate, unit) + depth_of(pack));
#pragma unroll
      for (int lane = 0; lane < 4; ++lane)
        weights_[pack][gate][lane / 2][lane % 2 * 2 + half] = round_to_tf32(four.lane[lane]);
    }
  }

  void multiply(Parts& parts, const unsigned* board, unsigned turn) const {
    unsigned words[2 * kPacks][4];
    collect_words(words, board, turn, [](int look) {
      return (look % 2 * 8 + own_lane() / 4) * kPosted + lesser(depth_of(look / 2), kPosted - 4);
    });
    sync_warp();
#pragma unroll
    for (int at = 0; at < 4 * kPacks; ++at) {
      const int pack = at / 4;
      const int pair = at / 2 % 2;
      const int half = at % 2;
      const bool exists = kPosted % (16 * kWarps) == 0 || depth_of(pack) < kPosted;
      const unsigned* from = &words[2 * pack + half][2 * pair];
      const unsigned fed[2] = {exists ? from[0] : 0, exists ? from[1] : 0};
#pragma unroll
      for (int gate = 0; gate < kGates; ++gate)
        mma(Operands<float, float>{}, parts[gate][half], weights_[pack][gate][pair], fed);
    }
  }

  /// Gives each thread the sums of its own cell.
  static void add_across_warps(float (&sums)[kGates], const Parts& parts) {
    auto& shared = *reinterpret_cast<float(*)[kWarps][kGates][kSide * kSide]>(shared_memory());
    const auto swizzled = [](unsigned cell) { return cell ^ cell / 32 % 4 * 8; };
    sync_block();
#pragma unroll
    for (int at = 0; at < 8 * kGates; ++at) {
      const int row = at / 4 % 2 * 8 + own_lane() % 4 * 2 + at % 2;
      const int unit = at / 2 % 2 * 8 + own_lane() / 4;
      shared[threadIdx.x / 32][at / 8][swizzled(row * kSide + unit)] =
          parts[at / 8][at / 4 % 2][at % 4];
    }
    sync_block();
#pragma unroll
    for (int at = 0; at < kWarps * kGates; ++at)
      sums[at % kGates] += shared[at / kGates][at % kGates][swizzled(threadIdx.x)];
  }

  const Problem& problem_;
  unsigned weights_[kPacks][kGates][2][4];
};

template <class Problem>
inline void run_recurrence_mma(const Problem& problem) {
  MmaRecurrence<Problem>(problem).run();
}
