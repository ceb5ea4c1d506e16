// The matrix kernel for every architecture, and for operands in either orientation. A block has one
// tile of the result and one part of the depth, which it copies a few stages ahead.
#pragma once

#include "readers.cuh"
#include "warp_product.cuh"

template <class Problem>
inline void run_portable_gemm(const Problem& problem) {
  using Index = typename Problem::Index;
  using T = typename Problem::Element;
  using Weight = typename Problem::Weight;
  using Sum = typename Problem::Sum;
  using Cursor = DepthCursor<Problem>;
  constexpr int kThreads = Problem::kThreads;
  constexpr int kStages = Problem::kStages;
  constexpr int kWarpsDown = kThreads / 32 / Problem::kWarpsAcross;
  constexpr int kWarpRows = Problem::kTileRows / kWarpsDown;
  constexpr int kWarpColumns = Problem::kTileColumns / Problem::kWarpsAcross;
  using A = Tile<T, Problem::kTileRows, Cursor::kStep, Problem::kAAlongDepth, Banks::Swizzled>;
  using B =
      Tile<Weight, Problem::kTileColumns, Cursor::kStep, Problem::kBAlongDepth, Banks::Swizzled>;
  struct Stage {
    A a;
    B b;
  };
  auto* stages = reinterpret_cast<Stage*>(shared_memory());

  if (static_cast<Index>(blockIdx.x) >= problem.tiles()) return;  // A size is below its bound.
  Corner<Index> tile = problem.locate(blockIdx.x);
  const Index steps_a_part = (problem.steps() + gridDim.y - 1) / gridDim.y;
  const Index first = steps_a_part * static_cast<Index>(blockIdx.y);
  const Index count = lesser<Index>(steps_a_part, problem.steps() - first);
  Cursor cursor(problem, first);

  const auto a = [&] {
    if constexpr (Problem::kIsConv) {
      return ImageReader<Problem, A>(problem, problem.a(tile.batch), tile.row);
    } else {
      return MatrixReader<Problem, A>(problem.a(tile.batch), problem.a_stride(), tile.row,
                                      problem.rows());
    }
  }();
  const MatrixReader<Problem, B> b(problem.b(tile.batch), problem.b_stride(), tile.column,
                                   problem.columns());
  const auto copy_step = [&](auto& to_a, auto& to_b) {
    if constexpr (Problem::kIsConv) {
      a.copy(to_a, problem, cursor);
      b.copy(to_b, problem, cursor.channel, problem.tap_offset(cursor.tap_y, cursor.tap_x));
    } else {
      a.copy(to_a, problem, cursor.channel);
      b.copy(to_b, problem, cursor.channel);
    }
    cursor.advance(problem);
  };

  const int warp = static_cast<int>(threadIdx.x / 32);
  const int row = warp % kWarpsDown * kWarpRows;
  const int column = warp / kWarpsDown * kWarpColumns;
  Sum sums[kWarpRows / 16][kWarpColumns / 2] = {};
  const auto multiply = [&](const Stage& stage) {
    multiply_tiles<Problem::kPlainly>(sums, stage.a, row, stage.b, column);
  };
  await_inputs();
#ifdef HAS_ASYNC_COPY
  const auto refill = [&](int stage, Index step) {
    if (step < count) copy_step(stages[stage].a, stages[stage].b);
    commit_copies();
  };
#pragma unroll 1
  for (int stage = 0; stage < kStages; ++stage) refill(stage, stage);
  await_copies<kStages - 1>();
  sync_block();

  // Each slice of the depth is read while the one before is multiplied, across stages too.
  constexpr int kSlice = 2 * A::kChunk;
  Fragments<kWarpRows / 16, kWarpColumns / 2> next;
  const auto read_slice = [&](int stage, int depth) {
    if constexpr (!Problem::kPlainly) {
      const auto before = next;
      next.load(stages[stage].a, row, stages[stage].b, column, depth);
      before.add_to(Operands<T, Weight>{}, sums);
    }
  };
  if constexpr (!Problem::kPlainly) next.load(stages[0].a, row, stages[0].b, column, 0);
  int stage = 0;
#pragma unroll 1
  for (Index step = 0; step < count; ++step) {
    if constexpr (Problem::kPlainly) multiply(stages[stage]);
#pragma unroll
    for (int depth = kSlice; depth < Cursor::kStep; depth += kSlice) read_slice(stage, depth);
    const int spent = stage;
    stage = stage + 1 < kStages ? stage + 1 : 0;
    await_copies<kStages - 2>();
    sync_block();
    read_slice(stage, 0);
    refill(spent, step + kStages);
  }
#else
  typename A::template InFlight<kThreads> next_a;
  typename B::template InFlight<kThreads> next_b;
#pragma unroll 1
  for (Index step = -1; step < count; ++step) {
    if (step + 1 < count) copy_step(next_a, next_b);
    if (step >= 0) multiply(stages[step & 1]);
    if (step + 1 == count) break;
    next_a.land(stages[~step & 1].a);
    next_b.land(stages[~step & 1].b);
    sync_block();
  }
#endif
  sync_block();

  // With split-K, each part is a batch of its own to the epilogue.
  tile = {tile.batch + static_cast<Index>(blockIdx.y) * problem.batches(), tile.row + row,
          tile.column + column};
  PatchWriter<Problem> writer(problem, reinterpret_cast<Sum*>(stages) + warp * kPatchSums);
  writer.load(tile);
  writer.finish_all(tile, 16, sums);
}
