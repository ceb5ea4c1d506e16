#include "cuda/emit/tiling.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <tuple>

#include "cuda/emit/code.hpp"

namespace hotloop::cuda {
namespace {

constexpr int64_t kPatchBytes = 16 * 32 * 4;
constexpr size_t kBarrierBytes = 1024;  // With the padding that aligns the stages.
constexpr int kMostStages = 8;

constexpr int kMostPortableStages = 4;
constexpr int kWidestForStrips = 128;

/// With fewer, shorter steps keep more of the loads in flight.
constexpr int kEnoughStages = 3;

// The model of the TMA kernel, in cycles. It is fitted on an H100 to the time that each tiling
// adds to whole models, which ranks them quite differently from their time alone.
constexpr double kWgmmaRate = 32;        ///< As Capabilities::mma_rate.
constexpr double kL2BytesPerCycle = 47;  ///< For each multiprocessor, when all are loading.
constexpr double kLoadLatency = 1570;    ///< Of one stage, through TMA.
constexpr double kUnpackLatency =
    200;  ///< Of a stage of packed weights. This and the next are estimates.
constexpr double kUnpackCycles = 4;    ///< For each of its columns.
constexpr double kPatchCycles = 610;   ///< A warp's epilogue on one patch.
constexpr double kSplitKCycles = 590;  ///< To start a cluster's exchange of partial sums.
constexpr double kSplitKBytesPerCycle = 14;
constexpr double kCrowdedEpilogue =
    1.55;  ///< Two large blocks side by side are short of registers.
constexpr double kLostOverlapAlone = 2150;  ///< No other kernel's block fits beside this one.
constexpr double kLostOverlapFull = 2700;   ///< It holds every place for a block on the chip.
constexpr double kChargePerBranch = 3;      ///< For the room that it takes from other branches.
constexpr double kMostCharge = 4;
constexpr int kClusteredElevenths = 10;  ///< Of the multiprocessors, that large clusters can use.

// The model of the portable kernel, in cycles, fitted on an H100 as well.
constexpr double kPlainRate = 3;             ///< As Capabilities::mma_rate, with no tensor cores.
constexpr double kPortableLineCycles = 3;    ///< To copy 128 bytes of an operand.
constexpr double kPortableLeastWaves = 1.6;  ///< Four warps alone hide no latency.
constexpr double kPortableIdleSteps = 2;     ///< Filling the pipeline, and the epilogue.
constexpr double kPortableSplitKCycles = 4000;  ///< The kernel that adds up the parts.

struct Shape {
  int rows;
  int columns;
  int blocks;
};

constexpr Shape kTmaShapes[] = {
    {64, 32, 2},   {64, 64, 2},   {64, 64, 1},  {64, 96, 2},  {64, 128, 2},  {64, 128, 1},
    {128, 32, 2},  {128, 64, 2},  {128, 64, 1}, {128, 96, 2}, {128, 128, 2}, {128, 128, 1},
    {128, 192, 1}, {128, 256, 1}, {256, 32, 2}, {256, 64, 1}, {256, 96, 1},  {256, 128, 1}};
constexpr Shape kPortableShapes[] = {{32, 64, 2},  {64, 32, 2},   {64, 64, 2},   {128, 32, 2},
                                     {128, 64, 2}, {128, 128, 2}, {256, 128, 1}, {128, 256, 1},
                                     {256, 64, 2}, {256, 32, 2}};
constexpr int kTmaSplits[] = {1, 2, 3, 4, 6, 8};
constexpr int kPortableSplits[] = {1, 2, 4, 8, 16, 32, 64, 128, 256, 512};

int multiplying_warps(const Tiling& tiling) { return tiling.rows == 64 ? 4 : 8; }
int64_t patches(const Tiling& tiling) { return tiling.rows / 16 * (tiling.columns / 32); }

/// The rows of both operands in one stage.
int stage_rows(const Tiling& tiling) {
  return tiling.rows + tiling.strip.halo_rows() + tiling.strip.taps * tiling.columns +
         tiling.padding;
}

double blocks_of(const Tiling& tiling, const GemmSizes& sizes) {
  return static_cast<double>(sizes.tiles(tiling) * tiling.splits);
}

/// The share of the chip's places for blocks that it holds.
double room_of(const Tiling& tiling, const GemmSizes& sizes, const Capabilities& device) {
  return std::min(blocks_of(tiling, sizes) / (tiling.blocks * device.multiprocessors), 1.0);
}

/// In cycles, between other kernels.
double tma_cost(const Tiling& tiling, const GemmSizes& sizes, const Capabilities& device) {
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
  const double in_flight =
      (tiling.stages - 1) * tiling.step_bytes / 128.0 * std::min<double>(waves, tiling.blocks);
  const double rate = tiling.kernel == GemmKernel::Wgmma ? kWgmmaRate : device.mma_rate;
  const int taps = tiling.strip.taps;
  // Only strips arrive so fast that the reads of shared memory count.
  const double products =
      taps == 1 ? area / rate : taps * std::max(area / rate, tiling.rows + area / 64);
  const double step = std::max(
      {products, stage_rows(tiling) * 128 * fill / kL2BytesPerCycle, kLoadLatency / in_flight,
       tiling.unpacks ? kUnpackLatency + kUnpackCycles * tiling.columns : 0});
  const double main = step * static_cast<double>(ceil_div(sizes.steps / taps, tiling.splits));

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
double tma_cost_among_branches(const Tiling& tiling, const GemmSizes& sizes,
                               const Capabilities& device, double width) {
  const double charge = std::min(kChargePerBranch * (width - 1), kMostCharge);
  return tma_cost(tiling, sizes, device) * (1 + charge * room_of(tiling, sizes, device));
}

double portable_cost(const Tiling& tiling, const GemmSizes& sizes, const Capabilities& device) {
  const double step = tiling.rows * tiling.columns /
                          (tiling.kernel == GemmKernel::Plain ? kPlainRate : device.mma_rate) +
                      (tiling.rows + tiling.columns) * kPortableLineCycles;
  const auto waves =
      static_cast<double>(ceil_div(sizes.tiles(tiling) * tiling.splits, device.multiprocessors));
  const auto steps = static_cast<double>(ceil_div(sizes.steps, tiling.splits));
  const double least_waves = tiling.blocks == 1 ? 1 : kPortableLeastWaves;
  return std::max(waves, least_waves) * (steps + kPortableIdleSteps) * step +
         (tiling.splits > 1 ? kPortableSplitKCycles : 0);
}

size_t stage_bytes(const Tiling& tiling) {
  return static_cast<size_t>(stage_rows(tiling)) * tiling.step_bytes;
}

/// Gives a tiling that has no stages as many as fit, and says whether that is enough.
bool fit_stages(Tiling& tiling, const Capabilities& device) {
  const size_t budget = device.shared_bytes_each(tiling.blocks);
  const size_t left = budget - std::min(budget, tiling.has_tma() ? tiling.shared_bytes() : 0);
  // With no asynchronous copies, registers hold the one stage that is in flight.
  const int most = tiling.has_tma() ? kMostStages : device.async_copy ? kMostPortableStages : 2;
  const auto stages = [&] { return std::min(static_cast<int>(left / stage_bytes(tiling)), most); };
  if (tiling.kernel != GemmKernel::Wgmma && stages() < std::min(kEnoughStages, most))
    tiling.step_bytes /= 2;
  tiling.stages = stages();
  return tiling.stages >= 2;
}

/// Whether there is depth to share out, and room for `crowding` times as many blocks as is best.
bool can_split(const Tiling& tiling, const GemmSizes& sizes, const Capabilities& device,
               int crowding) {
  if (tiling.splits == 1) return true;
  const int64_t room = int64_t{tiling.has_tma() ? tiling.blocks : 4} * device.multiprocessors;
  return (tiling.has_tma() ? 2 : 4) * tiling.splits <= sizes.steps &&
         sizes.tiles(tiling) * tiling.splits <= crowding * room;
}

bool has_registers(const Tiling& tiling, const GemmSizes& sizes) {
  if (sizes.has_doubles) return tiling.rows * tiling.columns <= 64 * 64;
  return !sizes.unpacks || ((tiling.columns == 64 || tiling.columns == 128) &&
                            (tiling.blocks == 1 || tiling.rows == 64));
}

/// With no stages yet.
std::vector<Tiling> every_tiling(GemmKernel kernel) {
  const bool tma = kernel >= GemmKernel::Tma;
  std::vector<Tiling> tilings;
  for (const Shape& shape : tma ? std::span<const Shape>(kTmaShapes) : kPortableShapes) {
    if (kernel == GemmKernel::Plain && std::max(shape.rows, shape.columns) > 128) continue;
    // `mma.sync` needs registers for its operands too.
    if (kernel == GemmKernel::Tma && shape.rows * shape.columns * shape.blocks > 128 * 192)
      continue;
    for (const int splits : tma ? std::span<const int>(kTmaSplits) : kPortableSplits) {
      const Tiling tiling{kernel, shape.rows, shape.columns, splits, shape.blocks};
      if (!tma || splits <= patches(tiling)) tilings.push_back(tiling);
    }
  }
  return tilings;
}

std::vector<Tiling> rank_tilings(GemmKernel kernel, const GemmSizes& sizes,
                                 const Capabilities& device, double width, size_t count) {
  static const std::array kTilings = {
      every_tiling(GemmKernel::Plain), every_tiling(GemmKernel::Portable),
      every_tiling(GemmKernel::Tma), every_tiling(GemmKernel::Wgmma)};
  const std::vector<Tiling>& all = kTilings[static_cast<size_t>(kernel)];
  std::vector<std::pair<double, Tiling>> ranks;
  ranks.reserve(all.size());
  const auto consider = [&](Tiling tiling, Strip strip) {
    tiling.padding = sizes.padding;
    tiling.strip = strip;
    tiling.unpacks = sizes.unpacks;
    if (!has_registers(tiling, sizes)) return;
    if (!can_split(tiling, sizes, device, 1) || !fit_stages(tiling, device)) return;
    ranks.emplace_back(tiling.has_tma() ? tma_cost_among_branches(tiling, sizes, device, width)
                                        : portable_cost(tiling, sizes, device),
                       tiling);
  };
  for (const Tiling& tiling : all) {
    consider(tiling, {});
    // Strips save traffic and not latency, so they are for products that fill the chip.
    if (kernel == GemmKernel::Wgmma && sizes.strip.taps > 1 && tiling.splits == 1 &&
        tiling.columns <= kWidestForStrips && sizes.tiles(tiling) >= device.multiprocessors) {
      consider(tiling, sizes.strip);
    }
  }
  std::vector<Tiling> best;
  for (auto next = ranks.begin(); next != ranks.end() && best.size() < count; ++next) {
    std::iter_swap(next, std::min_element(next, ranks.end()));
    best.push_back(next->second);
  }
  return best;
}

}  // namespace

int Tiling::raised_registers() const {
  return rows * columns <= 128 * 192 ? 0 : unpacks ? 224 : 232;
}

int Tiling::warps_across() const {
  if (kernel == GemmKernel::Wgmma) return 1;
  if (!has_tma() && blocks == 1) return columns / 64;
  return columns % 64 == 0 && rows < (has_tma() ? 4 : 2) * columns ? 2 : 1;
}

int Tiling::threads() const {
  if (!has_tma()) return 256 / blocks;  // Eight warps on each multiprocessor.
  return 32 * multiplying_warps(*this) + (raised_registers() != 0 || unpacks ? 128 : 32);
}

size_t Tiling::shared_bytes() const {
  if (!has_tma()) return stages * stage_bytes(*this);
  const int64_t inbox = splits > 1 ? ceil_div(patches(*this), splits) * splits : 0;
  return stages * stage_bytes(*this) + (multiplying_warps(*this) + inbox) * kPatchBytes +
         kBarrierBytes;
}

int64_t GemmSizes::tiles(const Tiling& tiling) const {
  return batches * ceil_div(rows + lines * tiling.strip.halo, tiling.rows) *
         ceil_div(columns, tiling.columns);
}

double cycles_of(const Tiling& tiling, const GemmSizes& sizes, const Capabilities& device) {
  if (!can_split(tiling, sizes, device, 4)) return INFINITY;
  return (tiling.has_tma() ? tma_cost : portable_cost)(tiling, sizes, device);
}

std::vector<Tiling> best_tilings(GemmKernel kernel, const GemmSizes& sizes,
                                 const Capabilities& device, double width, size_t count) {
  // At each new size, every layer of a network asks the same few questions.
  constexpr size_t kRemembered = 8;
  const std::tuple question{kernel, sizes, device, width, count};
  thread_local std::deque<std::pair<decltype(question), std::vector<Tiling>>> answers;
  for (const auto& [asked, answer] : answers) {
    if (asked == question) return answer;
  }
  if (answers.size() == kRemembered) answers.pop_front();
  return answers.emplace_back(question, rank_tilings(kernel, sizes, device, width, count)).second;
}

}  // namespace hotloop::cuda
