#include "cpu/tile_graph.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "base/fail.hpp"
#include "cpu/vector_loops.hpp"

namespace hotloop::cpu {
namespace {

using ir::AtomKind;
using ir::Dim;
using ir::ScalarOp;
using Kind = TileOp::Kind;
using Slots = std::vector<Slot>;

/// A call for each row costs less than repeating an operand along rows at least this long.
constexpr int64_t kLongRow = 32;

/// A float32 sum over more inner tiles than this is kept in float64.
constexpr int64_t kLongSum = 64;

class Builder {
 public:
  Builder(const Kernel& kernel, const Tiling& tiling) : tiling_(tiling) {
    // These come first, so that an operation may write its result straight to its store's place.
    std::vector<TileNode> stores;
    for (const Store& store : kernel.stores) {
      stores.push_back(store.gathered ? TileNode()
                                      : access(Kind::Store, store.buffer, store.offset, {}));
    }
    Slots values;
    for (const Instruction& instruction : kernel.instructions) {
      Slots operands;
      for (const size_t operand : instruction.operands) operands.push_back(values[operand]);
      values.push_back(translate(instruction, operands));
    }
    for (size_t i = 0; i < stores.size(); ++i) {
      if (const Store& store = kernel.stores[i]; store.gathered) {
        stores[i] = access(Kind::Store, store.buffer, store.offset, {values[*store.gathered]});
      }
      const Slot value = expand(values[kernel.stores[i].value], stores[i].op.spread);
      stores[i].op.indexed_copy = ir::scattering_copy(nodes[value].op.bytes);
      add(std::move(stores[i]), nodes[value].dtype, {value});
    }
  }

  std::vector<TileNode> nodes;

 private:
  Spread spread_of(Slot slot) const { return nodes[slot].op.spread; }

  Spread spread_along(AxisSet axes) const {
    return ((axes & set_of(tiling_.rows)) != 0 ? kByRow : 0) |
           ((axes & set_of(tiling_.columns)) != 0 ? kByColumn : 0);
  }

  AxisSet inner_axes() const { return set_of(tiling_.rank()) - set_of(tiling_.outer_rank); }

  Slot add(TileNode node, DType dtype, const Slots& operands = {}) {
    TileOp& op = node.op;
    node.dtype = dtype;
    op.slot = nodes.size();
    op.bytes = static_cast<int64_t>(size_of(dtype));
    op.copy = ir::block_copy(op.bytes);
    for (const Slot operand : operands) {
      op.operands.at(op.operand_count++) = {operand, spread_of(operand), nodes[operand].op.bytes};
    }
    for (const Slot input : inputs_of(op)) {
      node.axes |= nodes[input].axes;
      node.stage = std::max(node.stage, nodes[input].stage);
    }
    nodes.push_back(std::move(node));
    return nodes.size() - 1;
  }

  Slot translate(const Instruction& instruction, const Slots& operands) {
    switch (instruction.kind) {
      case Instruction::Kind::Literal: return literal(instruction.dtype, instruction.bits);
      case Instruction::Kind::Index: return index(instruction.index, operands);
      case Instruction::Kind::Load: return load(instruction, operands);
      case Instruction::Kind::Map: return map(instruction.op, instruction.dtype, operands);
      case Instruction::Kind::Reduce: return reduce(instruction.op, operands[0]);
      default: fail<Error>("internal error: a Product is outside an epilogue; please report this");
    }
  }

  Slot literal(DType dtype, uint64_t bits) {
    return add({.op = {.kind = Kind::Literal, .bits = bits}}, dtype);
  }

  Slot expand(Slot value, Spread spread) {
    const Spread from = spread_of(value);
    ensure((from & ~spread) == 0, "a stored value varies only where its offset does");
    if (from == spread) return value;
    const auto [known, is_new] = expansions_.try_emplace({value, spread}, nodes.size());
    if (!is_new) return known->second;
    // A narrower tile lays its rows out differently, unless all their elements are equal.
    const AxisSet axes = from == kByRow ? set_of(tiling_.columns) : 0;
    return add({.op = {.kind = Kind::Expand, .spread = spread}, .axes = axes}, nodes[value].dtype,
               {value});
  }

