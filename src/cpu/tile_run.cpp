// The tile interpreter.
#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/interrupt.hpp"
#include "cpu/threads.hpp"
#include "cpu/tile_code.hpp"
#include "cpu/widest.hpp"

namespace hotloop::cpu {
namespace {

using Kind = TileOp::Kind;

/// The positions [begin, end) that follow one another in memory. It fits in a slot of one int64.
struct Run {
  int32_t begin = 0;
  int32_t end = 0;
};

/// Sets some bit of `strays` unless each position follows the one before.
void note_strays(int64_t* strays, const int64_t* positions, int64_t count) {
  int64_t bits = 0;
#pragma omp simd reduction(| : bits)
  for (int64_t i = 1; i < count; ++i) bits |= positions[i] - positions[i - 1] - 1;
  *strays = bits;
}

/// The run around the middle position, if it is long enough to copy whole. A row that is shifted
/// and clamped at its edges, as by padding, is nearly all one run.
Run middle_run(const int64_t* positions, int32_t count) {
  constexpr int64_t kShortest = 12;
  const int64_t shift = positions[count / 2] - count / 2;
  Run run = {0, count};
  while (positions[run.begin] != run.begin + shift) ++run.begin;
  while (positions[run.end - 1] != run.end - 1 + shift) --run.end;
  if (run.end - run.begin < kShortest) return {};
  int64_t strays = 0;
  static const auto find_strays = widest<&note_strays>();
  find_strays(&strays, positions + run.begin, run.end - run.begin);
  return strays == 0 ? run : Run();
}

void fill_ramp(int64_t* result, int64_t first, int64_t step, int64_t count) {
#pragma omp simd linear(first : step)
  for (int64_t i = 0; i < count; ++i) {
    result[i] = first;
    first += step;
  }
}

class Interpreter {
 public:
  Interpreter(const TileCode& code, std::span<std::byte* const> buffers,
              std::span<const int64_t> symbols, std::byte* scratch)
      : code_(code),
        tiling_(code.tiling),
        buffers_(buffers),
        symbols_(symbols),
        scratch_(scratch),
        slots_(reinterpret_cast<std::byte**>(scratch)) {}

  /// Runs the outer tiles in [first, end), unless another thread has `stopped`.
  void run(int64_t first, int64_t end, const std::atomic<bool>& stopped) {
    constexpr uint32_t kTilesBetweenChecks = 1024;
    uint32_t done = 0;
    std::fill_n(start_.begin(), tiling_.rank() + 1, 0);
    measure();
    execute(code_.prologue);
    int64_t rest = first;
    for (size_t axis = tiling_.outer_rank; rest > 0 && axis-- > 0;) {
      start_[axis] = rest % tiling_.tiles_along(axis) * tiling_.tile[axis];
      rest /= tiling_.tiles_along(axis);
    }
    measure();
    for (int64_t tile = first; tile < end; ++tile, advance(0, tiling_.outer_rank)) {
      for (const TileCode::Section& section : code_.sections) {
        is_first_ = true;
        do {
          if (++done % kTilesBetweenChecks == 0) {
            if (stopped) return;
            allow_interrupt();
          }
          execute(section.ops);
          is_first_ = false;
        } while (section.repeats && advance(tiling_.outer_rank, tiling_.rank()));
      }
    }
  }

 private:
  void measure() {
    const auto size = [&](size_t axis) {
      return std::min(tiling_.tile[axis], tiling_.sizes[axis] - start_[axis]);
    };
    const int64_t rows = size(tiling_.rows);
    const int64_t columns = size(tiling_.columns);
    counts_ = {1, rows, columns, rows * columns};
  }

  /// Moves to the next tile along axes [first, end), or back to their start after the last.
  bool advance(size_t first, size_t end) {
    bool moved = false;
    for (size_t axis = end; !moved && axis-- > first;) {
      start_[axis] += tiling_.tile[axis];
      moved = start_[axis] < tiling_.sizes[axis];
      if (!moved) start_[axis] = 0;
    }
    measure();
    return moved;
  }

  int32_t width() const { return static_cast<int32_t>(counts_[kByColumn]); }
  int64_t rows_of(Spread spread) const { return counts_[spread & kByRow]; }
  int64_t columns_of(Spread spread) const { return counts_[spread & kByColumn]; }
  int64_t pitch_of(Spread spread) const { return (spread & kByRow) != 0 ? columns_of(spread) : 0; }
  const int64_t* numbers(Slot slot) const { return reinterpret_cast<int64_t*>(slots_[slot]); }
  std::byte* operand(const TileOp& op, size_t i) const { return slots_[op.operands[i].slot]; }

  int64_t first_of(const Offsets& offsets) const {
    int64_t first = offsets.constant + (offsets.uniform ? *numbers(*offsets.uniform) : 0);
    for (const auto& [axis, stride] : offsets.strides) first += start_[axis] * stride;
    return first;
  }

