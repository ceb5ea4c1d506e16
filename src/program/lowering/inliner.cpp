#include "program/lowering/inliner.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "ir/build.hpp"

namespace hotloop::lowering {

using namespace ir;
using Kind = Instruction::Kind;

namespace {

/// The operations that give the gathered coordinates in `expressions`.
std::vector<size_t> gathered_in(const Shape& expressions) {
  std::vector<size_t> operands;
  for (const Dim& expression : expressions) {
    expression.visit([&](const Atom& atom) {
      if (atom.kind == AtomKind::Gathered && std::ranges::count(operands, atom.id) == 0) {
        operands.push_back(atom.id);
      }
    });
  }
  return operands;
}

}  // namespace

BufferId Stock::add(Storage storage) {
  storages.push_back(std::move(storage));
  return storages.size() - 1;
}

size_t Inliner::element(const Value& x, const Shape& coordinates) {
  uint64_t key = ValueHash()(x);
  for (const Dim& coordinate : coordinates) key = hash_combine(key, coordinate.hash());
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  if (x.as<Constant>() != nullptr) {
    if (const std::optional<Scalar> value = uniform_value(x)) return literal(*value);
  }
  if (roles_.at(&x.node()).kind == Role::Kind::Folded) place_constant(x, coordinates);
  const size_t position =
      stock_.placements.contains(x) ? load(x, coordinates) : compute(x, coordinates);
  return known_[key] = position;
}

size_t Inliner::compute(const Value& x, const Shape& coordinates) {
  if (const auto* numbers = x.as<Iota>()) return index(numbers->value.substitute(coordinates));
  if (x.as<Reindex>() != nullptr) return reindexed(x, coordinates);
  if (x.as<Reduce>() != nullptr) return unrolled(x, coordinates);
  if (x.as<Concat>() != nullptr) return selected_part(x, coordinates);
  std::vector<size_t> operands;
  for (const Value& operand : x.node().operands) operands.push_back(element(operand, coordinates));
  return logical_.add_map(std::get<Map>(x.node().primitive).op, x.dtype(), std::move(operands));
}

size_t Inliner::literal(Scalar value) {
  return logical_.add({{.kind = Kind::Literal, .dtype = value.dtype, .bits = value.bits}});
}

size_t Inliner::index(const Dim& value) {
  if (value.is_constant()) return literal({DType::Int64, static_cast<uint64_t>(value.constant())});
  return logical_.add({{.kind = Kind::Index,
                        .dtype = DType::Int64,
                        .operands = gathered_in({value}),
                        .index = value}});
}

size_t Inliner::load(const Value& x, const Shape& coordinates) {
  const Placement& placement = stock_.placements.at(x);
  const Storage& storage = stock_.storages[placement.storage];
  // A caller's true may be any byte but zero, which the cast below makes 1.
  const bool is_any_byte = storage.kind == Buffer::Kind::Input && storage.dtype == DType::Bool;
  const size_t loaded = logical_.add({{.kind = Kind::Load,
                                       .dtype = is_any_byte ? DType::UInt8 : storage.dtype,
                                       .operands = gathered_in(coordinates),
                                       .buffer = placement.storage},
                                      placement.at(coordinates)});
  return logical_.add_cast(loaded, x.dtype());
}

size_t Inliner::reindexed(const Value& x, const Shape& coordinates) {
  std::vector<size_t> indices;
  for (size_t operand = 1; operand < x.node().operands.size(); ++operand) {
    indices.push_back(element(x.operand(operand), coordinates));
  }
  Shape source;
  for (const Dim& coordinate : x.as<Reindex>()->coordinates) {
    source.push_back(coordinate.substitute([&](const Atom& leaf) -> std::optional<Dim> {
      if (leaf.kind == AtomKind::Axis) return coordinates[leaf.id];
      if (leaf.kind == AtomKind::Gathered) return Dim::gathered(indices[leaf.id], leaf.operands[0]);
      return std::nullopt;
    }));
  }
  size_t value = element(x.operand(0), source);
  // An index into an axis of one element selects nothing, but must still be checked.
  for (const size_t position : indices) {
    if (std::ranges::count(gathered_in(source), position) != 0) continue;
    const size_t always = logical_.add_map(ScalarOp::Equal, DType::Bool, {position, position});
    value = logical_.add_map(ScalarOp::Select, x.dtype(), {always, value, value});
  }
  return value;
}

size_t Inliner::unrolled(const Value& x, Shape coordinates) {
  const Reduce& reduce = *x.as<Reduce>();
  Shape sizes;
  for (const size_t axis : reduce.axes) sizes.push_back(x.operand(0).shape()[axis]);
  std::optional<size_t> total;
  for (int64_t term = 0; term < count_of(sizes).constant(); ++term) {
    const Shape along = unflatten_index(term, sizes);
    for (size_t axis = 0; axis < sizes.size(); ++axis) coordinates[reduce.axes[axis]] = along[axis];
    const size_t value = element(x.operand(0), coordinates);
    total = total ? logical_.add_map(reduce.combine, x.dtype(), {*total, value}) : value;
  }
  return total ? *total : literal(identity_of(reduce.combine, x.dtype()));
}

size_t Inliner::selected_part(const Value& x, Shape coordinates) {
  const size_t axis = x.as<Concat>()->axis;
  const Dim position = coordinates[axis];
  std::optional<size_t> value;
  Dim start = 0;
  for (const Value& part : x.node().operands) {
    const Dim along = position - start;
    const Dim& size = part.shape()[axis];
    start = start + size;
    if (proven_at_most(size, along) || (value && proven_at_most(along, -1))) continue;
    coordinates[axis] = min(max(along, 0), size - 1);
    const size_t here = element(part, coordinates);
    if (value) {
      const size_t before = logical_.add_map(ScalarOp::Less, DType::Bool, {index(along), index(0)});
      value = logical_.add_map(ScalarOp::Select, x.dtype(), {before, *value, here});
    } else {
      value = here;
    }
  }
  return value ? *value : literal({x.dtype(), 0});
}

// Axes that the first reader holds fixed, such as a depthwise filter's taps, become the slowest.
void Inliner::place_constant(const Value& x, const Shape& coordinates) {
  if (stock_.placements.contains(x)) return;
  std::vector<size_t> order = row_major(x.rank());
  std::stable_partition(order.begin(), order.end(),
                        [&](size_t axis) { return !coordinates[axis].is_indexed(); });
  Storage storage{
      .kind = Buffer::Kind::Constant, .dtype = x.dtype(), .shape = x.shape(), .contents = x};
  storage.lay_out(std::move(order));
  stock_.placements.emplace(x, Placement{stock_.add(std::move(storage))});
}

}  // namespace hotloop::lowering
