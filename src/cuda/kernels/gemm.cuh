// What the two matrix kernels share. Both compute an implicit GEMM: rows are output pixels, and
// the depth runs through the channels of each tap in turn. A matmul is the case of one tap, and
// a convolution's groups are its batch.
#pragma once

#include "epilogue.cuh"

/// Where a row's window starts in the image, which may be in the padding.
template <class Index>
struct Window {
  Index image;
  Index y;
  Index x;
};

/// A place in the depth, which moves `kStepBytes` a step.
template <class Problem>
struct DepthCursor {
  using Index = typename Problem::Index;
  static constexpr int kStep = Problem::kStepBytes / sizeof(typename Problem::Element);

  Index channel;
  int tap_x = 0;
  int tap_y = 0;

  DepthCursor(const Problem& problem, Index step) : channel(step * kStep) {
    if constexpr (Problem::kIsConv) {
      const auto tap = static_cast<int>(problem.tap_of(step));
      channel -= tap * problem.steps_a_tap() * kStep;
      tap_y = static_cast<int>(problem.row_of_tap(tap));
      tap_x = tap - tap_y * static_cast<int>(problem.taps_x());
    }
  }

  void advance(const Problem& problem) {
    channel += kStep;
    if constexpr (Problem::kIsConv) {
      if (channel < problem.depth()) return;
      channel = 0;
      if (++tap_x < problem.taps_x()) return;
      tap_x = 0;
      ++tap_y;
    }
  }
};
