#include "program/lowering/scheduler.hpp"

#include <algorithm>

#include "base/interrupt.hpp"
#include "ir/build.hpp"
#include "program/lowering/merge.hpp"

namespace hotloop::lowering {

using namespace ir;

namespace {

/// Names the cause, and then the nearest of the values that are computed inside its step. A view
/// is not named, since it may be all that is left of nodes whose work is done elsewhere.
void note_origins(Step& step, const Value& cause, const Roles& roles) {
  constexpr size_t kMostValues = 64;
  std::vector<const Node*> nodes = {&cause.node()};
  for (size_t next = 0; next < nodes.size(); ++next) {
    const Node& node = *nodes[next];
    const bool is_view = next > 0 && std::holds_alternative<Reindex>(node.primitive);
    if (node.origin && !is_view && std::ranges::count(step.origins, *node.origin) == 0) {
      step.origins.push_back(*node.origin);
    }
    for (const Value& operand : node.operands) {
      const auto role = roles.find(&operand.node());
      if (role != roles.end() && role->second.kind == Role::Kind::Inlined &&
          !role->second.is_static && nodes.size() < kMostValues &&
          std::ranges::count(nodes, role->first) == 0) {
        nodes.push_back(role->first);
      }
    }
  }
}

}  // namespace

LogicalKernel Scheduler::read(const Value& x) {
  LogicalKernel logical;
  logical.outer = x.shape();
  logical.stores = {{.value = Inliner(logical, stock, roles_).element(x, axes_of(x.shape()))}};
  return logical;
}

LogicalKernel Scheduler::compute(const Value& x) {
  LogicalKernel logical;
  logical.outer = x.shape();
  Inliner inliner(logical, stock, roles_);
  Shape coordinates = axes_of(x.shape());
  const auto* reduce = x.as<Reduce>();
  if (reduce == nullptr || role_of(x).unrolled) {
    logical.stores = {{.value = inliner.compute(x, coordinates)}};
    return logical;
  }
  for (const size_t axis : reduce->axes) {
    const Dim& size = x.operand(0).shape()[axis];
    coordinates[axis] = Dim::axis(x.rank() + logical.inner.size(), size);
    logical.inner.push_back(size);
  }
  const size_t term = inliner.element(x.operand(0), coordinates);
  logical.stores = {
      {.value = logical.add({{Instruction::Kind::Reduce, x.dtype(), reduce->combine, {term}}})}};
  return logical;
}

Dim Scheduler::coordinate(LogicalKernel& logical, const Value& x, const Dim& extent) {
  if (const auto* numbers = x.as<Iota>()) return numbers->value;
  if (const std::optional<Scalar> value = uniform_value(x))
    return static_cast<int64_t>(value->bits);
  return Dim::gathered(Inliner(logical, stock, roles_).element(x, axes_of(x.shape())), extent);
}

std::optional<LogicalKernel> Scheduler::kernel_writing(BufferId storage) const {
  const List& list = lists_.back();
  const auto writer = list.last_writers.find(storage);
  if (writer == list.last_writers.end()) return std::nullopt;
  const LogicalStep& step = list.steps[writer->second];
  LogicalKernel logical = step.logical;
  std::erase_if(logical.stores,
                [&](const LogicalStore& store) { return store.storage != storage; });
  const bool is_whole =
      logical.stores.size() == 1 && logical.stores[0].coverage == LogicalStore::Coverage::Whole;
  return is_whole && std::holds_alternative<Kernel>(step.step.work) ? std::optional(logical)
                                                                    : std::nullopt;
}

std::vector<size_t> Scheduler::natural_order(const LogicalKernel& logical) const {
  const std::optional<Dim> offset = main_load(logical, stock.storages);
  for (size_t axis = 0; axis < logical.outer.size(); ++axis) {
    const bool is_guided = offset && offset->mentions(AtomKind::Axis, axis);
    if (!is_guided && !logical.outer[axis].is(1)) return row_major(logical.outer.size());
  }
  std::vector<size_t> order = order_by_stride(offset.value_or(0), logical.domain());
  std::erase_if(order, [&](size_t axis) { return axis >= logical.outer.size(); });
  return order;
}

BufferId Scheduler::place(const Value& x, std::vector<size_t> order) {
  const Role& role = role_of(x);
  const DType dtype = role.is_activation ? target_.stored_operand(x.dtype()) : x.dtype();
  const int64_t pitch =
      role.is_operand
          ? std::max<int64_t>(target_.operand_alignment / static_cast<int64_t>(size_of(dtype)), 1)
          : 1;
  if (!role.wanted_order.empty()) order = role.wanted_order;
  const BufferId storage =
      add_storage(Buffer::Kind::Temporary, dtype, x.shape(), std::move(order), pitch);
  stock.placements.emplace(x, Placement{storage});
  return storage;
}

BufferId Scheduler::add_storage(Buffer::Kind kind, DType dtype, const Shape& shape,
                                std::vector<size_t> order, int64_t pitch) {
  Storage storage{kind, dtype, shape};
  storage.lay_out(std::move(order), pitch);
  return stock.add(std::move(storage));
}

void Scheduler::direct(LogicalKernel& logical, BufferId storage, Shape coordinates,
                       LogicalStore::Coverage coverage) const {
  const size_t value = logical.add_cast(logical.stores[0].value, stock.storages[storage].dtype);
  logical.stores[0] = {storage, std::move(coordinates), value, coverage};
}

void Scheduler::copy(const Value& x, BufferId storage) {
  LogicalKernel logical = read(x);
  direct(logical, storage, axes_of(x.shape()));
  add_kernel(std::move(logical), x);
}

// Only the last step that a kernel depends on can take it in: all its inputs are ready there.
void Scheduler::add_kernel(LogicalKernel logical, const Value& cause) {
  allow_interrupt();
  if (count_of(logical.outer).is(0)) return;
  List& list = lists_.back();
  std::optional<size_t> last;
  for (const Operation& operation : logical.operations()) {
    if (operation.instruction.kind != Instruction::Kind::Load) continue;
    const auto writer = list.last_writers.find(operation.instruction.buffer);
    if (writer != list.last_writers.end()) last = std::max(last.value_or(0), writer->second);
  }
  const std::optional<size_t> host = last && merge_into(list.steps[*last], logical, stock.storages)
                                         ? last
                                         : merge_into_neighbour(logical, last ? *last + 1 : 0);
  if (host) {
    note_origins(list.steps[*host].step, cause, roles_);
    note_writes(list.steps[*host], *host, false);
  } else {
    add_step({{Kernel()}, std::move(logical)}, cause);
  }
}

std::optional<size_t> Scheduler::merge_into_neighbour(const LogicalKernel& logical, size_t first) {
  constexpr size_t kNeighbours = 3;
  std::vector<LogicalStep>& steps = lists_.back().steps;
  first = std::max(first, steps.size() - std::min(steps.size(), kNeighbours));
  for (size_t position = first; position < steps.size(); ++position) {
    if (merge_beside(steps[position], logical, stock.storages)) return position;
  }
  return std::nullopt;
}

void Scheduler::add_step(LogicalStep step, const Value& cause) {
  std::vector<LogicalStep>& steps = lists_.back().steps;
  note_origins(step.step, cause, roles_);
  note_writes(step, steps.size(), false);
  steps.push_back(std::move(step));
}

void Scheduler::note_writes(const LogicalStep& step, size_t position, bool nested) {
  std::vector<BufferId> written = accesses_of(step.step).writes;
  for (const LogicalStore& store : step.logical.stores) {
    if (nested || store.coverage != LogicalStore::Coverage::NextState)
      written.push_back(store.storage);
  }
  for (const BufferId storage : written) {
    size_t& writer = lists_.back().last_writers[storage];
    writer = std::max(writer, position);
  }
  for (const LogicalStep& inner : step.body) note_writes(inner, position, true);
}

std::vector<LogicalStep> Scheduler::end_list() {
  std::vector<LogicalStep> steps = std::move(lists_.back().steps);
  lists_.pop_back();
  return steps;
}

}  // namespace hotloop::lowering
