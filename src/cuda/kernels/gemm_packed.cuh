// The TMA kernel for weights of 4 bits. A warpgroup unpacks each step's codes into its stage while
// the others multiply, so no whole matrix of halves ever exists.
#pragma once

#include "gemm_tma.cuh"
#include "weight_piece.cuh"

/// One thread's share of a step's weights. Neighbouring threads share a column, and so a sector.
template <class Problem>
class PackedStep {
 public:
  using Index = typename Problem::Index;

  PackedStep(const Problem& problem, Index first_column, int step) {
    constexpr int kStepsAhead = 8;
    constexpr int kColumnPieces = Problem::kDepth / Piece::kWeights;
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const Index column = lesser<Index>(first_column + column_of(turn), problem.columns() - 1);
      const int piece = step * kPieces + own_piece();
      const auto* codes =
          reinterpret_cast<const Words*>(problem.b(0) + column * problem.b_stride());
      pieces_[turn].words = codes[piece];
      pieces_[turn].scaling.load(problem, false, column, piece);
      if (piece % 8 == 0 && piece + kStepsAhead * kPieces < kColumnPieces)
        prefetch_line(codes + piece + kStepsAhead * kPieces);
    }
  }

  template <class Tile>
  void unpack(Tile& tile) const {
    constexpr int kRuns = Piece::kWeights / Piece::kRun;
#pragma unroll
    for (int at = 0; at < kTurns * kRuns; ++at) {
      const int depth = own_piece() * Piece::kWeights + at % kRuns * Piece::kRun;
      auto* to = &tile.lines[column_of(at / kRuns)][Tile::place(column_of(0), depth)];
      *reinterpret_cast<Words*>(to) = pieces_[at / kRuns].in_order(at % kRuns);
    }
  }

 private:
  using Piece = WeightPiece<Problem>;
  using Words = typename Piece::Words;

  static constexpr int kPieces = DepthCursor<Problem>::kStep / Piece::kWeights;  ///< Of a column.
  static constexpr int kTurns = Problem::kTileColumns * kPieces / 128;

  static int own_piece() { return static_cast<int>(threadIdx.x % kPieces); }
  static int column_of(int turn) {
    return turn * (128 / kPieces) + static_cast<int>(threadIdx.x % 128 / kPieces);
  }

  Piece pieces_[kTurns];
};
