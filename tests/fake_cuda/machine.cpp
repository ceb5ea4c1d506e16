#include "machine.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <utility>

#include "allocations.hpp"
#include "settings.hpp"

/// Saves the callee-saved registers and the stack pointer of this fiber, and resumes another.
extern "C" void switch_fibers(void** suspended, void* resumed);
asm(R"(
  .pushsection .text
  .hidden switch_fibers
  .globl switch_fibers
switch_fibers:
  .irp name, rbp, rbx, r12, r13, r14, r15
  push %\name
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp name, r15, r14, r13, r12, rbx, rbp
  pop %\name
  .endr
  ret
  .popsection
)");

namespace simulator {

Place place;
Cluster cluster;
Thread* current = nullptr;

namespace {

constexpr size_t kMostBlocks = 132;
constexpr size_t kMostThreads = kMostBlocks * 256;
constexpr size_t kStackBytes = (128 << 10) + 320;  // Uneven, to spread the stacks over the cache.
constexpr size_t kSharedStride = 256 << 10;
constexpr unsigned kReservedSharedBytes = 1024;

char* reserve(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return static_cast<char*>(memory);
}

char* const stacks = reserve(kMostThreads * kStackBytes);
char* const shared_memories = reserve(kMostBlocks * kSharedStride);

std::vector<Thread> threads;
void* scheduler = nullptr;
std::string failure;

bool holds(const void* start, size_t size, const void* address, size_t bytes) {
  const size_t offset = reinterpret_cast<size_t>(address) - reinterpret_cast<size_t>(start);
  return offset < size && bytes <= size - offset;
}

void release_if_complete(Meeting& meeting) {
  if (meeting.arrived == 0 || meeting.arrived < meeting.members) return;
  meeting.arrived = 0;
  ++meeting.round;
}

std::array<Meeting*, 4> meetings_of(const Thread& thread) {
  return {&thread.warp().meeting, &thread.block->warpgroups[thread.index / kWarpgroupSize],
          &thread.block->meeting, &cluster.meeting};
}

std::string name_of(const Thread& thread) {
  const auto [x, y, z] = thread.block->index;
  return fmt::format("thread {} of block ({}, {}, {})", thread.index, x, y, z);
}

[[noreturn]] void fiber() {
  try {
    cluster.grid->entry->run(cluster.grid->arguments.data());
  } catch (const Fault& fault) {
    failure = fmt::format("{}: {}", name_of(*current), fault.what());
  }
  current->has_exited = true;
  for (Meeting* meeting : meetings_of(*current)) {
    --meeting->members;
    release_if_complete(*meeting);
  }
  switch_fibers(&current->stack_pointer, scheduler);
  __builtin_unreachable();
}

void start(Thread& thread, Block& block, unsigned index, char* stack_end) {
  // As switch_fibers would have left it, under a null return address that ends backtraces.
  void** frame = reinterpret_cast<void**>(stack_end) - 8;
  frame[6] = reinterpret_cast<void*>(&fiber);
  frame[7] = nullptr;
  thread.block = &block;
  thread.index = index;
  thread.stack_pointer = frame;
  thread.has_exited = thread.has_fenced = false;
  thread.awaited = nullptr;
  thread.copies.clear();
  thread.products.clear();
  for (Meeting* meeting : meetings_of(thread)) ++meeting->members;
}

void start_cluster(const Grid& grid, Index first) {
  cluster.grid = &grid;
  cluster.meeting = {};
  cluster.has_awaited_inputs = false;
  cluster.deliveries.clear();
  cluster.blocks.resize(grid.cluster);
  threads.resize(size_t{grid.cluster} * grid.threads);
  for (unsigned rank = 0; rank < grid.cluster; ++rank) {
    Block& block = cluster.blocks[rank];
    block = {.index = {first.x + rank, first.y, first.z},
             .shared = shared_memories + rank * kSharedStride,
             .warpgroups = std::vector<Meeting>((grid.threads - 1) / kWarpgroupSize + 1),
             .warps = std::vector<Warp>((grid.threads - 1) / kWarpSize + 1)};
    std::memset(block.shared, kPoison, grid.shared_bytes);
    for (unsigned index = 0; index < grid.threads; ++index) {
      const size_t slot = size_t{rank} * grid.threads + index;
      start(threads[slot], block, index, stacks + (slot + 1) * kStackBytes);
    }
  }
}

/// Returns whether the thread could go on.
bool resume(Thread& thread) {
  if (thread.has_exited || (thread.awaited != nullptr && *thread.awaited == thread.stale)) {
    return false;
  }
  current = &thread;
  place.thread = {thread.index, 0, 0};
  place.block = thread.block->index;
  switch_fibers(&scheduler, thread.stack_pointer);
  if (!failure.empty()) throw Fault(std::exchange(failure, {}));
  return true;
}

/// Runs the lanes, in an order of their own, until none can go on. Returns whether any did.
bool run_warp(std::span<Thread> lanes) {
  const size_t scramble = random_bits()() % kWarpSize;
  for (bool moved = false;; moved = true) {
    bool moved_now = false;
    for (size_t turn = 0; turn < kWarpSize; ++turn) {
      if ((turn ^ scramble) < lanes.size()) moved_now |= resume(lanes[turn ^ scramble]);
    }
    if (!moved_now) return moved;
  }
}

void run_cluster(const Grid& grid) {
  std::vector<std::span<Thread>> warps;
  for (size_t at = 0; at < threads.size(); at += warps.back().size()) {
    warps.emplace_back(&threads[at], std::min(kWarpSize, grid.threads - threads[at].index));
  }
  while (cluster.meeting.members > 0) {
    std::ranges::shuffle(warps, random_bits());
    bool moved = false;
    for (const auto lanes : warps) moved |= run_warp(lanes);
    if (moved || deliver()) continue;
    std::string waits;
    for (const auto lanes : warps) {
      const auto stuck = std::ranges::find(lanes, false, &Thread::has_exited);
      if (stuck != lanes.end())
        waits += fmt::format("\n  {} at {}", name_of(*stuck), stuck->reason);
    }
    throw Fault("deadlock; one thread of each warp that waits:" + waits);
  }
  require(cluster.deliveries.empty(), "a block exited while bytes were on their way to it");
  for (const Block& block : cluster.blocks) {
    require(block.spare_registers >= 0, "setmaxnreg asks for more registers than were given up");
  }
}

}  // namespace

std::mt19937& random_bits() {
  static std::mt19937 bits(fake::settings().seed);
  return bits;
}

void run(const Grid& launched) {
  Grid grid = launched;
  if (grid.is_cooperative) grid.cluster = grid.size.x;
  place.block_size = {grid.threads, 1, 1};
  place.grid_size = grid.size;
  const unsigned across = grid.size.x / grid.cluster;
  std::vector<unsigned> order(size_t{across} * grid.size.y * grid.size.z);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random_bits());
  bool has_awaited_inputs = false;
  for (const unsigned at : order) {
    start_cluster(
        grid, {at % across * grid.cluster, at / across % grid.size.y, at / across / grid.size.y});
    run_cluster(grid);
    has_awaited_inputs |= cluster.has_awaited_inputs;
  }
  require(has_awaited_inputs,
          "no thread called await_inputs(), so later kernels could overtake earlier ones");
}

