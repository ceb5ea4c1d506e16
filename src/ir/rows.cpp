#include "ir/rows.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/overloaded.hpp"
#include "ir/shape.hpp"

namespace hotloop::ir {
namespace {

/// Beyond any axis of a tensor.
constexpr size_t kRowAxis = 1000;

/// Along its one axis that grows with the batch, a value has `each` entries for each row.
struct RowAxis {
  size_t axis;
  Dim each;
};

/// How those entries lie.
enum class Order : uint8_t {
  Any,          ///< There is one a row, or all rows hold the same.
  RowsSlowest,  ///< entry = row * each + rest
  RowsFastest,  ///< entry = rest * rows + row
};

class Proof {
 public:
  explicit Proof(const Graph& graph) : graph_(graph) {}

  bool run() {
    for (const Type& input : graph_.inputs) {
      const Atom* size = input.shape.empty() ? nullptr : input.shape[0].as_atom();
      if (size == nullptr || size->kind != AtomKind::Symbol) return false;
      symbols_.push_back(size->id);
    }
    if (symbols_.empty()) return false;
    rows_ = graph_.inputs[0].shape[0];
    for (const Value& x : nodes_of(graph_.outputs)) {
      if (!follow(x)) return false;
    }
    return std::ranges::all_of(graph_.outputs, [&](const Value& output) {
      const std::optional<RowAxis> rows = row_axis(output.shape());
      return rows && rows->axis == 0 && orders_[output] != Order::RowsFastest;
    });
  }

 private:
  bool counts_rows(const Dim& dim) const {
    return std::ranges::any_of(symbols_,
                               [&](size_t id) { return dim.mentions(AtomKind::Symbol, id); });
  }

  /// With one symbol for the number of rows, whichever input it was read from.
  Dim unified(const Dim& dim) const {
    return dim.substitute([&](const Atom& leaf) -> std::optional<Dim> {
      const bool is_rows =
          leaf.kind == AtomKind::Symbol && std::ranges::count(symbols_, leaf.id) != 0;
      return is_rows ? std::optional(rows_) : std::nullopt;
    });
  }

  bool grows(const Shape& shape) const {
    return std::ranges::any_of(shape, [&](const Dim& size) { return counts_rows(size); });
  }

  std::optional<RowAxis> row_axis(const Shape& shape) const {
    std::optional<RowAxis> found;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!counts_rows(shape[axis])) continue;
      const std::optional<Dim> each = exact_div(unified(shape[axis]), rows_);
      if (found || !each || counts_rows(*each)) return std::nullopt;
      found = RowAxis{axis, *each};
    }
    return found;
  }

  bool is_shared(const Dim& dim) const {
    return !counts_rows(dim) && !dim.mentions(AtomKind::Axis, kRowAxis);
  }

  /// The coordinates of a value's elements, in terms of the row and of the rest.
  Shape coordinates_of(const Value& x, const RowAxis& rows, Order order) const {
    Shape axes = axes_of(x.shape());
    const Dim row = Dim::axis(kRowAxis, rows_);
    const Dim rest = Dim::axis(rows.axis, rows.each);
    axes[rows.axis] = order == Order::RowsFastest ? rest * rows_ + row : row * rows.each + rest;
    return axes;
  }

  /// Whether a view, with its rows in `order`, reads the same place in the same row of its source.
  bool reads_own_row(const Value& x, const RowAxis& rows, Order order) {
    Shape read = substitute(x.as<Reindex>()->coordinates, coordinates_of(x, rows, order));
    for (Dim& coordinate : read) coordinate = unified(coordinate);
    if (const std::optional<RowAxis> source = row_axis(x.operand(0).shape())) {
      const Dim row = Dim::axis(kRowAxis, rows_);
      Dim& entry = read[source->axis];
      entry = orders_[x.operand(0)] == Order::RowsFastest
                  ? exact_div(entry - row, rows_).value_or(row)
                  : entry - row * source->each;
      if (!proven_at_most(0, entry) || !proven_at_most(entry + 1, source->each)) return false;
    }
    return std::ranges::all_of(read, [&](const Dim& coordinate) { return is_shared(coordinate); });
  }

