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
  const auto copy_step = [&](auto& to_a, auto& to_b) {
    const Weight* taps = b;
    if constexpr (Problem::kIsConv) {
      taps += problem.tap_offset(cursor.tap_y, cursor.tap_x);
      to_a.template fill<kThreads>(problem.depth() - cursor.channel, [&](int line) {
        const Window<Index> window = problem.window(tile.row + line);
        const Index y = window.y + cursor.tap_y * problem.dilation_y();
        const Index x = window.x + cursor.tap_x * problem.dilation_x();
        const bool inside = tile.row + line < problem.rows() && y >= 0 && y < problem.height() &&
                            x >= 0 && x < problem.width();
        // As two terms, the first is worked out only once, and the second is every line's.
        const Index corner = problem.pixel_offset(window.image, window.y, window.x);
        const Index tap = problem.pixel_offset(0, y - window.y, x - window.x);
        return Line<T>{a + (corner + (tap + cursor.channel)), inside};
      });
    } else {
      fill(to_a, a, problem.a_stride(), tile.row, problem.rows());
    }
    fill(to_b, taps, problem.b_stride(), tile.column, problem.columns());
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
#pragma unroll 1
  for (Index step = 1 - kStages, filled = 0; step < count; ++step) {
    if (step >= 0) {
      await_copies<kStages - 2>();
      sync_block();
    }
    if (step + kStages - 1 < count) copy_step(stages[filled].a, stages[filled].b);
    commit_copies();
    filled = filled + 1 < kStages ? filled + 1 : 0;
    if (step >= 0) multiply(stages[filled]);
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