  Spread spread_of(const Slots& operands) const {
    Spread spread = kUniform;
    for (const Slot operand : operands) spread |= spread_of(operand);
    return spread;
  }

  /// A bit for each operand of that spread.
  unsigned having(const Slots& operands, Spread spread) const {
    unsigned set = 0;
    for (size_t i = 0; i < operands.size(); ++i)
      set |= spread_of(operands[i]) == spread ? 1U << i : 0;
    return set;
  }

  /// `loop` takes a single element for the operands in `singles`; the others are expanded.
  Slot apply(ir::MapLoop loop, DType dtype, Slots operands, unsigned singles = 0) {
    const Spread spread = spread_of(operands);
    for (size_t i = 0; i < operands.size(); ++i) {
      if ((singles >> i & 1) == 0) operands[i] = expand(operands[i], spread);
    }
    return add({.op = {.kind = Kind::Map, .spread = spread, .map = loop}}, dtype, operands);
  }

  Slot map(ScalarOp op, DType dtype, Slots operands) {
    const bool commutes = op == ScalarOp::Add || op == ScalarOp::Multiply || op == ScalarOp::Min ||
                          op == ScalarOp::Max;
    if (commutes && spread_of(operands[0]) < spread_of(operands[1])) {
      std::swap(operands[0], operands[1]);
    }
    const unsigned by_row = having(operands, kByRow);
    const unsigned uniform = having(operands, kUniform);
    const auto loop = [&](unsigned singles) {
      return vector_map_loop(op, dtype, nodes[operands.back()].dtype, singles);
    };
    const Spread spread = spread_of(operands);
    // What goes by column is repeated once for all tiles, unless each has its own columns.
    const bool repeats_each_time = by_row != 0 || (having(operands, kByColumn) != 0 &&
                                                   tiling_.tiles_along(tiling_.columns) > 1);
    if (spread == kByElement && repeats_each_time && tiling_.tile[tiling_.columns] >= kLongRow) {
      if (const ir::MapLoop by_rows = loop(by_row | uniform)) {
        return add({.op = {.kind = Kind::MapRows, .spread = spread, .map = by_rows}}, dtype,
                   operands);
      }
    }
    if (const std::optional<Slot> both = chain(op, operands)) return *both;
    const bool keeps_singles = spread != kUniform && loop(uniform) != nullptr;
    const unsigned singles = keeps_singles ? uniform : 0;
    const Slot result = apply(loop(singles), dtype, operands, singles);
    if (dtype == DType::Float32 && operands.size() == 2) binary_ops_.emplace(result, op);
    return result;
  }

  /// One pass for `op` and the operation that makes its first operand, as in a clamp.
  std::optional<Slot> chain(ScalarOp op, const Slots& operands) {
    const auto first = binary_ops_.find(operands[0]);
    if (first == binary_ops_.end() || operands.size() != 2) return std::nullopt;
    const TileOp& inner = nodes[operands[0]].op;
    const Slots all = {inner.operands[0].slot, inner.operands[1].slot, operands[1]};
    const unsigned singles = having(all, kUniform);
    const ir::MapLoop loop = chained_loop(first->second, op, singles);
    return loop != nullptr ? std::optional(apply(loop, DType::Float32, all, singles))
                           : std::nullopt;
  }

