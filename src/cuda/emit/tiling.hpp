// The ways to cut a matrix product into blocks, ranked by a rough model of their time.
#pragma once

#include <compare>
#include <cstdint>
#include <vector>

#include "cuda/emit/launch.hpp"

namespace hotloop::cuda {

enum class GemmKernel : uint8_t {
  Plain,     ///< gemm_portable.cuh, without tensor cores.
  Portable,  ///< The same, with `mma.sync`.
  Tma,       ///< gemm_tma.cuh, with `mma.sync`.
  Wgmma,     ///< The same, with `wgmma`.
};

/// How the TMA kernel's stages hold a convolution's taps along the width. By default one by one.
struct Strip {
  int taps = 1;
  int halo = 0;  ///< The pixels from the first tap to the last.
  auto operator<=>(const Strip&) const = default;

  int halo_rows() const { return (halo + 7) / 8 * 8; }  ///< That a stage has beyond its tile's.
};

struct Tiling {
  GemmKernel kernel;
  int rows;
  int columns;
  int splits;  ///< The split-K factor: the parts that the depth is cut into.
  int blocks;  ///< That fit on a multiprocessor.
  int stages = 0;
  int step_bytes = 128;  ///< The most depth that a stage holds.
  int padding = 0;       ///< As in GemmSizes.
  Strip strip = {};
  bool unpacks = false;  ///< As in GemmSizes.
  auto operator<=>(const Tiling&) const = default;

  bool has_tma() const { return kernel >= GemmKernel::Tma; }

  /// How many warps share the columns. Square shares need the fewest reads of shared memory.
  int warps_across() const;

  int threads() const;
  size_t shared_bytes() const;

  /// What a multiplying thread raises its registers to, or 0 if it has enough at launch.
  int raised_registers() const;
};

struct GemmSizes {
  int64_t batches;
  int64_t rows;
  int64_t columns;
  int64_t steps;             ///< Of up to 128 bytes of depth.
  int padding = 0;           ///< The rows and columns that transposed operands add to a tile.
  Strip strip = {};          ///< That a tiling may have.
  int64_t lines = 0;         ///< Of the images, if it may.
  bool has_doubles = false;  ///< Whose sums take twice the registers.
  bool unpacks = false;      ///< The weights are packed, and a whole warpgroup feeds the stages.
  bool operator==(const GemmSizes&) const = default;

  int64_t tiles(const Tiling& tiling) const;
};

/// The `count` most promising, best first, in a program of this `width`.
std::vector<Tiling> best_tilings(GemmKernel kernel, const GemmSizes& sizes,
                                 const Capabilities& device, double width, size_t count);

/// Infinite if the depth cannot be split so at these sizes.
double cycles_of(const Tiling& tiling, const GemmSizes& sizes, const Capabilities& device);

}  // namespace hotloop::cuda