void wait_while(const uint8_t* byte, uint8_t stale, const char* reason) {
  if (*byte != stale) return;
  current->awaited = byte;
  current->stale = stale;
  current->reason = reason;
  switch_fibers(&current->stack_pointer, scheduler);
  current->awaited = nullptr;
}

void meet(Meeting& meeting, const char* reason) {
  const uint8_t round = meeting.round;
  ++meeting.arrived;
  release_if_complete(meeting);
  wait_while(&meeting.round, round, reason);
}

void require_hopper() { require(cluster.grid->clusters, "this instruction needs sm_90 or later"); }

void check_shared(const void* shared, size_t bytes, size_t alignment) {
  const ptrdiff_t offset = static_cast<const char*>(shared) - current->block->shared;
  require(holds(current->block->shared, cluster.grid->shared_bytes, shared, bytes),
          "{} bytes at offset {} are outside the block's {} bytes of shared memory", bytes, offset,
          cluster.grid->shared_bytes);
  require(offset % alignment == 0, "shared offset {} is not aligned to {}", offset, alignment);
}

void check_global(const void* global, size_t bytes, bool writes) {
  const char* verb = writes ? "writes" : "reads";
  fake::Allocation* allocation = fake::find_allocation(global, bytes);
  require(allocation != nullptr, "{} {} bytes at {}, outside all allocations", verb, bytes, global);
  allocation->is_written_by_kernels |= writes;
  require(cluster.has_awaited_inputs || !allocation->is_written_by_kernels,
          "{} memory that kernels write, before await_inputs()", verb);
}

void check_access(const void* address, size_t bytes, bool writes) {
  if (holds(stacks, kMostThreads * kStackBytes, address, bytes)) return;
  const Grid& grid = *cluster.grid;
  if (holds(shared_memories, kMostBlocks * kSharedStride, address, bytes)) {
    check_shared(address, bytes, 1);
  } else if (writes || !(holds(grid.arguments.data(), grid.arguments.size(), address, bytes) ||
                         holds(&place, sizeof(place), address, bytes) ||
                         holds(grid.image.data(), grid.image.size(), address, bytes))) {
    check_global(address, bytes, writes);
  }
}

char* shared_memory() { return current->block->shared; }

unsigned shared_address(const void* shared) {
  return static_cast<unsigned>(static_cast<const char*>(shared) - shared_memory()) +
         kReservedSharedBytes;
}

void sync_warp() { meet(current->warp().meeting, "sync_warp"); }
void sync_block() { meet(current->block->meeting, "sync_block"); }

void sync_cluster() {
  require_hopper();
  meet(cluster.meeting, "sync_cluster");
}

unsigned shuffle(unsigned word, unsigned lane) {
  Warp& warp = current->warp();
  const int round = warp.meeting.round;
  auto& offers = warp.offers[round % 2];
  offers[current->index % kWarpSize] = {word, round};
  meet(warp.meeting, "a shuffle");
  return offers[lane].round == round ? offers[lane].word : ~0U;
}

void await_inputs() { cluster.has_awaited_inputs = true; }

void expect_change(const unsigned* global, unsigned stale) {
  wait_while(reinterpret_cast<const uint8_t*>(global), static_cast<uint8_t>(stale), "a peek");
}

// A handle is the address of its value.
void set_condition(unsigned long long handle, bool runs) {
  require(handle != 0, "the kernel has no conditional node's handle");
  *std::bit_cast<bool*>(handle) = runs;
}

void set_registers(int registers) {
  require_hopper();
  require(registers % 8 == 0 && registers >= 24 && registers <= 256, "setmaxnreg of {}", registers);
  const Entry& entry = *cluster.grid->entry;
  const auto at_entry =
      static_cast<int>(std::min(65536 / (entry.most_threads * entry.blocks), 255U) / 8 * 8);
  current->block->spare_registers += at_entry - registers;
  meet(current->block->warpgroups[current->index / kWarpgroupSize], "setmaxnreg");
}

}  // namespace simulator