  Slot reduce(ScalarOp combine, Slot value) {
    const DType dtype = nodes[value].dtype;
    const Spread reduced = spread_along(inner_axes());
    value = expand(value, spread_of(value) | reduced);
    const auto across = [&](Kind kind, Spread direction) {
      TileOp op{.kind = kind, .spread = spread_of(value) & ~direction};
      op.map = vector_map_loop(combine, nodes[value].dtype, nodes[value].dtype);
      op.reduce = vector_reduce_loop(combine, nodes[value].dtype);
      value = add({.op = op, .axes = inner_axes()}, nodes[value].dtype, {value});
    };
    if ((reduced & kByRow) != 0) across(Kind::ReduceRows, kByRow);
    if ((reduced & kByColumn) != 0) across(Kind::ReduceColumns, kByColumn);
    if (tiling_.inner_tiles() == 1) return value;

    const bool widens =
        combine == ScalarOp::Add && dtype == DType::Float32 && tiling_.inner_tiles() > kLongSum;
    if (widens) value = map(ScalarOp::Cast, DType::Float64, {value});
    across(Kind::Accumulate, kUniform);
    nodes[value].axes &= ~inner_axes();
    ++nodes[value].stage;
    return widens ? map(ScalarOp::Cast, dtype, {value}) : value;
  }

  Slot sum(std::optional<Slot> a, Slot b) {
    return a ? map(ScalarOp::Add, DType::Int64, {*a, b}) : b;
  }

  Slot value_of(const ir::Atom& atom, const Slots& gathered) {
    if (atom.kind == AtomKind::Gathered) return gathered.at(atom.id);
    if (atom.kind == AtomKind::Axis || !atom.is_indexed()) return index(Dim::of(atom), gathered);
    const Dim whole = Dim::of(atom);
    if (const auto known = indices_.find(whole.hash()); known != indices_.end())
      return known->second;
    const Slots operands = {index(atom.operands[0], gathered), index(atom.operands[1], gathered)};
    const bool divides = atom.kind == AtomKind::FloorDiv || atom.kind == AtomKind::Mod;
    const ScalarOp limit = atom.kind == AtomKind::Min ? ScalarOp::Min : ScalarOp::Max;
    return remember(whole, divides ? apply(ir::index_loop(atom.kind), DType::Int64, operands)
                                   : map(limit, DType::Int64, operands));
  }

  Slot remember(const Dim& expression, Slot value) {
    if (!expression.mentions(AtomKind::Gathered)) indices_.emplace(expression.hash(), value);
    return value;
  }

  /// The terms of `rest` other than its constant, summed separately for each spread.
  std::array<std::optional<Slot>, 4> sums_of(const Dim& rest, const Slots& gathered) {
    std::array<std::optional<Slot>, 4> sums;
    Dim unindexed;
    for (const ir::Term& term : rest.terms()) {
      if (const Dim whole = Dim::of(term, term.coefficient); !whole.is_indexed()) {
        unindexed = unindexed + whole;
        continue;
      }
      Slot product = value_of(*term.factors[0], gathered);
      const auto multiply = [&](Slot by) {
        product = map(ScalarOp::Multiply, DType::Int64, {product, by});
      };
      if (term.coefficient != 1) multiply(literal(DType::Int64, term.coefficient));
      for (size_t i = 1; i < term.factors.size(); ++i)
        multiply(value_of(*term.factors[i], gathered));
      std::optional<Slot>& total = sums.at(spread_of(product));
      total = sum(total, product);
    }
    if (!unindexed.is(0)) sums[kUniform] = sum(sums[kUniform], index(unindexed, {}));
    return sums;
  }

  /// An operation whose offsets are the strided part of `form`.
  TileNode strided(Kind kind, const Strided& form) const {
    TileNode node{.op = {.kind = kind}};
    Offsets& offsets = node.op.offsets;
    offsets = {.constant = form.rest.constant(),
               .row_stride = form.strides[tiling_.rows],
               .column_stride = form.strides[tiling_.columns]};
    for (size_t axis = 0; axis < tiling_.rank(); ++axis) {
      if (form.strides[axis] == 0) continue;
      offsets.strides.emplace_back(axis, form.strides[axis]);
      node.axes |= set_of(axis);
    }
    node.op.spread = spread_along(node.axes);
    return node;
  }