  /// Of a Place, or of an operation's own.
  std::byte* address_of(const auto& place, int64_t bytes) const {
    return buffers_[place.buffer] + first_of(place.offsets) * bytes;
  }

  void execute(const std::vector<TileOp>& ops) {
    for (const TileOp& op : ops) {
      std::byte* result = op.home ? address_of(*op.home, op.bytes) : scratch_ + op.scratch;
      slots_[op.slot] = result;
      switch (op.kind) {
        case Kind::Literal:
          slots_[op.slot] = reinterpret_cast<std::byte*>(const_cast<uint64_t*>(&op.bits));
          break;
        case Kind::Evaluate:
          *reinterpret_cast<int64_t*>(result) = op.expression.evaluate({symbols_});
          break;
        case Kind::Ramp: ramp(op, reinterpret_cast<int64_t*>(result)); break;
        case Kind::FindRun:
          *reinterpret_cast<Run*>(result) = middle_run(numbers(op.operands[0].slot), width());
          break;
        case Kind::Load:
          if (!op.reads_in_place) load(op, result);
          break;
        case Kind::Store: transfer<true>(op, operand(op, 0)); break;
        case Kind::Expand: expand(op, result); break;
        case Kind::Map:
          op.map(result, operand(op, 0), operand(op, 1), operand(op, 2), counts_[op.spread]);
          break;
        case Kind::MapRows: map_rows(op, result); break;
        case Kind::ReduceColumns:
          op.reduce(result, operand(op, 0), counts_[op.spread], counts_[kByColumn]);
          break;
        case Kind::ReduceRows: reduce_rows(op, result); break;
        case Kind::Accumulate: accumulate(op, result, operand(op, 0), is_first_); break;
      }
    }
  }

  void ramp(const TileOp& op, int64_t* result) const {
    const int64_t rows = rows_of(op.spread);
    const int64_t columns = columns_of(op.spread);
    const int64_t down = op.offsets.row_stride;
    const int64_t along = op.offsets.column_stride;
    int64_t first = first_of(op.offsets);
    if (columns == 1) return fill_ramp_(result, first, down, rows);
    for (int64_t row = 0; row < rows; ++row, first += down, result += columns) {
      fill_ramp_(result, first, along, columns);
    }
  }

  /// Away from an image's edges, clamped rows follow each other, and are read where they lie.
  void load(const TileOp& op, std::byte* tile) const {
    const Offsets& offsets = op.offsets;
    bool is_dense = !op.home && op.spread == kByElement && offsets.by_row && !offsets.by_element &&
                    offsets.column_stride == 1;
    const int64_t* starts = is_dense ? numbers(*offsets.by_row) : nullptr;
    for (int64_t row = 1; is_dense && row < counts_[kByRow]; ++row) {
      is_dense = starts[row] - starts[row - 1] + offsets.row_stride == counts_[kByColumn];
    }
    if (!is_dense) return transfer<false>(op, tile);
    slots_[op.slot] = address_of(op, op.bytes) + starts[0] * op.bytes;
  }

  /// Copies between a dense tile and the operation's place in its buffer.
  template <bool stores>
  void transfer(const TileOp& op, std::byte* tile) const {
    const Offsets& offsets = op.offsets;
    const int64_t rows = rows_of(op.spread);
    const int64_t columns = columns_of(op.spread);
    const auto copy = [&](std::byte* dense, std::byte* memory, int64_t count) {
      if constexpr (stores) {
        op.copy(memory, dense, {count, offsets.row_stride, columns},
                {columns, offsets.column_stride, 1});
      } else {
        op.copy(dense, memory, {count, columns, offsets.row_stride},
                {columns, 1, offsets.column_stride});
      }
    };
    const auto copy_at = [&](std::byte* dense, std::byte* memory, const int64_t* positions,
                             int64_t count) {
      op.indexed_copy(stores ? memory : dense, stores ? dense : memory, positions, count);
    };

    std::byte* const first = address_of(op, op.bytes);
    if (!offsets.by_row && !offsets.by_element) return copy(tile, first, rows);
    if (op.spread == kByRow && offsets.row_stride == 0) {
      return copy_at(tile, first, numbers(*offsets.by_row), rows);
    }
    if constexpr (!stores) {
      const bool is_whole = !offsets.by_element && offsets.column_stride == 1;
      const Run run = offsets.run ? *reinterpret_cast<Run*>(slots_[*offsets.run])
                                  : Run{0, is_whole ? width() : 0};
      if (run.begin < run.end) return load_runs(op, tile, run);
    }
    for (int64_t row = 0; row < rows; ++row, tile += columns * op.bytes) {
      std::byte* const memory = first + row_start(offsets, row) * op.bytes;
      if (offsets.by_element) {
        copy_at(tile, memory, numbers(*offsets.by_element) + row * pitch_of(offsets.element_spread),
                columns);
      } else {
        copy(tile, memory, 1);
      }
    }
  }

  int64_t row_start(const Offsets& offsets, int64_t row) const {
    return row * offsets.row_stride + (offsets.by_row ? numbers(*offsets.by_row)[row] : 0);
  }

