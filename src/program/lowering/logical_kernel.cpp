#include "program/lowering/logical_kernel.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <tuple>

#include "base/hash.hpp"

namespace hotloop::lowering {

using namespace ir;

std::vector<size_t> row_major(size_t rank) {
  std::vector<size_t> order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

void Storage::lay_out(std::vector<size_t> axes, int64_t pitch) {
  order = std::move(axes);
  strides.assign(shape.size(), 0);
  count = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = count;
    const Dim& size = shape[*axis];
    count =
        count * (axis == order.rbegin() && !exact_div(size, pitch) ? round_up(size, pitch) : size);
  }
}

Shape Placement::at(const Shape& coordinates) const {
  Shape all = leading;
  all.insert(all.end(), coordinates.begin(), coordinates.end());
  return all;
}

size_t LogicalKernel::add(Operation operation) {
  const Instruction& instruction = operation.instruction;
  uint64_t key = 0;
  for (const uint64_t part :
       {static_cast<uint64_t>(instruction.kind), static_cast<uint64_t>(instruction.dtype),
        static_cast<uint64_t>(instruction.op), instruction.index.hash(),
        static_cast<uint64_t>(instruction.buffer), instruction.bits}) {
    key = hash_combine(key, part);
  }
  for (const size_t operand : instruction.operands) key = hash_combine(key, operand);
  for (const Dim& coordinate : operation.coordinates) key = hash_combine(key, coordinate.hash());
  const auto [known, is_new] = positions_.try_emplace(key, operations_.size());
  if (is_new) operations_.push_back(std::move(operation));
  return known->second;
}

size_t LogicalKernel::add_map(ScalarOp op, DType dtype, std::vector<size_t> operands) {
  return add({{Instruction::Kind::Map, dtype, op, std::move(operands)}});
}

size_t LogicalKernel::add_cast(size_t value, DType dtype) {
  if (operations_[value].instruction.dtype == dtype) return value;
  return add_map(ScalarOp::Cast, dtype, {value});
}

size_t LogicalKernel::loads() const {
  return std::ranges::count(operations_, Instruction::Kind::Load,
                            [](const Operation& operation) { return operation.instruction.kind; });
}

Shape LogicalKernel::domain() const {
  Shape all = outer;
  all.insert(all.end(), inner.begin(), inner.end());
  return all;
}

Shape split_axes(Shape& domain, Shape expressions, std::vector<size_t>* parents) {
  Shape old_axes = axes_of(domain);
  while (true) {
    std::optional<size_t> axis;
    Dim low;
    Dim high;
    for (const Dim& expression : expressions) {
      expression.visit([&](const Atom& atom) {
        if (axis || (atom.kind != AtomKind::FloorDiv && atom.kind != AtomKind::Mod)) return;
        const Atom* divided = atom.operands[0].as_atom();
        const Dim& divisor = atom.operands[1];
        if (divided == nullptr || divided->kind != AtomKind::Axis || divisor.is_indexed()) return;
        const std::optional<Dim> times = exact_div(domain[divided->id], divisor);
        if (!times || times->is(1)) return;
        axis = divided->id;
        low = divisor;
        high = *times;
      });
    }
    if (!axis) return old_axes;
    Shape change = axes_of(domain);
    change[*axis] = Dim::axis(*axis, high) * low + Dim::axis(domain.size(), low);
    domain[*axis] = high;
    domain.push_back(low);
    if (parents != nullptr) parents->push_back(*axis);
    expressions = substitute(expressions, change);
    old_axes = substitute(old_axes, change);
  }
}

std::vector<size_t> order_by_stride(const Dim& offset, const Shape& domain) {
  // Every size is taken to be a few at least, so that a batch of one does not tie with its rows.
  constexpr int64_t kAFew = 8;
  std::vector<int64_t> point;
  const auto sample = [&](const Dim& dim) {
    return dim
        .substitute([&](const Atom& leaf) -> std::optional<Dim> {
          if (leaf.kind == AtomKind::Axis) return point[leaf.id];
          if (leaf.kind != AtomKind::Symbol) return 0;
          return leaf.lowest < 1 ? leaf.hint : std::max(leaf.hint, kAFew);
        })
        .constant();
  };
  point.resize(domain.size());
  std::vector<double> distances(domain.size(), INFINITY);
  for (size_t axis = 0; axis < domain.size(); ++axis) {
    const int64_t start = sample(offset);
    point[axis] = sample(domain[axis]) - 1;
    const int64_t distance = std::abs(sample(offset) - start);
    // An axis that the offset ignores stays behind the axis before it.
    if (distance != 0) {
      distances[axis] = static_cast<double>(distance) / static_cast<double>(point[axis]);
    } else if (axis > 0 && !domain[axis].is(1)) {
      distances[axis] = distances[axis - 1];
    }
    point[axis] = 0;
  }
  std::vector<size_t> order = row_major(domain.size());
  std::ranges::stable_sort(order, std::greater(), [&](size_t axis) { return distances[axis]; });
  return order;
}

std::optional<Dim> main_load(const LogicalKernel& logical, const std::vector<Storage>& storages) {
  const Operation* best = nullptr;
  std::tuple<int64_t, bool, bool> most{0, false, false};
  for (const Operation& operation : logical.operations()) {
    if (operation.instruction.kind != Instruction::Kind::Load) continue;
    const Storage& storage = storages[operation.instruction.buffer];
    const bool is_plain = std::ranges::none_of(operation.coordinates, [](const Dim& coordinate) {
      return coordinate.is_indexed() && coordinate.mentions(AtomKind::FloorDiv);
    });
    const std::tuple weight(count_of(storage.shape).hint(), storage.kind != Buffer::Kind::Input,
                            is_plain);
    if (storage.kind != Buffer::Kind::Constant && weight > most) {
      best = &operation;
      most = weight;
    }
  }
  if (best == nullptr) return std::nullopt;
  const Dim offset = offset_at(best->coordinates, storages[best->instruction.buffer].strides);
  return offset.substitute([&](const Atom& leaf) -> std::optional<Dim> {
    if (leaf.kind != AtomKind::Gathered) return std::nullopt;
    size_t source = leaf.id;
    while (logical.operations()[source].instruction.kind == Instruction::Kind::Map) {
      source = logical.operations()[source].instruction.operands[0];
    }
    return logical.operations()[source].instruction.index;
  });
}

}  // namespace hotloop::lowering
