// The matrix kernel for every architecture, and for operands in either orientation. A block has one
// tile of the result and one part of the depth, which it copies a few stages ahead.
#pragma once

#include "gemm.cuh"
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
  struct Stage {
    Tile<T, Problem::kTileRows, Cursor::kStep, Problem::kAAlongDepth> a;
    Tile<Weight, Problem::kTileColumns, Cursor::kStep, Problem::kBAlongDepth> b;
  };
  auto* stages = reinterpret_cast<Stage*>(shared_memory());

  if (static_cast<Index>(blockIdx.x) >= problem.tiles()) return;  // A size is below its bound.
  Corner<Index> tile = problem.locate(blockIdx.x);
  const T* a = problem.a(tile.batch);
  const Weight* b = problem.b(tile.batch);
  const Index steps_a_part = (problem.steps() + gridDim.y - 1) / gridDim.y;
  const Index first = steps_a_part * static_cast<Index>(blockIdx.y);
  const Index count = lesser<Index>(steps_a_part, problem.steps() - first);
  Cursor cursor(problem, first);

  const auto fill = [&]<class U>(auto& to, const U* from, Index stride, Index start, Index size) {
    if (to.kAlongDepth) {
      to.template fill<kThreads>(problem.depth() - cursor.channel, [&](int line) {
        return Line<U>{from + ((start + line) * stride + cursor.channel), start + line < size};
      });
    } else {
      to.template fill<kThreads>(size - start, [&](int line) {
        const Index depth = cursor.channel + line;
        return Line<U>{from + (depth * stride + start), depth < problem.depth()};
      });
    }
  };
  const auto copy_step = [&](Index step) {
    if (step < count) {
      Stage& stage = stages[step % kStages];
      const Weight* taps = b;
      if constexpr (Problem::kIsConv) {
        taps += problem.tap_offset(cursor.tap_y, cursor.tap_x);
        stage.a.template fill<kThreads>(problem.depth() - cursor.channel, [&](int line) {
          const Window<Index> window = problem.window(tile.row + line);
          const Index y = window.y + cursor.tap_y * Problem::kDilationY;
          const Index x = window.x + cursor.tap_x * Problem::kDilationX;
          const bool inside = tile.row + line < problem.rows() && y >= 0 && y < problem.height() &&
                              x >= 0 && x < problem.width();
          return Line<T>{a + (problem.pixel_offset(window.image, y, x) + cursor.channel), inside};
        });
      } else {
        fill(stage.a, a, problem.a_stride(), tile.row, problem.rows());
      }
      fill(stage.b, taps, problem.b_stride(), tile.column, problem.columns());
      cursor.advance(problem);
    }
    commit_copies();
  };

  const int warp = static_cast<int>(threadIdx.x / 32);
  const int row = warp % kWarpsDown * kWarpRows;
  const int column = warp / kWarpsDown * kWarpColumns;
  Sum sums[kWarpRows / 16][kWarpColumns / 2] = {};
  await_inputs();
  for (int step = 0; step < kStages - 1; ++step) copy_step(step);
  for (Index step = 0; step < count; ++step) {
    await_copies<kStages - 2>();
    sync_block();
    copy_step(step + kStages - 1);
    const Stage& stage = stages[step % kStages];
    multiply_tiles<Problem::kPlainly>(sums, stage.a, row, stage.b, column);
  }
  sync_block();

  // With split-K, each part is a batch of its own to the epilogue.
  tile = {tile.batch + static_cast<Index>(blockIdx.y) * problem.batches(), tile.row + row,
          tile.column + column};
  PatchWriter<Problem> writer(problem, reinterpret_cast<Sum*>(stages) + warp * kPatchSums);
  writer.load(tile);
  writer.finish_all(tile, 16, sums);
}