  /// Loads rows that are mostly one `run` of memory, as many at a time as are evenly spaced.
  void load_runs(const TileOp& op, std::byte* tile, Run run) const {
    const Offsets& offsets = op.offsets;
    const int64_t rows = rows_of(op.spread);
    const int64_t columns = width();
    const int64_t shift = offsets.run ? numbers(*offsets.by_element)[run.begin] : 0;
    const int64_t length = run.end - run.begin;
    const std::byte* const first = address_of(op, op.bytes);
    for (int64_t row = 0, count = 1; row < rows; row += count, tile += count * columns * op.bytes) {
      const int64_t start = row_start(offsets, row);
      const int64_t pitch = row + 1 < rows ? row_start(offsets, row + 1) - start : columns;
      count = 1;
      while (row + count < rows && row_start(offsets, row + count) == start + count * pitch)
        ++count;
      std::byte* const to = tile + run.begin * op.bytes;
      const std::byte* const from = first + (start + shift) * op.bytes;
      if (pitch == columns) {
        // Rows that follow each other in memory are one copy, whose edges are then put right.
        std::memcpy(to, from, ((count - 1) * columns + length) * op.bytes);
      } else {
        op.copy(to, from, {count, columns, pitch}, {length, 1, 1});
      }
      if (offsets.run)
        gather_edges(op, tile, first + start * op.bytes, {count, columns, pitch}, run);
    }
  }

  /// Loads what lies outside the `middle` of each of these rows.
  void gather_edges(const TileOp& op, std::byte* tile, const std::byte* memory,
                    const ir::CopyAxis& rows, Run middle) const {
    const int64_t* positions = numbers(*op.offsets.by_element);
    for (const auto [begin, end] : {Run{0, middle.begin}, Run{middle.end, width()}}) {
      if (end - begin < rows.size) {
        for (int64_t column = begin; column < end; ++column) {
          op.copy(tile + column * op.bytes, memory + positions[column] * op.bytes, {1, 0, 0}, rows);
        }
        continue;
      }
      for (int64_t row = 0; row < rows.size; ++row) {
        op.indexed_copy(tile + (row * rows.target_stride + begin) * op.bytes,
                        memory + row * rows.source_stride * op.bytes, positions + begin,
                        end - begin);
      }
    }
  }

  void expand(const TileOp& op, std::byte* result) const {
    const Spread from = op.operands[0].spread;
    if (from == kUniform)
      return op.copy(result, operand(op, 0), {1, 0, 0}, {counts_[op.spread], 1, 0});
    op.copy(result, operand(op, 0), {counts_[kByRow], counts_[kByColumn], pitch_of(from)},
            {counts_[kByColumn], 1, from == kByColumn ? 1 : 0});
  }

  void map_rows(const TileOp& op, std::byte* result) const {
    const int64_t columns = counts_[kByColumn];
    for (int64_t row = 0; row < counts_[kByRow]; ++row) {
      const auto at = [&](size_t i) {
        return operand(op, i) + row * pitch_of(op.operands[i].spread) * op.operands[i].bytes;
      };
      op.map(result + row * columns * op.bytes, at(0), at(1), at(2), columns);
    }
  }

  void accumulate(const TileOp& op, std::byte* total, const std::byte* part, bool is_first) const {
    if (is_first) {
      std::memcpy(total, part, counts_[op.spread] * op.bytes);
    } else {
      op.map(total, total, part, nullptr, counts_[op.spread]);
    }
  }

  void reduce_rows(const TileOp& op, std::byte* result) const {
    if (op.spread == kUniform) return op.reduce(result, operand(op, 0), 1, counts_[kByRow]);
    for (int64_t row = 0; row < counts_[kByRow]; ++row) {
      accumulate(op, result, operand(op, 0) + row * counts_[kByColumn] * op.bytes, row == 0);
    }
  }

  static inline const auto fill_ramp_ = widest<&fill_ramp>();

  const TileCode& code_;
  const Tiling& tiling_;
  std::span<std::byte* const> buffers_;
  std::span<const int64_t> symbols_;
  std::byte* scratch_;
  std::byte** slots_;
  std::array<int64_t, 64> start_;  ///< Of the current tile, along each axis.
  std::array<int64_t, 4> counts_;  ///< The elements in the current tile, by Spread.
  bool is_first_ = true;           ///< Among the inner tiles.
};

}  // namespace

void run_tiles(const TileCode& code, std::span<std::byte* const> buffers,
               std::span<const int64_t> symbols, std::byte* scratch) {
  if (code.sections.empty()) return;
  std::atomic<bool> stopped = false;
  in_parallel(code.tiling.outer_tiles(), code.tiling.threads,
              [&](int thread, int64_t first, int64_t end) {
                try {
                  Interpreter(code, buffers, symbols, scratch + thread * code.scratch_bytes)
                      .run(first, end, stopped);
                } catch (...) {
                  stopped = true;
                  throw;
                }
              });
}

}  // namespace hotloop::cpu
