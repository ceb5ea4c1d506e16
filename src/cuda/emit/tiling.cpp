#include "cuda/emit/tiling.hpp"

#include <algorithm>
#include <cmath>

#include "cuda/emit/code.hpp"

namespace hotloop::cuda {
namespace {

constexpr int64_t kPatchBytes = 16 * 32 * 4;
constexpr size_t kBarrierBytes = 1024;  // With the padding that aligns the stages.
constexpr int kMostStages = 8;

/// The driver keeps this much of a multiprocessor's shared memory for each block.
constexpr size_t kReservedBytes = 1024;

// The model of the `wgmma` kernel, in cycles. It is fitted on an H100 to the time that each tiling
// adds to whole models, which ranks them quite differently from their time alone.
constexpr double kSumsPerCycle = 32;     ///< That the tensor cores take through one step.
constexpr double kL2BytesPerCycle = 47;  ///< For each multiprocessor, when all are loading.
constexpr double kLoadLatency = 1570;    ///< Of one stage, through TMA.
constexpr double kPatchCycles = 610;     ///< A warp's epilogue on one patch.
constexpr double kSplitKCycles = 590;    ///< To start a cluster's exchange of partial sums.
constexpr double kSplitKBytesPerCycle = 14;
constexpr double kCrowdedEpilogue =
    1.55;  ///< Two large blocks side by side are short of registers.
constexpr double kLostOverlapAlone = 2150;  ///< No other kernel's block fits beside this one.
constexpr double kLostOverlapFull = 2700;   ///< It holds every place for a block on the chip.
constexpr double kChargePerBranch = 3;      ///< For the room that it takes from other branches.
constexpr double kMostCharge = 4;
constexpr int kClusteredElevenths = 10;  ///< Of the multiprocessors, that large clusters can use.

// The model of the portable kernel, in cycles, fitted on an H100 as well.
constexpr double kPortableSumsPerCycle = 16;
constexpr double kPortableLineCycles = 3;  ///< To copy 128 bytes of an operand.
constexpr double kPortableLeastWaves =
    1.6;                                  ///< A block alone on a multiprocessor hides no latency.
constexpr double kPortableIdleSteps = 2;  ///< Filling the pipeline, and the epilogue.
constexpr double kPortableSplitKCycles = 4000;  ///< The kernel that adds up the parts.

struct Shape {
  int rows;
  int columns;
  int blocks;
};

constexpr Shape kWgmmaShapes[] = {
    {64, 32, 2},   {64, 64, 2},   {64, 64, 1},  {64, 96, 2},  {64, 128, 2},  {64, 128, 1},
    {128, 32, 2},  {128, 64, 2},  {128, 64, 1}, {128, 96, 2}, {128, 128, 2}, {128, 128, 1},
    {128, 192, 1}, {128, 256, 1}, {256, 32, 2}, {256, 64, 1}, {256, 96, 1},  {256, 128, 1}};
constexpr Shape kPortableShapes[] = {
    {32, 64, 2}, {64, 32, 2}, {64, 64, 2}, {128, 64, 2}, {128, 128, 1}};
constexpr int kWgmmaSplits[] = {1, 2, 3, 4, 6, 8};
constexpr int kPortableSplits[] = {1, 2, 4, 8, 16, 32, 64, 128, 256, 512};

int multiplying_warps(const Tiling& tiling) { return tiling.rows == 64 ? 4 : 8; }
int64_t patches(const Tiling& tiling) { return tiling.rows / 16 * (tiling.columns / 32); }

double blocks_of(const Tiling& tiling, const GemmSizes& sizes) {
  return static_cast<double>(sizes.tiles(tiling) * tiling.splits);
}

/// The share of the chip's places for blocks that it holds.
double room_of(const Tiling& tiling, const GemmSizes& sizes, const Capabilities& device) {
  return std::min(blocks_of(tiling, sizes) / (tiling.blocks * device.multiprocessors), 1.0);
}

/// In cycles, between other kernels.
double wgmma_cost(const Tiling& tiling, const GemmSizes& sizes, const Capabilities& device) {
  const bool is_alone = tiling.blocks == 1;
  const double blocks = blocks_of(tiling, sizes);
  const double fill = std::min(blocks / device.multiprocessors, 1.0);
  const int usable =
      device.multiprocessors * (is_alone && tiling.splits > 2 ? kClusteredElevenths : 11) / 11;
  double waves = std::max(std::ceil(blocks / usable), 1.0);
  // Blocks start wherever the kernel before has left a place, so some share a multiprocessor even
  // when there are enough for all.
  if (!is_alone && waves == 1) waves += fill / 2;

  // A step is bound by the tensor cores, by the way from L2, or by its latency.
  const double area = tiling.rows * tiling.columns;
  const double in_flight = (tiling.stages - 1) * std::min<double>(waves, tiling.blocks);
  const double step = std::max({area / kSumsPerCycle,
                                (tiling.rows + tiling.columns) * 128 * fill / kL2BytesPerCycle,
                                kLoadLatency / in_flight});
  const double main = step * static_cast<double>(ceil_div(sizes.steps, tiling.splits));

  const int64_t turns =
      ceil_div(patches(tiling), int64_t{multiplying_warps(tiling)} * tiling.splits);
  double end = kPatchCycles * static_cast<double>(turns) +
               (tiling.splits > 1 ? kSplitKCycles + area * 4 / kSplitKBytesPerCycle : 0);
  if (!is_alone && area >= 128 * 128) end *= kCrowdedEpilogue;

  // Its neighbours' prologues overlap with it only where it leaves them room.
  const double lost_overlap =
      (is_alone ? kLostOverlapAlone : 0) + kLostOverlapFull * room_of(tiling, sizes, device);
  return waves * (main + end) + lost_overlap;
}

/// Adds a charge for the room that it takes from other branches. The tiling that is fastest in a
/// chain often takes twice the blocks to gain a tenth.
double wgmma_cost_among_branches(const Tiling& tiling, const GemmSizes& sizes,
                                 const Capabilities& device, double width) {
  const double charge = std::min(kChargePerBranch * (width - 1), kMostCharge);
  return wgmma_cost(tiling, sizes, device) * (1 + charge * room_of(tiling, sizes, device));
}

double portable_cost(const Tiling& tiling, const GemmSizes& sizes, const Capabilities& device) {
  const double step = tiling.rows * tiling.columns / kPortableSumsPerCycle +
                      (tiling.rows + tiling.columns) * kPortableLineCycles;
  const auto waves =
      static_cast<double>(ceil_div(sizes.tiles(tiling) * tiling.splits, device.multiprocessors));
  const auto steps = static_cast<double>(ceil_div(sizes.steps, tiling.splits));
  return std::max(waves, kPortableLeastWaves) * (steps + kPortableIdleSteps) * step +
         (tiling.splits > 1 ? kPortableSplitKCycles : 0);
}

size_t stage_bytes(const Tiling& tiling) {
  const auto lines = static_cast<size_t>(tiling.rows) + tiling.columns;
  // A portable tile is padded by 16 bytes a row, or by 8 elements for each place in the depth.
  return tiling.wgmma ? lines * 128 : lines * 144 + 1024;
}

/// Gives a tiling that has no stages as many as fit, and says whether that is enough.
bool fit_stages(Tiling& tiling, const Capabilities& device) {
  const size_t budget =
      tiling.wgmma ? (device.shared_bytes + kReservedBytes) / tiling.blocks - kReservedBytes
                   : device.shared_bytes;
  const size_t left = budget - std::min(budget, tiling.shared_bytes());
  tiling.stages =
      std::min(static_cast<int>(left / stage_bytes(tiling)), tiling.wgmma ? kMostStages : 3);
  return tiling.stages >= 2;
}

/// Whether there is depth to share out, and room for `crowding` times as many blocks as is best.
bool can_split(const Tiling& tiling, const GemmSizes& sizes, const Capabilities& device,
               int crowding) {
  if (tiling.splits == 1) return true;
  const int64_t room = int64_t{tiling.wgmma ? tiling.blocks : 4} * device.multiprocessors;
  return (tiling.wgmma ? 2 : 4) * tiling.splits <= sizes.steps &&
         sizes.tiles(tiling) * tiling.splits <= crowding * room;
}

/// With no stages yet.
std::vector<Tiling> every_tiling(bool wgmma) {
  std::vector<Tiling> tilings;
  for (const Shape& shape : wgmma ? std::span<const Shape>(kWgmmaShapes) : kPortableShapes) {
    for (const int splits : wgmma ? std::span<const int>(kWgmmaSplits) : kPortableSplits) {
      const Tiling tiling{wgmma, shape.rows, shape.columns, splits, shape.blocks};
      if (!wgmma || splits <= patches(tiling)) tilings.push_back(tiling);
    }
  }
  return tilings;
}

}  // namespace

int Tiling::raised_registers() const { return wgmma && rows * columns > 128 * 192 ? 232 : 0; }

int Tiling::threads() const {
  if (!wgmma) return rows * columns > 64 * 128 ? 256 : 128;
  return 32 * multiplying_warps(*this) + (raised_registers() != 0 ? 128 : 32);
}

size_t Tiling::shared_bytes() const {
  if (!wgmma) return stages * stage_bytes(*this);
  const int64_t inbox = splits > 1 ? ceil_div(patches(*this), splits) * splits : 0;
  return stages * stage_bytes(*this) + (multiplying_warps(*this) + inbox) * kPatchBytes +
         kBarrierBytes;
}

int64_t GemmSizes::tiles(const Tiling& tiling) const {
  return batches * ceil_div(rows, tiling.rows) * ceil_div(columns, tiling.columns);
}

double cycles_of(const Tiling& tiling, const GemmSizes& sizes, const Capabilities& device) {
  if (!can_split(tiling, sizes, device, 4)) return INFINITY;
  return (tiling.wgmma ? wgmma_cost : portable_cost)(tiling, sizes, device);
}

std::vector<Tiling> best_tilings(bool wgmma, const GemmSizes& sizes, const Capabilities& device,
                                 double width, size_t count) {
  static const std::array kTilings = {every_tiling(false), every_tiling(true)};
  std::vector<std::pair<double, Tiling>> ranks;
  ranks.reserve(kTilings[1].size());
  for (Tiling tiling : kTilings[wgmma ? 1 : 0]) {
    if (!can_split(tiling, sizes, device, 1) || !fit_stages(tiling, device)) continue;
    ranks.emplace_back(wgmma ? wgmma_cost_among_branches(tiling, sizes, device, width)
                             : portable_cost(tiling, sizes, device),
                       tiling);
  }
  std::vector<Tiling> best;
  for (auto next = ranks.begin(); next != ranks.end() && best.size() < count; ++next) {
    std::iter_swap(next, std::min_element(next, ranks.end()));
    best.push_back(next->second);
  }
  return best;
}

}  // namespace hotloop::cuda
