// The simulated GPU. One cluster of blocks runs at a time, each thread as a fiber, and a warp runs
// until it must wait. Whatever is asynchronous on a GPU happens as late as it may, and its target
// is poisoned in the meantime, so that a missing wait gives a wrong answer.
#pragma once

#include <fmt/core.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <span>
#include <stdexcept>
#include <vector>

#include "shim/simulator.hpp"

namespace simulator {

inline constexpr int kPoison = 0xff;
inline constexpr unsigned kWarpSize = 32;
inline constexpr unsigned kWarpgroupSize = 128;

/// What a GPU would crash on, or leave undefined.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Arguments>
void require(bool holds, fmt::format_string<Arguments...> message, Arguments&&... arguments) {
  if (!holds) throw Fault(fmt::format(message, std::forward<Arguments>(arguments)...));
}

/// Seeded by FAKE_CUDA_SEED.
std::mt19937& random_bits();

struct Grid {
  const Entry* entry;
  std::span<const std::byte> image;  ///< The kernel's own code and constants.
  int architecture;
  bool clusters;  ///< Whether it was built for a card with clusters, TMA and PDL.
  Index size;
  unsigned threads;
  unsigned cluster;
  unsigned shared_bytes;
  std::span<const std::byte> arguments;
  bool is_cooperative = false;  ///< Then all its blocks run at once, as those of a cluster do.
};

/// Throws a Fault. Only one grid may run at a time.
void run(const Grid& grid);

/// Where threads wait for each other. Those that have exited are not waited for.
struct Meeting {
  unsigned members = 0;
  unsigned arrived = 0;
  uint8_t round = 0;
};

struct Warp {
  Meeting meeting;

  struct Offer {
    unsigned word;
    int round = -1;
  };
  std::array<std::array<Offer, kWarpSize>, 2> offers;  ///< Of shuffles, which take turns.

  struct Fragments {
    void* sums;
    const unsigned* a;
    const unsigned* b;
  };
  std::array<Fragments, kWarpSize> fragments;
};

struct Block {
  Index index;
  char* shared;
  Meeting meeting;
  std::vector<Meeting> warpgroups;
  std::vector<Warp> warps;
  int spare_registers = 0;
};

/// Operations of one thread that finish in groups, the oldest first.
template <class Operation>
class Groups {
 public:
  void add(const Operation& operation) { operations_.push_back({operation, committed_}); }
  void commit() { ++committed_; }
  void clear() { operations_.clear(); }

  /// Finishes all the committed groups but the newest `pending`.
  template <class Finish>
  void await(int pending, Finish finish) {
    auto next = operations_.begin();
    for (; next != operations_.end() && next->second < committed_ - pending; ++next) {
      finish(next->first);
    }
    operations_.erase(operations_.begin(), next);
  }

 private:
  std::vector<std::pair<Operation, int64_t>> operations_;
  int64_t committed_ = 0;
};

struct SmallCopy {
  void* target;
  std::array<std::byte, 16> data;
};

struct Product {
  Operand type;
  void* sums;
  int count;
  uint64_t a;
  uint64_t b;
  bool keep;

  /// In place of `a`, the words of this thread's two rows. The rows of `b` then follow the depth.
  std::optional<std::array<std::array<unsigned, 8>, 2>> held = std::nullopt;
};

struct Thread {
  Block* block;
  unsigned index;
  void* stack_pointer;
  bool has_exited;

  /// It cannot go on while `*awaited == stale`.
  const uint8_t* awaited;
  uint8_t stale;
  const char* reason;

  bool has_fenced;
  Groups<SmallCopy> copies;
  Groups<Product> products;

  Warp& warp() const { return block->warps[index / kWarpSize]; }
};

/// Bytes on their way to shared memory, which count on a barrier when they land.
struct Delivery {
  Block* block;
  char* target;
  void* barrier;
  std::vector<char> data;
};

struct Cluster {
  const Grid* grid = nullptr;
  std::vector<Block> blocks;
  Meeting meeting;
  std::vector<Delivery> deliveries;
  bool has_awaited_inputs = false;
};

extern Cluster cluster;
extern Thread* current;

/// Suspends the current thread for as long as `*byte == stale`.
void wait_while(const uint8_t* byte, uint8_t stale, const char* reason);
void meet(Meeting& meeting, const char* reason);

/// Lands some of the deliveries, and returns whether there were any.
bool deliver();

void require_hopper();

/// These throw a Fault unless the current thread may touch the bytes.
void check_shared(const void* shared, size_t bytes, size_t alignment);
void check_global(const void* global, size_t bytes, bool writes);
void check_access(const void* address, size_t bytes, bool writes);

}  // namespace simulator
