// A product of up to 16 rows with constant weights, whose time is that of reading the weights.
//
// A warp has 16 columns and a share of the depth. Each thread copies its own pieces of two columns
// into a ring in shared memory, several turns ahead, so the loop needs no barrier. The first turns
// are on their way while the kernel before is still running. On tensor cores the weights are the
// left operand, whose 16 rows leave no part of an instruction idle. With a twin, the last 8 of a
// warp's columns are the twin's, for the same 8 results.
#pragma once

#include "epilogue.cuh"
#include "reduce.cuh"
#include "weight_piece.cuh"

template <class Problem>
class Gemv {
 public:
  explicit Gemv(const Problem& problem)
      : problem_(problem), shared_(*reinterpret_cast<Shared*>(shared_memory())) {}

  void run() {
    Scaling scalings[kStages][2];
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage) start(stage, stage, scalings[stage]);
    problem_.prefetch_constants();
    await_inputs();
    const typename Problem::Inputs first_inputs = load_inputs(static_cast<int>(threadIdx.x));
    const T* rows = stage_rows();

    Sums sums = {};
#pragma unroll 1
    for (int first = 0; first < kTurns; first += kStages) {
#pragma unroll
      for (int stage = 0; stage < kStages; ++stage) {
        const int turn = first + stage;
        if (kTurns % kStages != 0 && turn >= kTurns) break;
        await_copies<kStages - 1>();
        const Piece pieces[2] = {{shared_.ring[stage][0][threadIdx.x], scalings[stage][0]},
                                 {shared_.ring[stage][1][threadIdx.x], scalings[stage][1]}};
        start(turn + kStages, stage, scalings[stage]);
        if (kIsWhole || piece_at(turn) / 4 * 4 < kPieces)
          multiply(sums, pieces, rows, piece_at(turn));
      }
    }
    share(sums);
    finish(first_inputs);
  }

 private:
  using Index = typename Problem::Index;
  using T = typename Problem::Element;
  using Piece = WeightPiece<Problem>;
  using Scaling = typename Piece::Scaling;
  using Words = typename Piece::Words;

  static constexpr int kThreads = Problem::kThreads;
  static constexpr int kRows = Problem::kRows;
  static constexpr int kDepth = Problem::kDepth;
  static constexpr int kStages = Problem::kStages;
  static constexpr int kLanes = Problem::kLanes;
  static constexpr int kRun = Piece::kRun;
  static constexpr int kTeam = kThreads / 32 / (Problem::kColumns / 16);  ///< Warps to a column.
  static constexpr int kPieces = kDepth / Piece::kWeights;
  static constexpr int kTurns = (kPieces + 4 * kTeam - 1) / (4 * kTeam);
  static constexpr bool kIsWhole = kPieces % (4 * kTeam) == 0;
  static constexpr int kWarpResults = Problem::kHasTwin ? 8 : 16;
  static constexpr int kResults = Problem::kColumns / 16 * kWarpResults;
  static constexpr int kPacks = kResults / kLanes;

  /// Plainly, one for each row and column. Otherwise two fragments for each 8 rows, which take
  /// turns so that neither waits for itself.
  struct Sums {
    float of[Problem::kPlainly ? kRows : kRows / 4][Problem::kPlainly ? 2 : 4];
  };

  /// The rows come last, so that a launch gives them only the room that they need.
  struct Shared {
    float parts[kThreads / 32][greater(kRows, 4)][16];  ///< Before that, the prologue's scratch.
    Words ring[kStages][2][kThreads];
    T rows[kDepth];
  };

  static int warp() { return static_cast<int>(threadIdx.x / 32); }
  static int piece_at(int turn) { return (turn * kTeam + warp() % kTeam) * 4 + own_lane() % 4; }
  static Index first_column() { return static_cast<Index>(blockIdx.x) * kResults; }

  void start(int turn, int stage, Scaling (&scalings)[2]) {
    if (turn < kTurns) {
      const int piece = kIsWhole ? piece_at(turn) : lesser(piece_at(turn), kPieces - 1);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const bool of_twin = half * 8 == kWarpResults;
        const Index column = lesser<Index>(first_column() + warp() / kTeam * kWarpResults +
                                               half * 8 % kWarpResults + own_lane() / 4,
                                           problem_.columns() - 1);
        const auto* weights =
            (of_twin ? problem_.twin(0) : problem_.b(0)) + column * problem_.b_stride();
        stream_async(&shared_.ring[stage][half][threadIdx.x],
                     reinterpret_cast<const Words*>(weights) + piece,
                     piece == piece_at(turn) ? 16 : 0);
        scalings[half].load(problem_, of_twin, column, piece);
      }
    }
    commit_copies();
  }

  Index row_stride() const { return Problem::kStagesRows ? kDepth : problem_.a_stride(); }

  const T* stage_rows() {
    if constexpr (Problem::kHasPrologue) {
      problem_.prologue(shared_.rows);
    } else if constexpr (Problem::kStagesRows) {
      constexpr int kChunk = 16 / sizeof(T);
      for (Index row = 0; row < problem_.rows(); ++row) {
#pragma unroll 4
        for (int at = static_cast<int>(threadIdx.x) * kChunk; at < kDepth;
             at += kThreads * kChunk) {
          store_pack(&shared_.rows[0] + row * kDepth + at,
                     load_pack<kChunk>(problem_.a(0) + row * problem_.a_stride() + at));
        }
      }
    } else {
      return problem_.a(0);
    }
    sync_block();
    return shared_.rows;
  }

  /// The elements of a row that meet a run of the weights. Past the depth they are zeros.
  Pack<T, kRun> run_of(const T* rows, int row, int piece, int run) const {
    if (!kIsWhole && piece >= kPieces) return {};

    const Index line = lesser<Index>(row, problem_.rows() - 1);
    return load_pack<kRun>(rows + line * row_stride() + piece * Piece::kWeights + run * kRun);
  }

  void multiply(Sums& sums, const Piece (&pieces)[2], const T* rows, int piece) const {
#pragma unroll
    for (int run = 0; run < Piece::kWeights / kRun; ++run) {
      if constexpr (Problem::kPlainly) {
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          const Pack<T, kRun> elements = run_of(rows, row, piece, run);
#pragma unroll
          for (int half = 0; half < 2; ++half) {
            float dot = 0;
#pragma unroll
            for (int at = 0; at < kRun; ++at) {
              dot += pieces[half].unscaled(run, at) * scalar::cast<float>(elements.lane[at]);
            }
            sums.of[row][half] += dot * pieces[half].scale(run);
          }
        }
      } else {
        const Words upper = pieces[0].pairs(run);
        const Words lower = pieces[1].pairs(run);
#pragma unroll
        for (int first = 0; first < kRows; first += 8) {
          const Words elements = Piece::like_pairs(
              scalar::bitcast<Words>(run_of(rows, first + own_lane() / 4, piece, run)));
#pragma unroll
          for (int at = 0; at < 4; at += 2) {
            mma(Operands<T, T>{}, sums.of[first / 4 + at / 2],
                {upper.lane[at], lower.lane[at], upper.lane[at + 1], lower.lane[at + 1]},
                {elements.lane[at], elements.lane[at + 1]});
          }
        }
      }
    }
  }

  /// Puts the warp's sums where the whole block can read them.
  void share(Sums& sums) {
    auto& parts = shared_.parts[warp()];
    const int group = own_lane() / 4;
    const int member = own_lane() % 4;
    if constexpr (Problem::kPlainly) {
#pragma unroll
      for (int at = 0; at < 2 * kRows; ++at) {
        float sum = sums.of[at / 2][at % 2];
        for (int mask = 1; mask < 4; mask *= 2) sum += exchange(sum, mask);
        if (member == 0) parts[at / 2][at % 2 * 8 + group] = sum;
      }
    } else {
#pragma unroll
      for (int first = 0; first < kRows; first += 8) {
#pragma unroll
        for (int at = 0; at < 4; ++at) {
          parts[first + 2 * member + at % 2][at / 2 * 8 + group] =
              sums.of[first / 4][at] + sums.of[first / 4 + 1][at];
        }
      }
    }
    sync_block();
  }

  // An item is one pack of columns in one row.
  Index pack_of(int item) const { return first_column() / kLanes + item % kPacks; }
  bool exists(int item) const {
    return item / kPacks < problem_.rows() && pack_of(item) < problem_.columns() / kLanes;
  }

  typename Problem::Inputs load_inputs(int item) const {
    return exists(item) ? inputs_at<Problem, Index>(problem_, 0, item / kPacks, pack_of(item))
                        : typename Problem::Inputs{};
  }

  void finish(typename Problem::Inputs inputs) const {
    for (int item = static_cast<int>(threadIdx.x); item < kRows * kPacks; item += kThreads) {
      if (!exists(item)) continue;
      if (item >= kThreads) inputs = load_inputs(item);
      const int column = item % kPacks * kLanes;
      const auto total = [&](int offset) {
        Pack<float, kLanes> sums = {};
#pragma unroll
        for (int member = 0; member < kTeam; ++member) {
          const auto& row = shared_.parts[column / kWarpResults * kTeam + member][item / kPacks];
          const auto part = load_pack<kLanes>(&row[column % kWarpResults + offset]);
          for (int lane = 0; lane < kLanes; ++lane) sums.lane[lane] += part.lane[lane];
        }
        return sums;
      };
      problem_.finish(0, item / kPacks, pack_of(item), inputs, total(0), total(kWarpResults % 16));
    }
  }

  const Problem& problem_;
  Shared& shared_;
};
