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

struct Shape {
  int rows;
  int columns;
  int blocks;
};

constexpr Shape kHopperShapes[] = {{64, 32, 2},   {64, 64, 2},   {64, 96, 2},   {64, 128, 2},
                                   {128, 32, 2},  {128, 64, 2},  {128, 96, 2},  {128, 128, 2},
                                   {128, 128, 1}, {128, 192, 1}, {128, 256, 1}, {256, 32, 2},
                                   {256, 64, 1},  {256, 96, 1},  {256, 128, 1}};
constexpr Shape kPortableShapes[] = {
    {32, 64, 2}, {64, 32, 2}, {64, 64, 2}, {128, 64, 2}, {128, 128, 1}};
constexpr int kHopperSplits[] = {1, 2, 3, 4, 6, 8};
constexpr int kPortableSplits[] = {1, 2, 4, 8, 16, 32, 64, 128, 256, 512};

int multiplying_warps(const Tiling& tiling) { return tiling.rows == 64 ? 4 : 8; }
int64_t patches(const Tiling& tiling) { return tiling.rows / 16 * (tiling.columns / 32); }

/// In cycles. A step is bound by the tensor cores or by the way from L2; an epilogue by its
/// latency or by the way back. The constants are fitted to timings on an H100.
double hopper_cost(const Tiling& tiling, const GemmSizes& sizes, const DeviceFacts& device) {
  const auto waves =
      static_cast<double>(ceil_div(sizes.tiles(tiling) * tiling.splits, device.multiprocessors));
  const double area = tiling.rows * tiling.columns;
  const double bytes_a_cycle = waves > 1 ? 64 : 44;  // A lone tile meets more of L2's latency.
  const double step = std::max(area / 32, (tiling.rows + tiling.columns) * 128 / bytes_a_cycle);
  double main = step * static_cast<double>(ceil_div(sizes.steps, tiling.splits));
  const auto turns = static_cast<double>(
      ceil_div(patches(tiling), int64_t{multiplying_warps(tiling)} * tiling.splits));
  double end = std::max(turns * 350, area * 4 / 24 / tiling.splits);
  if (tiling.splits > 1) end += 500 + area * 4 / 24;
  if (tiling.blocks == 1) return waves * (main + end) + 1500;
  if (area >= 128 * 128) {  // Two such blocks are short of both registers and stages.
    main *= 1.5;
    end *= 1.5;
  }
  if (sizes.has_windows) main += 1000;
  return waves * std::max(main, end) + std::min(main, end) * (1 + (waves - 1) / 4);
}

/// Its own time, and a charge for the room that it takes meanwhile from other kernels: the next
/// one's prologue, other branches and other calls. The tiling that is fastest alone often takes
/// twice the blocks to gain a tenth. The charge is fitted to whole models on an H100.
double hopper_cost_in_company(const Tiling& tiling, const GemmSizes& sizes,
                              const DeviceFacts& device, double width) {
  constexpr double kLaunchCycles = 2000;
  const double charge = std::min(1 + 3 * (width - 1), 4.0);
  const double room = static_cast<double>(sizes.tiles(tiling) * tiling.splits) /
                      (tiling.blocks * device.multiprocessors);
  return (hopper_cost(tiling, sizes, device) + kLaunchCycles) * (1 + charge * std::min(room, 1.0));
}

double portable_cost(const Tiling& tiling, const GemmSizes& sizes, const DeviceFacts& device) {
  const double step = tiling.rows * tiling.columns / 16.0 + (tiling.rows + tiling.columns) * 3.0;
  const auto waves =
      static_cast<double>(ceil_div(sizes.tiles(tiling) * tiling.splits, device.multiprocessors));
  const auto steps = static_cast<double>(ceil_div(sizes.steps, tiling.splits));
  // A block alone on its multiprocessor hides no latency.
  return std::max(waves, 1.6) * (steps + 2) * step + (tiling.splits > 1 ? 4000 : 0);
}

