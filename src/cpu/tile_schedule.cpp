// The second half of compiling a kernel: each operation goes to the outermost loop that may hold
// it, and is given scratch memory.
#include <algorithm>
#include <map>
#include <utility>

#include "cpu/tile_graph.hpp"

namespace hotloop::cpu {
namespace {

using Kind = TileOp::Kind;
using Ops = std::vector<TileOp>;

size_t whole_lines(size_t bytes) { return (bytes + 63) / 64 * 64; }

class Scheduler {
 public:
  Scheduler(std::vector<TileNode> nodes, const Tiling& tiling) : nodes_(std::move(nodes)) {
    for (size_t axis = 0; axis < tiling.rank(); ++axis) {
      if (tiling.tiles_along(axis) > 1) (tiling.is_inner(axis) ? inner_ : outer_) |= set_of(axis);
    }
    live_ = reached([](const TileNode& node) { return node.op.kind == Kind::Store; },
                    [](const TileNode&) { return true; });
  }

  void schedule(TileCode& code) const {
    code.prologue = select([&](const TileNode& node) { return is_invariant(node); });
    int stages = 0;
    for (const TileNode& node : nodes_) stages = std::max(stages, node.stage + 1);
    for (int stage = 0; stage < stages; ++stage) {
      Ops once = select([&](const TileNode& node) {
        return node.stage == stage && !is_invariant(node) && !repeats(node) && !accumulates(node);
      });
      if (!once.empty()) code.sections.push_back({std::move(once), false});
      if (Ops ops = pass(stage); !ops.empty()) code.sections.push_back({std::move(ops), true});
    }
  }

 private:
  static bool accumulates(const TileNode& node) { return node.op.kind == Kind::Accumulate; }
  bool repeats(const TileNode& node) const { return (node.axes & inner_) != 0; }

  bool is_invariant(const TileNode& node) const {
    return outer_ != 0 && (node.axes & (outer_ | inner_)) == 0 && node.stage == 0 &&
           node.op.kind != Kind::Store;
  }

  /// The roots, and what they use through nodes that are `followed`.
  template <class Root, class Followed>
  std::vector<bool> reached(Root is_root, Followed is_followed) const {
    std::vector<bool> marked(nodes_.size());
    for (Slot slot = nodes_.size(); slot-- > 0;) {
      if (!marked[slot] && !is_root(nodes_[slot])) continue;
      marked[slot] = true;
      for (const Slot input : inputs_of(nodes_[slot].op)) {
        if (is_followed(nodes_[input])) marked[input] = true;
      }
    }
    return marked;
  }

  template <class Wanted>
  Ops select(Wanted is_wanted) const {
    Ops ops;
    for (const TileNode& node : nodes_) {
      if (live_[node.op.slot] && is_wanted(node)) ops.push_back(node.op);
    }
    return ops;
  }

  /// What runs for each inner tile. Values that earlier passes also needed are computed again.
  Ops pass(int stage) const {
    const auto is_root = [&](const TileNode& node) {
      if (accumulates(node)) return live_[node.op.slot] && node.stage == stage + 1;
      return node.op.kind == Kind::Store && repeats(node) && node.stage == stage;
    };
    const auto needed = reached(is_root, [&](const TileNode& node) { return repeats(node); });
    return select([&](const TileNode& node) { return needed[node.op.slot]; });
  }

  std::vector<TileNode> nodes_;
  AxisSet outer_ = 0;  ///< The axes along which there is more than one tile.
  AxisSet inner_ = 0;
  std::vector<bool> live_;
};

/// Lets each Map and Load write straight into a buffer in place of a dense Store of its value.
void absorb_stores(Ops& ops, const Tiling& tiling) {
  for (size_t i = ops.size(); i-- > 0;) {
    const TileOp& store = ops[i];
    if (store.kind != Kind::Store || !is_dense(store.offsets, store.spread, tiling)) continue;
    const auto source = std::ranges::find(ops, store.operands[0].slot, &TileOp::slot);
    if (source == ops.end() || source->home) continue;
    if (source->kind != Kind::Map && source->kind != Kind::MapRows && source->kind != Kind::Load)
      continue;
    if (store.offsets.uniform && *store.offsets.uniform >= source->slot) continue;
    source->home = {store.buffer, store.offsets};
    ops.erase(ops.begin() + static_cast<int64_t>(i));
  }
}

/// Values that stay within their list of operations reuse each other's memory.
void assign_scratch(TileCode& code, size_t slots) {
  std::vector<Ops*> lists = {&code.prologue};
  for (TileCode::Section& section : code.sections) lists.push_back(&section.ops);

  std::vector<const Ops*> home(slots);
  std::vector<bool> lasting(slots);
  for (const Ops* ops : lists) {
    for (const TileOp& op : *ops) {
      for (const Slot input : inputs_of(op)) lasting[input] = lasting[input] || home[input] != ops;
      home[op.slot] = ops;
    }
  }

  const Tiling& tiling = code.tiling;
  const auto size = [&](const TileOp& op) {
    return op.bytes * ((op.spread & kByRow) != 0 ? tiling.tile[tiling.rows] : 1) *
           ((op.spread & kByColumn) != 0 ? tiling.tile[tiling.columns] : 1);
  };
  code.scratch_bytes = whole_lines(slots * sizeof(void*));
  std::multimap<int64_t, size_t> spare;  // From sizes to offsets.
  for (Ops* ops : lists) {
    // Going backwards, a value takes memory at its last use and gives it up where it is made.
    std::map<Slot, TileOp*> unplaced;
    for (TileOp& op : *ops) {
      const bool needs = !op.home && op.kind != Kind::Store && op.kind != Kind::Literal;
      if (needs && !lasting[op.slot]) unplaced[op.slot] = &op;
      if (needs && lasting[op.slot]) {
        op.scratch = std::exchange(code.scratch_bytes, code.scratch_bytes + whole_lines(size(op)));
      }
    }
    const auto reusable = unplaced;
    for (auto op = ops->rbegin(); op != ops->rend(); ++op) {
      const auto release = [&] {
        if (reusable.contains(op->slot)) spare.emplace(size(*op), op->scratch);
      };
      if (op->kind == Kind::Map) release();  // It may overwrite an operand of the same size.
      for (const Slot input : inputs_of(*op)) {
        const auto entry = unplaced.extract(input);
        if (!entry) continue;
        TileOp& value = *entry.mapped();
        if (const auto reused = spare.extract(size(value))) {
          value.scratch = reused.mapped();
        } else {
          value.scratch = code.scratch_bytes;
          code.scratch_bytes += whole_lines(size(value));
        }
      }
      if (op->kind != Kind::Map) release();
    }
  }
}

}  // namespace

TileCode compile_tiles(const Kernel& kernel, const Tiling& tiling) {
  TileCode code{.tiling = tiling};
  std::vector<TileNode> nodes = build_tile_graph(kernel, code.tiling);
  const size_t slots = nodes.size();
  Scheduler(std::move(nodes), code.tiling).schedule(code);
  for (TileCode::Section& section : code.sections) absorb_stores(section.ops, code.tiling);
  assign_scratch(code, slots);
  return code;
}

}  // namespace hotloop::cpu
