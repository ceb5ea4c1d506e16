// Places a program's buffers in one arena, so that those never alive together share memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "program/program.hpp"

namespace hotloop {

/// Offsets are in bytes, and multiples of kBufferAlignment.
struct MemoryPlan {
  static constexpr size_t kNotPlaced = SIZE_MAX;

  std::vector<size_t> buffers;     ///< By BufferId. Constants are never placed.
  std::vector<size_t> workspaces;  ///< As `all_steps`. An empty workspace has offset 0.
  size_t bytes = 0;                ///< The size of the arena.
  size_t live_bytes = 0;           ///< The most that buffers and workspaces hold at once.
};

struct PlanOptions {
  /// Puts the inputs and then the outputs at the start of the arena, in the order of their ports.
  /// They share memory with nothing, unless the room is Tight.
  bool place_ports = false;

  /// Where an arena of a quarter more than the live bytes has room, memory rests for some steps
  /// before it is used again, so that independent steps do not come to depend on each other.
  bool spread = false;

  /// The bytes beyond that quarter in which small buffers may rest. They are placed last, and one
  /// that is shared holds a step back as surely as a large one does.
  size_t slack = 0;
};

/// At least 0. Raises an InputError if it is too large to allocate.
int64_t checked_count(const ir::Dim& count, std::span<const int64_t> symbols);

enum class Room : uint8_t {
  /// As Exact, but where that takes over a quarter more than the live bytes, ports share memory
  /// like other buffers. A run may then overwrite its inputs.
  Tight,
  Exact,
  /// Buffers whose sizes vary get more than they need, so that the plan serves later calls.
  ToGrow,
};

inline int64_t with_room(int64_t count, const ir::Dim& expression, Room room) {
  return room != Room::ToGrow || expression.is_constant() ? count : count + count / 2 + 1024;
}

/// Works out lifetimes once, when a program is compiled, and then plans for each binding.
class MemoryPlanner {
 public:
  explicit MemoryPlanner(const Program& program, PlanOptions options = {});

  /// `workspace_bytes` is indexed as `all_steps`, or is empty. A workspace lives for its step only,
  /// and a loop's for the whole loop. Sizes too large to address raise an InputError.
  MemoryPlan plan(std::span<const int64_t> symbols, std::span<const size_t> workspace_bytes = {},
                  Room room = Room::Exact) const;

  /// A range of positions in `all_steps`, with both ends included.
  struct Lifetime {
    size_t first = SIZE_MAX;
    size_t last = 0;
  };

 private:
  struct Entry {
    BufferId buffer;
    DType dtype;
    ir::Dim count;
    Lifetime lifetime;
  };

  MemoryPlan arrange(std::span<const int64_t> symbols, std::span<const size_t> workspace_bytes,
                     Room room) const;

  PlanOptions options_;
  size_t buffer_count_;
  std::vector<Entry> ports_;
  std::vector<Entry> temporaries_;
  std::vector<Lifetime> steps_;
};

}  // namespace hotloop