/// Gives the tiling as many stages as fit, and says whether that is enough.
bool fit_stages(Tiling& tiling, const DeviceFacts& device) {
  const size_t budget =
      tiling.hopper ? (device.shared_bytes + kReservedBytes) / tiling.blocks - kReservedBytes
                    : device.shared_bytes;
  for (tiling.stages = tiling.hopper ? kMostStages : 3; tiling.stages >= 2; --tiling.stages) {
    if (tiling.shared_bytes() <= budget) return true;
  }
  return false;
}

/// Whether there is depth to share out, and room for `crowding` times as many blocks as is best.
bool can_split(const Tiling& tiling, const GemmSizes& sizes, const DeviceFacts& device,
               int crowding) {
  if (tiling.splits == 1) return true;
  const int64_t room = int64_t{tiling.hopper ? tiling.blocks : 4} * device.multiprocessors;
  return (tiling.hopper ? 2 : 4) * tiling.splits <= sizes.steps &&
         sizes.tiles(tiling) * tiling.splits <= crowding * room;
}

/// With no stages yet.
std::vector<Tiling> every_tiling(bool hopper) {
  std::vector<Tiling> tilings;
  for (const Shape& shape : hopper ? std::span<const Shape>(kHopperShapes) : kPortableShapes) {
    for (const int splits : hopper ? std::span<const int>(kHopperSplits) : kPortableSplits) {
      const Tiling tiling{hopper, shape.rows, shape.columns, splits, shape.blocks};
      if (!hopper || splits <= patches(tiling)) tilings.push_back(tiling);
    }
  }
  return tilings;
}

}  // namespace

int Tiling::raised_registers() const { return hopper && rows * columns > 128 * 192 ? 232 : 0; }

int Tiling::threads() const {
  if (!hopper) return rows * columns > 64 * 128 ? 256 : 128;
  return 32 * multiplying_warps(*this) + (raised_registers() != 0 ? 128 : 32);
}

size_t Tiling::shared_bytes() const {
  const auto lines = static_cast<size_t>(rows) + columns;
  // A portable tile is padded by 16 bytes a row, or by 8 elements for each place in the depth.
  if (!hopper) return stages * (lines * 144 + 1024);
  const int64_t inbox = splits > 1 ? ceil_div(patches(*this), splits) * splits : 0;
  return stages * lines * 128 + (multiplying_warps(*this) + inbox) * kPatchBytes + kBarrierBytes;
}

int64_t GemmSizes::tiles(const Tiling& tiling) const {
  return batches * ceil_div(rows, tiling.rows) * ceil_div(columns, tiling.columns);
}

double cycles_of(const Tiling& tiling, const GemmSizes& sizes, const DeviceFacts& device) {
  if (!can_split(tiling, sizes, device, 4)) return INFINITY;
  return (tiling.hopper ? hopper_cost : portable_cost)(tiling, sizes, device);
}

std::vector<Tiling> best_tilings(bool hopper, const GemmSizes& sizes, const DeviceFacts& device,
                                 double width, size_t count) {
  static const std::array kTilings = {every_tiling(false), every_tiling(true)};
  const std::vector<Tiling>& all = kTilings[hopper ? 1 : 0];
  std::vector<std::pair<double, size_t>> ranks;
  ranks.reserve(all.size());
  for (size_t i = 0; i < all.size(); ++i) {
    if (!can_split(all[i], sizes, device, 1)) continue;
    ranks.emplace_back(hopper ? hopper_cost_in_company(all[i], sizes, device, width)
                              : portable_cost(all[i], sizes, device),
                       i);
  }
  std::vector<Tiling> best;
  for (auto next = ranks.begin(); next != ranks.end() && best.size() < count; ++next) {
    std::iter_swap(next, std::min_element(next, ranks.end()));
    if (Tiling tiling = all[next->second]; fit_stages(tiling, device)) best.push_back(tiling);
  }
  return best;
}

}  // namespace hotloop::cuda
