// A kernel as vector code: each operation does one thing to a whole tile. An operation's value lies
// in a slot, which points into the thread's scratch memory or straight into a buffer.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "cpu/tiling.hpp"
#include "ir/array_loops.hpp"
#include "ir/scalar_loops.hpp"

namespace hotloop::cpu {

/// The directions in which a value changes within a tile. It is held dense, with one element for
/// each distinct value, so that index arithmetic and row statistics cost little.
using Spread = unsigned;
inline constexpr Spread kUniform = 0;
inline constexpr Spread kByRow = 1;
inline constexpr Spread kByColumn = 2;
inline constexpr Spread kByElement = kByRow | kByColumn;

using Slot = size_t;

/// An offset for each point of a tile: the sum of all these parts.
struct Offsets {
  int64_t constant = 0;
  std::vector<std::pair<size_t, int64_t>> strides;  ///< For the tile's start along each axis.
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  // Slots of int64. `by_element` has the spread `element_spread`, and replaces the column stride.
  std::optional<Slot> uniform;
  std::optional<Slot> by_row;
  std::optional<Slot> by_element;
  Spread element_spread = kUniform;

  /// Of a FindRun on `by_element`, for a load whose rows are alike.
  std::optional<Slot> run;
};

struct Place {
  BufferId buffer = 0;
  Offsets offsets;
};

struct TileOp {
  enum class Kind : uint8_t {
    Literal,        ///< `bits`.
    Evaluate,       ///< `expression`, which mentions iterations only.
    Ramp,           ///< `offsets`, which use no slots.
    FindRun,        ///< Those of the operand's positions that follow one another in memory.
    Load,           ///< From `buffer` at `offsets`.
    Store,          ///< The operand, to `buffer` at `offsets`.
    Expand,         ///< The operand, repeated to a wider spread.
    Map,            ///< `map` over the whole tile.
    MapRows,        ///< `map` over each row, with a single element from operands that go by row.
    ReduceColumns,  ///< `reduce` along each row.
    ReduceRows,     ///< `map` down each column.
    Accumulate,     ///< `map` of the operand's values in all the inner tiles so far.
  };

  struct Operand {
    Slot slot = 0;
    Spread spread = kUniform;
    int64_t bytes = 0;
  };

  Kind kind;
  Spread spread = kUniform;
  int64_t bytes = 0;  ///< Of an element.
  Slot slot = 0;
  std::array<Operand, 3> operands;
  size_t operand_count = 0;

  /// Where the value lies dense, if not at `scratch`. That is either the place of a Load, which
  /// then copies nothing, or that of a Store, whose work the operation then does.
  std::optional<Place> home;
  bool reads_in_place = false;
  size_t scratch = 0;
  BufferId buffer = 0;
  Offsets offsets;

  ir::MapLoop map = nullptr;
  ir::RowLoop reduce = nullptr;
  ir::BlockCopy copy = nullptr;
  ir::IndexedCopy indexed_copy = nullptr;
  uint64_t bits = 0;
  ir::Dim expression;
};

struct TileCode {
  struct Section {
    std::vector<TileOp> ops;
    bool repeats = false;  ///< For each inner tile.
  };

  Tiling tiling;
  std::vector<TileOp> prologue;   ///< Run once by each thread.
  std::vector<Section> sections;  ///< Run for each outer tile.

  /// For each thread. The slots come first.
  size_t scratch_bytes = 0;
};

/// `kernel` is specialised, and has no Product.
TileCode compile_tiles(const Kernel& kernel, const Tiling& tiling);

/// `scratch` has `code.scratch_bytes` for each of the tiling's threads.
void run_tiles(const TileCode& code, std::span<std::byte* const> buffers,
               std::span<const int64_t> symbols, std::byte* scratch);

}  // namespace hotloop::cpu
