#include "cpu/tiling.hpp"

#include <algorithm>
#include <cmath>

namespace hotloop::cpu {
namespace {

using ir::AtomKind;

/// A few tiles of floats stay in the first-level cache.
constexpr int64_t kTileElements = 1024;

/// A row this long is still kept whole, which spares a reduction its second pass.
constexpr int64_t kLongestRow = 4096;

/// A tile that is only summed down its columns needs no room, and this spreads the cost of a total.
constexpr int64_t kTallRows = 16;

/// Waking a thread is worth it for about this many cycles of work.
constexpr double kCyclesForAThread = 20'000;

struct Access {
  std::vector<int64_t> strides;
  std::vector<AxisSet> tangles;  ///< The axes of each term that is not a stride.
  AxisSet gathered;              ///< Those along which an index from data changes.
  size_t bytes;
  bool stores;

  /// Whether one part of the offset depends on all of `axes`, other than by strides.
  bool is_tangled(AxisSet axes) const {
    const auto has_all = [&](AxisSet part) { return (part & axes) == axes; };
    return has_all(gathered) || std::ranges::any_of(tangles, has_all);
  }
};

/// Estimates the cycles that the interpreter takes over the whole domain.
class CostModel {
 public:
  explicit CostModel(const Kernel& kernel) : operations_(kernel.instructions.size()) {
    const size_t rank = kernel.outer.size() + kernel.inner.size();
    const auto add = [&](const ir::Dim& index, AxisSet gathered, DType dtype, bool stores) {
      Strided form = strided_form(index, rank + 1);
      std::vector<AxisSet> tangles;
      for (const ir::Term& term : form.rest.terms())
        tangles.push_back(axes_in(ir::Dim::of(term, 1)));
      accesses_.push_back({std::move(form.strides), tangles, gathered, size_of(dtype), stores});
    };
    std::vector<AxisSet> dependencies;
    for (const Instruction& instruction : kernel.instructions) {
      AxisSet axes = 0;
      for (const size_t operand : instruction.operands) axes |= dependencies[operand];
      if (instruction.kind == Instruction::Kind::Reduce) {
        axes &= set_of(kernel.outer.size()) - 1;
        ++reductions_;
      } else if (!instruction.index.is_constant()) {
        add(instruction.index, axes, instruction.dtype, false);
      }
      dependencies.push_back(axes | axes_in(instruction.index));
    }
    for (const Store& store : kernel.stores) {
      add(store.offset, 0, kernel.instructions[store.value].dtype, true);
    }
  }

  /// Whether an index from data changes along the axis.
  bool gathers_along(size_t axis) const {
    return std::ranges::any_of(
        accesses_, [&](const Access& access) { return (access.gathered & set_of(axis)) != 0; });
  }

  double cycles(const Tiling& tiling) const {
    const auto average = [&](size_t axis) {
      return static_cast<double>(tiling.sizes[axis]) /
             static_cast<double>(tiling.tiles_along(axis));
    };
    const double rows = average(tiling.rows);
    const double columns = average(tiling.columns);
    double total = static_cast<double>(operations_) * (20 + rows * columns / 6);
    if (tiling.inner_tiles() > 1) total *= std::max(1, reductions_);
    if (tiling.is_inner(tiling.columns)) total += reductions_ * rows * 25;
    if (tiling.is_inner(tiling.rows)) total += reductions_ * rows * 10;
    for (const Access& access : accesses_) total += cycles(access, tiling, rows, columns);
    return total * static_cast<double>(tiling.outer_tiles() * tiling.inner_tiles());
  }

 private:
  static double cycles(const Access& access, const Tiling& tiling, double rows, double columns) {
    const auto tangles = [&](size_t axis) { return access.is_tangled(set_of(axis)); };
    const int64_t along = access.strides[tiling.columns];
    const int64_t down = access.strides[tiling.rows];
    const bool varies_down = down != 0 || tangles(tiling.rows);
    const double elements = (varies_down ? rows : 1) * columns;
    if (tangles(tiling.columns)) {
      // A gather may read anywhere in each row's part of the source, and all those share the cache.
      constexpr double kCacheBytes = 512 << 10;
      const bool scatters = (access.gathered & set_of(tiling.columns)) != 0 &&
                            rows * static_cast<double>(std::abs(down) * access.bytes) > kCacheBytes;
      const bool is_slow =
          scatters || access.is_tangled(set_of(tiling.rows) | set_of(tiling.columns));
      return 10 * rows + elements * (is_slow ? 10 : 4);
    }
    const double by_rows = varies_down ? rows * (tangles(tiling.rows) ? 20 : 10) : 0;
    if (along == 0) return by_rows;
    if (along == 1 && down == tiling.tile[tiling.columns] && !tangles(tiling.rows)) return 0;

    constexpr double kLine = 64;
    const auto lines = [&](int64_t stride, double count) {
      const auto gap = static_cast<double>(std::abs(stride) * access.bytes);
      return std::ceil(count * std::min(1.0, gap / kLine));
    };
    const double touched =
        std::min(lines(along, columns) * (varies_down ? rows : 1),
                 varies_down && down != 0 ? lines(down, rows) * columns : HUGE_VAL);
    return by_rows + (along == 1 ? 0 : elements) + touched * (access.stores ? 6 : 3);
  }

