#include "program/lowering/merge.hpp"

#include <algorithm>

namespace hotloop::lowering {

using namespace ir;

namespace {

constexpr size_t kMostOperations = 768;
constexpr size_t kMostStores = 16;

/// An epilogue, or a reduction's prologue, has too few threads for heavier work than this.
constexpr size_t kMostGuestLoads = 8;
constexpr int64_t kLongestHostRow = 2048;

using Coverage = LogicalStore::Coverage;

/// The axes of `domain` as expressions over another domain, such that `position` equals `target`.
/// It exists if `position` reaches each of `count` elements once. The axes that `position` ignores
/// are spread over `spare`, axes of the other domain with sizes `spare_sizes`.
std::optional<Shape> solve(Shape domain, const Shape& coordinates, const Shape& shape,
                           const Dim& target, const Shape& spare, const Shape& spare_sizes) {
  const Shape old_axes = split_axes(domain, {flatten_index(coordinates, shape)});
  const std::optional<Affine> position =
      as_affine(flatten_index(substitute(coordinates, old_axes), shape), domain.size());
  if (!position || !position->offset.is(0)) return std::nullopt;

  std::vector<size_t> moving;
  std::vector<size_t> ignored;
  for (size_t axis = 0; axis < domain.size(); ++axis) {
    if (!domain[axis].is(1)) (position->strides[axis].is(0) ? ignored : moving).push_back(axis);
  }
  Shape solution(domain.size(), 0);
  Dim reached = 1;
  while (!moving.empty()) {
    const auto next = std::ranges::find_if(
        moving, [&](size_t axis) { return position->strides[axis].same(reached); });
    if (next == moving.end()) return std::nullopt;
    const Dim quotient = floor_div(target, reached);
    solution[*next] = moving.size() == 1 ? quotient : mod(quotient, domain[*next]);
    reached = reached * domain[*next];
    moving.erase(next);
  }
  if (!reached.same(count_of(shape))) return std::nullopt;

  if (!ignored.empty()) {
    Shape sizes;
    for (const size_t axis : ignored) sizes.push_back(domain[axis]);
    if (!count_of(sizes).same(count_of(spare_sizes))) return std::nullopt;
    const Shape spread = unflatten_index(flatten_index(spare, spare_sizes), sizes);
    for (size_t index = 0; index < ignored.size(); ++index)
      solution[ignored[index]] = spread[index];
  }
  return substitute(old_axes, solution);
}

bool mentions_inner(const Shape& expressions, const LogicalKernel& logical) {
  for (size_t axis = logical.outer.size(); axis < logical.outer.size() + logical.inner.size();
       ++axis) {
    const auto mentions = [&](const Dim& dim) { return dim.mentions(AtomKind::Axis, axis); };
    if (std::ranges::any_of(expressions, mentions)) return true;
  }
  return false;
}

const LogicalStore* store_read_by(const Operation& operation, const LogicalKernel& logical) {
  if (operation.instruction.kind != Instruction::Kind::Load) return nullptr;
  const auto store = std::ranges::find_if(logical.stores, [&](const LogicalStore& candidate) {
    return candidate.storage == operation.instruction.buffer &&
           candidate.coverage != Coverage::NextState;
  });
  return store == logical.stores.end() ? nullptr : &*store;
}

/// Copies `from` to the end of `to`, with its axes replaced by `axes`. A load of what `to` stores
/// becomes the stored value; if it reads another point's element, the result is false. `anchor` is
/// a load known to read this point's.
bool append(LogicalKernel& to, const LogicalKernel& from, const Shape& axes,
            const Operation* anchor, const std::vector<Storage>& storages) {
  std::vector<size_t> moved;
  const auto change = [&](const Dim& dim) {
    return !dim.is_indexed() ? dim : dim.substitute([&](const Atom& leaf) -> std::optional<Dim> {
      if (leaf.kind == AtomKind::Axis) return axes[leaf.id];
      if (leaf.kind == AtomKind::Gathered) return Dim::gathered(moved[leaf.id], leaf.operands[0]);
      return std::nullopt;
    });
  };
  for (const Operation& original : from.operations()) {
    Operation operation = original;
    for (size_t& operand : operation.instruction.operands) operand = moved[operand];
    for (Dim& coordinate : operation.coordinates) coordinate = change(coordinate);
    operation.instruction.index = change(operation.instruction.index);
    const LogicalStore* store = store_read_by(operation, to);
    if (store == nullptr) {
      moved.push_back(to.add(std::move(operation)));
      continue;
    }
    const Shape& shape = storages[store->storage].shape;
    const bool like_anchor = anchor != nullptr && same(original.coordinates, anchor->coordinates) &&
                             same(shape, storages[anchor->instruction.buffer].shape) &&
                             same(store->coordinates, store_read_by(*anchor, to)->coordinates);
    if (store->coverage != Coverage::Whole || !operation.instruction.operands.empty() ||
        !(like_anchor || flatten_index(operation.coordinates, shape)
                             .same(flatten_index(store->coordinates, shape)))) {
      return false;
    }
    moved.push_back(store->value);
  }
  for (LogicalStore store : from.stores) {
    for (Dim& coordinate : store.coordinates) coordinate = change(coordinate);
    store.value = moved[store.value];
    to.stores.push_back(std::move(store));
  }
  return true;
}

/// The consumer's largest load of something that the producer stores whole.
const Operation* find_anchor(const LogicalKernel& producer, const LogicalKernel& consumer,
                             const std::vector<Storage>& storages) {
  const Operation* anchor = nullptr;
  for (const Operation& operation : consumer.operations()) {
    const LogicalStore* store = store_read_by(operation, producer);
    if (store == nullptr) continue;
    if (store->coverage != Coverage::Whole || count_of(storages[store->storage].shape).is(0)) {
      return nullptr;
    }
    if (anchor == nullptr || mentions_inner(store->coordinates, producer)) anchor = &operation;
  }
  return anchor;
}

/// The consumer moves into the producer's domain.
std::optional<LogicalKernel> join_producer(const LogicalKernel& producer,
                                           const LogicalKernel& consumer, const Operation& anchor,
                                           const std::vector<Storage>& storages) {
  const LogicalStore& store = *store_read_by(anchor, producer);
  const Shape& shape = storages[store.storage].shape;
  const Shape spare = mentions_inner(store.coordinates, producer) ? Shape() : producer.inner;
  const std::optional<Shape> axes =
      solve(consumer.domain(), anchor.coordinates, shape, flatten_index(store.coordinates, shape),
            axes_of(spare, producer.outer.size()), spare);
  if (!axes) return std::nullopt;
  if (!consumer.inner.empty()) {
    const Shape outer(axes->begin(), axes->begin() + std::ssize(consumer.outer));
    if (mentions_inner(outer, producer) ||
        !count_of(consumer.inner).same(count_of(producer.inner)) ||
        !count_of(consumer.outer).same(count_of(producer.outer))) {
      return std::nullopt;
    }
  }
  LogicalKernel merged = producer;
  return append(merged, consumer, *axes, &anchor, storages) ? std::optional(merged) : std::nullopt;
}

/// A pointwise producer moves into a reduction's domain.
std::optional<LogicalKernel> join_reduction(const LogicalKernel& producer,
                                            const LogicalKernel& consumer, const Operation& anchor,
                                            const std::vector<Storage>& storages) {
  const LogicalStore& store = *store_read_by(anchor, producer);
  const Shape& shape = storages[store.storage].shape;
  const Dim read = flatten_index(anchor.coordinates, shape);
  if (producer.loads() > kMostGuestLoads || count_of(consumer.inner).hint() > kLongestHostRow ||
      !solve(consumer.domain(), anchor.coordinates, shape, 0, {}, {})) {
    return std::nullopt;
  }
  const std::optional<Shape> axes = solve(producer.outer, store.coordinates, shape, read, {}, {});
  LogicalKernel merged;
  merged.outer = consumer.outer;
  merged.inner = consumer.inner;
  const bool joined = axes && append(merged, producer, *axes, nullptr, storages) &&
                      append(merged, consumer, axes_of(consumer.domain()), nullptr, storages);
  return joined ? std::optional(merged) : std::nullopt;
}

bool fit_together(const LogicalKernel& a, const LogicalKernel& b) {
  return a.operations().size() + b.operations().size() <= kMostOperations &&
         a.stores.size() + b.stores.size() <= kMostStores;
}

}  // namespace

bool merge_beside(LogicalStep& host, const LogicalKernel& guest,
                  const std::vector<Storage>& storages) {
  constexpr int64_t kLittleWork = 1 << 16;
  LogicalKernel& kernel = host.logical;
  if (!std::holds_alternative<Kernel>(host.step.work) || !same(kernel.outer, guest.outer) ||
      !same(kernel.inner, guest.inner) || !fit_together(kernel, guest)) {
    return false;
  }
  const auto writes_state = [&](const LogicalKernel& logical) {
    return storages[logical.stores[0].storage].kind == Buffer::Kind::State;
  };
  const auto reads_alike = [&] {
    const std::optional<Dim> load = main_load(guest, storages);
    const std::optional<Dim> other = main_load(kernel, storages);
    return load && other && load->same(*other);
  };
  const bool is_little = count_of(guest.domain()).hint() <= kLittleWork;
  const bool fills_the_same = guest.stores[0].storage == kernel.stores[0].storage &&
                              guest.stores[0].coverage == Coverage::Part &&
                              kernel.stores[0].coverage == Coverage::Part;
  const bool pays = guest.inner.empty() ? (writes_state(kernel) && writes_state(guest)) ||
                                              (is_little && fills_the_same)
                                        : is_little || reads_alike();
  if (!pays) return false;
  LogicalKernel merged = kernel;
  if (!append(merged, guest, axes_of(guest.domain()), nullptr, storages)) return false;
  kernel = std::move(merged);
  return true;
}

bool merge_into(LogicalStep& producer, const LogicalKernel& consumer,
                const std::vector<Storage>& storages) {
  const LogicalKernel& host = producer.logical;
  const bool is_epilogue = !std::holds_alternative<Kernel>(producer.step.work);
  if (kernel_of(producer.step) == nullptr || !fit_together(host, consumer) ||
      (is_epilogue && (!consumer.inner.empty() || consumer.loads() > kMostGuestLoads))) {
    return false;
  }
  const Operation* anchor = find_anchor(host, consumer, storages);
  if (anchor == nullptr) return false;
  std::optional<LogicalKernel> merged = host.inner.empty() && !consumer.inner.empty()
                                            ? join_reduction(host, consumer, *anchor, storages)
                                            : join_producer(host, consumer, *anchor, storages);
  if (merged) producer.logical = std::move(*merged);
  return merged.has_value();
}

}  // namespace hotloop::lowering
