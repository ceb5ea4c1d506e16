// cp.async, mbarriers, st.async and TMA.
#include <algorithm>
#include <cstring>

#include "machine.hpp"
#include "tensor_map.hpp"

namespace simulator {
namespace {

constexpr int kMostTransactionBytes = (1 << 20) - 1;

struct [[gnu::may_alias]] Barrier {
  uint8_t parity;  ///< Of the phase in progress. It is poison until the barrier is initialised.
  uint64_t arrivals : 16;
  uint64_t missing_arrivals : 16;
  int64_t missing_bytes : 24;
};
static_assert(sizeof(Barrier) == 8);

Barrier& initialized(void* address) {
  auto& barrier = *static_cast<Barrier*>(address);
  require(barrier.parity <= 1, "an mbarrier is used before it is initialised");
  return barrier;
}

Barrier& own_barrier(void* address) {
  check_shared(address, sizeof(Barrier), sizeof(Barrier));
  return initialized(address);
}

void count(Barrier& barrier, unsigned arrivals, int64_t bytes) {
  require(barrier.missing_arrivals >= arrivals, "an mbarrier has more arrivals than its count");
  bytes += barrier.missing_bytes;
  require(std::abs(bytes) <= kMostTransactionBytes, "an mbarrier counts too many bytes");
  barrier.missing_arrivals -= arrivals;
  barrier.missing_bytes = bytes;
  if (barrier.missing_arrivals > 0 || bytes != 0) return;
  barrier.missing_arrivals = barrier.arrivals;
  barrier.parity ^= 1;
}

/// `target` and `barrier` are in the current block, and stand for the same places in `block`.
void dispatch(Block& block, void* target, void* barrier, std::vector<char> data) {
  check_shared(barrier, sizeof(Barrier), sizeof(Barrier));
  const ptrdiff_t shift = block.shared - shared_memory();
  char* remote = static_cast<char*>(target) + shift;
  std::memset(remote, kPoison, data.size());
  cluster.deliveries.push_back(
      {&block, remote, &initialized(static_cast<char*>(barrier) + shift), std::move(data)});
}

const TensorMap& map_at(const void* address, bool im2col, int first_coordinate) {
  require_hopper();
  const auto& map = *static_cast<const TensorMap*>(address);
  const auto* bytes = static_cast<const std::byte*>(address);
  require(bytes >= cluster.grid->arguments.data() &&
              bytes < std::to_address(cluster.grid->arguments.end()),
          "a tensor map must be used where it lies in the arguments, not as a copy");
  require(map.magic == TensorMap::kMagic, "this is not a tensor map");
  require(map.rank == 4 && map.im2col == im2col, "the tensor map does not suit the instruction");

  require(first_coordinate * map.byte_strides[0] % 16 == 0,
          "a box must start at a multiple of 16 bytes");
  uint64_t extent = map.byte_strides[0];
  for (size_t axis = 0; axis < 4; ++axis) extent += (map.sizes[axis] - 1) * map.byte_strides[axis];
  require(extent >= 128 << 10 || (map.flags & TensorMap::kReadsAhead) == 0,
          "the map of a small tensor still has the flag that makes TMA read beyond it");
  return map;
}

/// Appends the row that starts at these coordinates, with zeros for what is outside the tensor.
void append_row(std::vector<char>& rows, const TensorMap& map, const std::array<int64_t, 4>& at) {
  rows.resize(rows.size() + map.row_bytes());
  const char* source = map.address;
  for (size_t axis = 1; axis < 4; ++axis) {
    if (static_cast<uint64_t>(at[axis]) >= map.sizes[axis]) return;
    source += at[axis] * map.byte_strides[axis];
  }
  const int64_t first = std::max<int64_t>(at[0], 0);
  const int64_t end = std::min<int64_t>(at[0] + map.box[0], static_cast<int64_t>(map.sizes[0]));
  if (first >= end) return;
  const size_t element = map.byte_strides[0];
  check_global(source + first * element, (end - first) * element, false);
  std::memcpy(&rows[rows.size() - map.row_bytes() + (first - at[0]) * element],
              source + first * element, (end - first) * element);
}

uint32_t round_to_tf32(uint32_t bits) {
  const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
  return is_nan ? 0x7fffe000 : (bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffU;
}

void dispatch_rows(const std::vector<char>& rows, const TensorMap& map, void* shared,
                   void* barrier) {
  check_shared(shared, rows.size(), 128);
  const unsigned start = shared_address(shared);
  std::vector<char> swizzled(rows.size());
  for (unsigned at = 0; at < rows.size(); at += 16) {
    std::array<uint32_t, 4> words{};
    std::memcpy(words.data(), &rows[at], 16);
    if (map.rounds_to_tf32) std::ranges::transform(words, words.begin(), round_to_tf32);
    std::memcpy(&swizzled[at ^ ((start + at) >> 7 & (map.row_bytes() / 16 - 1)) << 4], words.data(),
                16);
  }
  dispatch(*current->block, shared, barrier, std::move(swizzled));
}

}  // namespace

void copy_async(void* shared, const void* global, int valid_bytes) {
  check_shared(shared, 16, 16);
  require(valid_bytes >= 0 && valid_bytes <= 16, "cp.async of {} bytes", valid_bytes);
  require(reinterpret_cast<size_t>(global) % 16 == 0, "cp.async from the misaligned {}", global);
  SmallCopy copy{shared, {}};
  if (valid_bytes > 0) {
    check_global(global, valid_bytes, false);
    std::memcpy(copy.data.data(), global, valid_bytes);
  }
  std::memset(shared, kPoison, 16);
  current->copies.add(copy);
}

void commit_copies() { current->copies.commit(); }

void await_copies(int pending) {
  current->copies.await(
      pending, [](const SmallCopy& copy) { std::memcpy(copy.target, copy.data.data(), 16); });
}

void initialize_barrier(void* barrier, int arrivals) {
  require_hopper();
  check_shared(barrier, sizeof(Barrier), sizeof(Barrier));
  require(arrivals >= 1 && arrivals <= UINT16_MAX, "an mbarrier for {} arrivals", arrivals);
  const auto count = static_cast<uint16_t>(arrivals);
  *static_cast<Barrier*>(barrier) = {0, count, count, 0};
}

void arrive(void* barrier, int expected_bytes) { count(own_barrier(barrier), 1, expected_bytes); }

void await_phase(void* barrier, int parity) {
  require(parity == 0 || parity == 1, "an mbarrier's parity is {}", parity);
  wait_while(&own_barrier(barrier).parity, static_cast<uint8_t>(parity), "an mbarrier");
}

void send(int rank, void* to, void* barrier, const void* data, int bytes) {
  require_hopper();
  require(cluster.blocks.size() > 1, "only a launch with a cluster may send");
  require(static_cast<size_t>(rank) < cluster.blocks.size(), "the cluster has no block {}", rank);
  check_shared(to, bytes, bytes);
  const auto* first = static_cast<const char*>(data);
  dispatch(cluster.blocks[rank], to, barrier, {first, first + bytes});
}

void copy_box(void* shared, const void* address, void* barrier, const int (&corner)[4]) {
  const TensorMap& map = map_at(address, false, corner[0]);
  std::vector<char> rows;
  for (int row = 0; row < map.box[1] * map.box[2] * map.box[3]; ++row) {
    append_row(rows, map,
               {corner[0], corner[1] + row % map.box[1], corner[2] + row / map.box[1] % map.box[2],
                corner[3] + row / map.box[1] / map.box[2]});
  }
  dispatch_rows(rows, map, shared, barrier);
}

/// The windows' corners walk the bounding box, row by row and image by image.
void copy_pixels(void* shared, const void* address, void* barrier, const int (&start)[4], int tap_x,
                 int tap_y) {
  const TensorMap& map = map_at(address, true, start[0]);
  require(std::min(tap_x, tap_y) >= 0 && std::max(tap_x, tap_y) <= 255,
          "im2col offsets of {} and {}", tap_x, tap_y);
  const auto is_inside = [&](size_t axis, int64_t coordinate) {
    return coordinate >= map.lower_corner[axis] &&
           coordinate < static_cast<int64_t>(map.sizes[axis + 1]) + map.upper_corner[axis];
  };
  std::array<int64_t, 3> window{start[1], start[2], start[3]};
  require(is_inside(0, window[0]) && is_inside(1, window[1]),
          "im2col starts at ({}, {}), outside the bounding box", window[0], window[1]);
  std::vector<char> rows;
  for (int pixel = 0; pixel < map.box[1]; ++pixel) {
    append_row(rows, map, {start[0], window[0] + tap_x, window[1] + tap_y, window[2]});
    size_t axis = 0;
    for (; axis < 2 && !is_inside(axis, window[axis] += map.pixel_strides[axis]); ++axis) {
      window[axis] = map.lower_corner[axis];
    }
    if (axis == 2) ++window[2];
  }
  dispatch_rows(rows, map, shared, barrier);
}

bool deliver() {
  std::vector<Delivery>& deliveries = cluster.deliveries;
  if (deliveries.empty()) return false;
  std::ranges::shuffle(deliveries, random_bits());
  for (const size_t left = deliveries.size() / 4; deliveries.size() > left; deliveries.pop_back()) {
    const auto& [block, target, barrier, data] = deliveries.back();
    require(block->meeting.members > 0, "a block exited while bytes were on their way to it");
    std::ranges::copy(data, target);
    count(initialized(barrier), 0, -std::ssize(data));
  }
  return true;
}

}  // namespace simulator