  size_t operations_;
  int reductions_ = 0;
  std::vector<Access> accesses_;
};

/// Whether the only values that span the inner axes are loads that are reduced as they are.
bool only_reduces_loads(const Kernel& kernel) {
  return std::ranges::all_of(kernel.instructions, [&](const Instruction& instruction) {
    return instruction.kind == Instruction::Kind::Reduce ||
           std::ranges::none_of(instruction.operands, [&](size_t operand) {
             return (axes_in(kernel.instructions[operand].index) >> kernel.outer.size()) != 0;
           });
  });
}

Tiling with_tile(Tiling tiling, size_t rows, size_t columns, int64_t widest, int64_t fewest_rows) {
  const int64_t length = tiling.sizes[columns];
  tiling.rows = rows;
  tiling.columns = columns;
  tiling.tile[columns] = length <= widest ? length : std::min(widest, kTileElements);
  tiling.tile[rows] =
      std::min(std::max(kTileElements / tiling.tile[columns], fewest_rows), tiling.sizes[rows]);
  if (tiling.tile[rows] == 1) tiling.rows = tiling.rank();
  return tiling;
}

/// Makes tiles smaller until each thread has one.
void share_out(Tiling& tiling) {
  constexpr int64_t kNarrowest = 16;
  for (const size_t axis : {tiling.rows, tiling.columns}) {
    while (axis < tiling.outer_rank && tiling.outer_tiles() < tiling.threads &&
           tiling.tile[axis] >= 2 * (axis == tiling.rows ? 2 : kNarrowest)) {
      tiling.tile[axis] = (tiling.tile[axis] + 1) / 2;
    }
  }
  tiling.threads = static_cast<int>(std::min<int64_t>(tiling.threads, tiling.outer_tiles()));
}

}  // namespace

AxisSet axes_in(const ir::Dim& expression) {
  AxisSet axes = 0;
  expression.visit([&](const ir::Atom& atom) {
    if (atom.kind == AtomKind::Axis) axes |= set_of(atom.id);
  });
  return axes;
}

Strided strided_form(const ir::Dim& expression, size_t rank) {
  Strided form{std::vector<int64_t>(rank), expression.constant()};
  for (const ir::Term& term : expression.terms()) {
    const ir::Atom& first = *term.factors[0];
    if (term.factors.size() == 1 && first.kind == AtomKind::Axis) {
      form.strides.at(first.id) += term.coefficient;
    } else {
      form.rest = form.rest + ir::Dim::of(term, term.coefficient);
    }
  }
  return form;
}

std::vector<int64_t> sizes_of(const Kernel& kernel) {
  std::vector<int64_t> sizes;
  for (const ir::Shape* shape : {&kernel.outer, &kernel.inner}) {
    for (const ir::Dim& size : *shape) sizes.push_back(size.constant());
  }
  return sizes;
}

int64_t Tiling::tiles_between(size_t first, size_t end) const {
  int64_t count = 1;
  for (size_t axis = first; axis < end; ++axis) count *= tiles_along(axis);
  return count;
}

Tiling choose_tiling(const Kernel& kernel, int threads) {
  Tiling points{.sizes = sizes_of(kernel), .outer_rank = kernel.outer.size()};
  const size_t rank = points.sizes.size();
  points.sizes.push_back(1);
  points.tile.assign(rank + 1, 1);
  points.rows = points.columns = rank;

  const CostModel model(kernel);
  const bool may_be_tall = only_reduces_loads(kernel);
  Tiling best = points;
  double lowest = rank == 0 ? 0 : HUGE_VAL;
  for (size_t columns = rank; columns-- > 0;) {
    // A gather works row by row, so a few rows share its indices best if they are not too short.
    const int64_t narrow = model.gathers_along(columns) ? 256 : 32;
    for (size_t rows = rank + 1; rows-- > 0;) {
      if (rows == columns) continue;
      for (const int64_t widest :
           {points.is_inner(columns) ? kLongestRow : kTileElements, narrow}) {
        const bool is_tall = may_be_tall && points.is_inner(rows) && !points.is_inner(columns);
        Tiling candidate = with_tile(points, rows, columns, widest, is_tall ? kTallRows : 1);
        if (const double cycles = model.cycles(candidate); cycles < lowest * 0.99) {
          lowest = cycles;
          best = std::move(candidate);
        }
      }
    }
  }
  best.threads = static_cast<int>(std::clamp<double>(lowest / kCyclesForAThread, 1, threads));
  share_out(best);
  return best;
}

}  // namespace hotloop::cpu