  Slot index(const Dim& expression, const Slots& gathered) {
    if (expression.is_constant()) return literal(DType::Int64, expression.constant());
    if (const auto known = indices_.find(expression.hash()); known != indices_.end()) {
      return known->second;
    }
    if (!expression.is_indexed()) {
      return remember(expression, add({.op = {.kind = Kind::Evaluate, .expression = expression}},
                                      DType::Int64));
    }
    const Strided form = strided_form(expression, tiling_.rank() + 1);
    std::optional<Slot> total;
    if (TileNode ramp = strided(Kind::Ramp, form); ramp.axes != 0 || form.rest.constant() != 0) {
      total = add(std::move(ramp), DType::Int64);
    }
    for (const std::optional<Slot>& part : sums_of(form.rest, gathered)) {
      if (part) total = sum(total, *part);
    }
    return remember(expression, total.value());
  }

  TileNode access(Kind kind, BufferId buffer, const Dim& offset, const Slots& gathered) {
    Strided form = strided_form(offset, tiling_.rank() + 1);
    auto sums = sums_of(form.rest, gathered);
    if (sums[kByColumn] || sums[kByElement]) {
      const size_t axis = tiling_.columns;
      if (const int64_t stride = std::exchange(form.strides[axis], 0); stride != 0) {
        const Slot ramp = index(Dim::axis(axis, tiling_.sizes[axis]) * stride, {});
        sums[kByColumn] = sum(sums[kByColumn], ramp);
      }
      if (sums[kByColumn]) sums[kByElement] = sum(sums[kByElement], *sums[kByColumn]);
    }
    TileNode node = strided(kind, form);
    node.op.buffer = buffer;
    Offsets& offsets = node.op.offsets;
    offsets.uniform = sums[kUniform];
    offsets.by_row = sums[kByRow];
    offsets.by_element = sums[kByElement];
    if (offsets.by_element) offsets.element_spread = spread_of(*offsets.by_element);
    node.op.spread |= offsets.element_spread | (offsets.by_row ? kByRow : 0);
    return node;
  }

  Slot load(const Instruction& instruction, const Slots& gathered) {
    TileNode node = access(Kind::Load, instruction.buffer, instruction.index, gathered);
    if (Offsets& offsets = node.op.offsets; offsets.element_spread == kByColumn)
      offsets.run = add({.op = {.kind = Kind::FindRun}}, DType::Int64, {*offsets.by_element});
    node.op.reads_in_place = is_dense(node.op.offsets, node.op.spread, tiling_);
    if (node.op.reads_in_place) node.op.home = {node.op.buffer, node.op.offsets};
    node.op.indexed_copy = ir::gathering_copy(size_of(instruction.dtype));
    return add(std::move(node), instruction.dtype);
  }

  const Tiling& tiling_;
  std::map<std::pair<Slot, Spread>, Slot> expansions_;
  std::map<Slot, ScalarOp> binary_ops_;         ///< The Maps of two float32 operands.
  std::unordered_map<uint64_t, Slot> indices_;  ///< By the hashes of expressions.
};

}  // namespace

std::vector<TileNode> build_tile_graph(const Kernel& kernel, const Tiling& tiling) {
  return Builder(kernel, tiling).nodes;
}

bool is_dense(const Offsets& offsets, Spread spread, const Tiling& tiling) {
  if (offsets.by_row || offsets.by_element) return false;
  switch (spread) {
    case kUniform: return true;
    case kByRow: return offsets.row_stride == 1;
    case kByColumn: return offsets.column_stride == 1;
    default:
      return offsets.column_stride == 1 && offsets.row_stride == tiling.sizes[tiling.columns] &&
             tiling.tiles_along(tiling.columns) == 1;
  }
}

std::vector<Slot> inputs_of(const TileOp& op) {
  std::vector<Slot> inputs;
  for (size_t i = 0; i < op.operand_count; ++i) inputs.push_back(op.operands[i].slot);
  for (const auto& slot :
       {op.offsets.uniform, op.offsets.by_row, op.offsets.by_element, op.offsets.run}) {
    if (slot) inputs.push_back(*slot);
  }
  if (op.home && op.home->offsets.uniform) inputs.push_back(*op.home->offsets.uniform);
  return inputs;
}

}  // namespace hotloop::cpu
