// The ways to cut a matrix product into blocks, ranked by a rough model of their time.
#pragma once

#include <compare>
#include <cstdint>
#include <vector>

#include "cuda/emit/launch.hpp"

namespace hotloop::cuda {

struct Tiling {
  bool wgmma;  ///< For gemm_hopper.cuh, and not gemm_portable.cuh.
  int rows;
  int columns;
  int splits;  ///< The split-K factor: the parts that the depth is cut into.
  int blocks;  ///< That fit on a multiprocessor.
  int stages = 0;
  auto operator<=>(const Tiling&) const = default;

  int threads() const;
  size_t shared_bytes() const;

  /// What a multiplying thread raises its registers to, or 0 if it has enough at launch.
  int raised_registers() const;
};

struct GemmSizes {
  int64_t batches;
  int64_t rows;
  int64_t columns;
  int64_t steps;  ///< Of up to 128 bytes of depth.

  int64_t tiles(const Tiling& tiling) const;
};

/// The `count` most promising, best first, in a program of this `width`.
std::vector<Tiling> best_tilings(bool wgmma, const GemmSizes& sizes, const Capabilities& device,
                                 double width, size_t count);

/// Infinite if the depth cannot be split so at these sizes.
double cycles_of(const Tiling& tiling, const GemmSizes& sizes, const Capabilities& device);

}  // namespace hotloop::cuda