  /// Takes on the order of the operands from `first` on, which must agree.
  bool inherit(const Value& x, size_t first = 0) {
    const Values& operands = x.node().operands;
    return std::all_of(operands.begin() + static_cast<int64_t>(first), operands.end(),
                       [&](const Value& operand) { return agree(x, orders_[operand]); });
  }

  bool agree(const Value& x, Order order) {
    Order& known = orders_[x];
    if (known == Order::Any) known = order;
    return order == Order::Any || known == order;
  }

  bool follow_view(const Value& x, const RowAxis& rows) {
    if (!inherit(x, 1)) return false;
    if (rows.each.is(1)) return reads_own_row(x, rows, Order::Any);
    const bool slowest = reads_own_row(x, rows, Order::RowsSlowest);
    const bool fastest = reads_own_row(x, rows, Order::RowsFastest);
    return slowest == fastest ? slowest
                              : agree(x, slowest ? Order::RowsSlowest : Order::RowsFastest);
  }

  /// States must have one entry a row, as their order is not known before the body's end.
  bool follow_loop(const Value& x, const Loop& loop) {
    for (size_t result = 0; result < x.node().results.size(); ++result) {
      orders_[x.sibling(result)] = orders_[x.operand(loop.states + result)];
    }
    return !loop.is_open && !counts_rows(loop.trips);
  }

  bool follow(const Value& x) {
    if (const auto* loop = x.as<Loop>()) return follow_loop(x, *loop);
    const Values& operands = x.node().operands;
    if (!grows(x.shape())) {
      bool shared = std::ranges::none_of(
          operands, [&](const Value& operand) { return grows(operand.shape()); });
      map_dims(x.node().primitive, [&](const Dim& dim) {
        shared = shared && is_shared(dim);
        return dim;
      });
      return shared;
    }
    const std::optional<RowAxis> rows = row_axis(x.shape());
    if (!rows) return false;
    const auto across = [&](size_t axis) { return rows->axis != axis && inherit(x); };
    const auto stays = [&](const Value& operand) {
      const std::optional<RowAxis> own = row_axis(operand.shape());
      return own ? own->axis == rows->axis : !grows(operand.shape());
    };
    if (x.as<Reindex>() == nullptr && !std::ranges::all_of(operands, stays)) return false;
    return std::visit(
        Overloaded{
            [&](const Input&) { return rows->axis == 0; },
            [&](const Iota& iota) {
              return !counts_rows(iota.value) && !iota.value.mentions(AtomKind::Axis, rows->axis);
            },
            [&](const Reindex&) { return follow_view(x, *rows); },
            [&](const Map&) { return inherit(x); },
            [&](const Reduce&) { return inherit(x); },
            [&](const Concat& concat) { return across(concat.axis); },
            [&](const Prefix& prefix) { return across(prefix.axis); },
            [&](const ArgSort&) { return across(x.rank() - 1); },
            [&](const MatMul&) { return !counts_rows(operands[0].size(-1)) && inherit(x); },
            [&](const PackedMatMul&) { return rows->axis == 0 && inherit(x); },
            [&](const Attention&) { return rows->axis + 2 < x.rank() && inherit(x); },
            [&](const Append& append) { return across(append.axis); },
            [&](const Conv& conv) {
              return rows->axis == 0 && !grows(operands[1].shape()) && !grows(conv.pads) &&
                     inherit(x);
            },
            [&](const Carried&) { return rows->each.is(1); },
            [](const auto&) { return false; },
        },
        x.node().primitive);
  }

  const Graph& graph_;
  std::vector<size_t> symbols_;
  Dim rows_;
  std::unordered_map<Value, Order, ValueHash> orders_;
};

}  // namespace

bool has_independent_rows(const Graph& graph) { return Proof(graph).run(); }

}  // namespace hotloop::ir
