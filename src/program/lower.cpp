#include "program/lower.hpp"

#include <algorithm>

#include "base/dump.hpp"
#include "base/overloaded.hpp"
#include "ir/verify.hpp"
#include "passes/passes.hpp"
#include "program/lowering/decoding.hpp"
#include "program/lowering/extended_concats.hpp"
#include "program/lowering/finish.hpp"
#include "program/lowering/products.hpp"
#include "program/verify.hpp"

namespace hotloop {

using namespace ir;
using namespace lowering;

namespace {

using Coverage = LogicalStore::Coverage;

struct Unfinished {
  Program program;
  std::vector<LogicalStep> steps;
  std::vector<Storage> storages;
};

/// Walks the graph in order, and adds the steps of each stored value.
class Lowering {
 public:
  Lowering(const Graph& graph, const Target& target)
      : graph_(graph),
        nodes_(nodes_of(graph.outputs)),
        roles_(assign_roles(nodes_, graph.outputs)),
        scheduler_(roles_, target),
        products_(scheduler_) {
    if (target.extends_concats) extensions_ = extended_concats(nodes_, roles_);
    for (const Value& output : graph.outputs) ++uses_[output];
    for (const Value& x : nodes_) {
      for (const Value& operand : x.node().operands) ++uses_[operand];
    }
  }

  Unfinished run() && {
    Program program;
    for (const Type& type : graph_.inputs) {
      program.inputs.push_back({add_dense(Buffer::Kind::Input, type), type.shape});
    }
    for (const Value& output : graph_.outputs) {
      // An update in place is complete where it lies, and leaves its port empty.
      const Type type = output.as<Append>() != nullptr ? Type{output.dtype(), {0}} : output.type();
      program.outputs.push_back({add_dense(Buffer::Kind::Output, type), type.shape});
      if (is_used_once(output)) ports_.emplace(output, program.outputs.back().buffer);
    }
    add_nodes(std::nullopt);
    for (size_t index = 0; index < graph_.outputs.size(); ++index) {
      const Value& output = graph_.outputs[index];
      const BufferId port = program.outputs[index].buffer;
      const auto placed = scheduler_.stock.placements.find(output);
      const bool is_there =
          placed != scheduler_.stock.placements.end() && placed->second.storage == port;
      if (!is_there && output.as<Append>() == nullptr) scheduler_.copy(output, port);
    }
    return {std::move(program), scheduler_.end_list(), std::move(scheduler_.stock.storages)};
  }

 private:
  void add_nodes(std::optional<size_t> loop) {
    for (const Value& x : nodes_in(nodes_, loop)) {
      if (scheduler_.role_of(x).kind != Role::Kind::Stored) continue;
      std::visit(
          Overloaded{
              [&](const Input& input) { place(x, {input.index}); },
              [&](const Concat&) { add_concat(x); },
              [&](const Prefix& prefix) {
                add_rows(
                    x, prefix.axis,
                    PrefixStep{.combine = prefix.combine,
                               .width = count_of(std::span(x.shape()).subspan(prefix.axis + 1))});
              },
              [&](const ArgSort& sort) { add_rows(x, x.rank() - 1, SortStep{sort.descending}); },
              [&](const Scatter&) { add_scatter(x); },
              [&](const Suppress&) { add_suppress(x); },
              [&](const Append&) { add_append(x); },
              [&](const MatMul&) { products_.add_matmul(x); },
              [&](const PackedMatMul&) { products_.add_packed_matmul(x); },
              [&](const Conv&) { products_.add_conv(x); },
              [&](const Attention&) { products_.add_attention(x); },
              [](const Carried&) {},
              [&](const Loop&) { add_loop(x); },
              [&](const auto&) { add_computed(x); },
          },
          x.node().primitive);
    }
  }

  void place(const Value& x, Placement placement) {
    scheduler_.stock.placements.insert_or_assign(x, std::move(placement));
  }

  BufferId add_dense(Buffer::Kind kind, const Type& type) {
    return scheduler_.add_storage(kind, type.dtype, type.shape, row_major(type.shape.size()));
  }

  bool is_used_once(const Value& x) const { return uses_.at(x) == 1; }

  /// Places a value that must be dense: in its port, if it is nothing but an output.
  BufferId place_dense(const Value& x) {
    const BufferId storage =
        ports_.contains(x) ? ports_.at(x) : add_dense(Buffer::Kind::Temporary, x.type());
    place(x, {storage});
    return storage;
  }

  BufferId dense_copy(const Value& x) {
    const BufferId storage = add_dense(Buffer::Kind::Temporary, x.type());
    scheduler_.copy(x, storage);
    return storage;
  }

  /// For a step to read: where `x` lies, if that is a whole dense buffer, or else a copy.
  BufferId dense(const Value& x) {
    const auto placed = scheduler_.stock.placements.find(x);
    if (placed == scheduler_.stock.placements.end()) return dense_copy(x);
    const Storage& storage = scheduler_.stock.storages[placed->second.storage];
    const bool suits = storage.kind != Buffer::Kind::State && storage.dtype == x.dtype() &&
                       same(storage.shape, x.shape()) &&
                       same(storage.strides, dense_strides(x.shape()));
    return suits ? placed->second.storage : dense_copy(x);
  }

  void add_computed(const Value& x) {
    LogicalKernel logical = scheduler_.compute(x);
    scheduler_.direct(logical, scheduler_.place(x, scheduler_.natural_order(logical)),
                      axes_of(x.shape()));
    scheduler_.add_kernel(std::move(logical), x);
  }

  /// Each part is written in place, as a rule by the kernel that makes it.
  void add_concat(const Value& x) {
    const size_t axis = x.as<Concat>()->axis;
    const Values& parts = x.node().operands;
    const Value& whole = extensions_.contains(x) ? extensions_.at(x) : x;
    size_t& written = parts_written_[whole];
    if (ports_.contains(x) && whole == x && written == 0) {
      place_dense(x);
    } else if (written == 0) {
      const Value largest =
          std::ranges::max(parts, {}, [&](const Value& part) { return part.shape()[axis].hint(); });
      scheduler_.place(whole, largest.shape()[axis].is(1)
                                  ? row_major(x.rank())
                                  : scheduler_.natural_order(scheduler_.read(largest)));
    }
    const BufferId storage = scheduler_.stock.placements.at(whole).storage;
    place(x, {storage});
    Dim start = 0;
    for (const Value& part : std::span(parts).first(std::min(written, parts.size())))
      start = start + part.shape()[axis];
    for (; written < parts.size(); ++written) {
      const Value& part = parts[written];
      LogicalKernel logical = scheduler_.read(part);
      Shape coordinates = axes_of(part.shape());
      coordinates[axis] = coordinates[axis] + start;
      start = start + part.shape()[axis];
      scheduler_.direct(logical, storage, std::move(coordinates), Coverage::Part);
      scheduler_.add_kernel(std::move(logical), x);
    }
  }

  template <class RowStep>
  void add_rows(const Value& x, size_t axis, RowStep step) {
    step.rows = count_of(std::span(x.shape()).first(axis));
    step.length = x.shape()[axis];
    step.source = dense(x.operand(0));
    step.target = place_dense(x);
    scheduler_.add_step({{step}}, x);
  }

  void add_scatter(const Value& x) {
    const Value& base = x.operand(0);
    const Value& updates = x.operand(2);
    // A chain of scatters works in one buffer.
    const bool takes_over =
        base.as<Scatter>() != nullptr && base.node().loops == x.node().loops && is_used_once(base);
    const auto& [combine, distinct] = *x.as<Scatter>();
    ScatterStep step{combine,       distinct, updates.size(0), updates.size(1), dense(x.operand(1)),
                     dense(updates)};
    if (takes_over) {
      place(x, {step.target = dense(base)});
    } else {
      scheduler_.copy(base, step.target = place_dense(x));
    }
    scheduler_.add_step({{step}}, x);
  }

  void add_suppress(const Value& x) {
    const Values& operands = x.node().operands;
    SuppressStep step{x.size(0) * x.size(1), x.size(1),          operands[1].size(2), x.size(2),
                      dense(operands[0]),    dense(operands[1]), dense(operands[2])};
    if (operands.size() > 3) step.least = dense(operands[3]);
    step.target = place_dense(x);
    scheduler_.add_step({{step}}, x);
  }

  /// Only those in place are left by the passes.
  void add_append(const Value& x) {
    const auto& [axis, wraps, clears, in_place] = *x.as<Append>();
    const BufferId storage = x.operand(0).as<Input>()->index;
    scheduler_.stock.storages[storage].kind = Buffer::Kind::State;
    place(x, {storage});
    LogicalKernel logical = scheduler_.read(x.operand(1));
    Shape at = axes_of(logical.outer);
    const Dim& length = x.shape()[axis];
    at[axis] = at[axis] + scheduler_.coordinate(logical, x.operand(2), length);
    if (wraps) at[axis] = mod(at[axis], length);
    scheduler_.direct(logical, storage, std::move(at), Coverage::Part);
    scheduler_.add_kernel(std::move(logical), x);
  }

  /// A storage for `count` tensors like the one that `logical` gives.
  BufferId add_stack(const Dim& count, const Value& x, const LogicalKernel& logical) {
    std::vector<size_t> order = scheduler_.role_of(x).wanted_order;
    if (order.empty()) order = scheduler_.natural_order(logical);
    for (size_t& axis : order) ++axis;
    order.insert(order.begin(), 0);
    return scheduler_.add_storage(Buffer::Kind::Temporary, x.dtype(),
                                  Placement{0, {count}}.at(x.shape()), order);
  }

  void write(LogicalKernel logical, const Placement& placement, Coverage coverage,
             const Value& cause) {
    scheduler_.direct(logical, placement.storage, placement.at(axes_of(logical.outer)), coverage);
    scheduler_.add_kernel(std::move(logical), cause);
  }

  void add_loop(const Value& x) {
    const Loop& loop = *x.as<Loop>();
    const Values& operands = x.node().operands;
    const Dim half = loop.is_open ? 0 : mod(loop.iteration, 2);
    std::vector<BufferId> storages;
    for (size_t state = 0; state < loop.states; ++state) {
      LogicalKernel initial = scheduler_.read(operands[state].operand(0));
      storages.push_back(add_stack(2, operands[state], initial));
      write(std::move(initial), {storages[state], {0}}, Coverage::Part, x);
      place(operands[state], {storages[state], {half}});
    }
    scheduler_.begin_list();
    add_nodes(loop.id());
    for (size_t result = 0; result < x.node().results.size(); ++result) {
      const Value& value = operands[loop.states + result];
      LogicalKernel logical = scheduler_.read(value);
      if (result < loop.states) {
        write(std::move(logical), {storages[result], {1 - half}}, Coverage::NextState, x);
        place(x.sibling(result), {storages[result], {loop.is_open ? 1 : mod(loop.trips, 2)}});
      } else {
        const BufferId stack = add_stack(loop.trips, value, logical);
        write(std::move(logical), {stack, {loop.iteration}}, Coverage::Part, x);
        place(x.sibling(result), {stack});
      }
    }
    std::vector<LogicalStep> body = scheduler_.end_list();
    LoopStep step{loop.id(), loop.trips};
    if (loop.is_open) {
      step = {.iteration = loop.id(), .trips = 1, .condition = storages[0]};
      std::ranges::move(copies_back(x, storages), std::back_inserter(body));
    }
    scheduler_.add_step({{std::move(step)}, {}, std::move(body)}, x);
  }

  /// The end of an open loop's body. As a list of its own, it joins no step that reads a state.
  std::vector<LogicalStep> copies_back(const Value& loop, std::span<const BufferId> states) {
    scheduler_.begin_list();
    for (size_t state = 1; state < states.size(); ++state) {
      write(scheduler_.read(loop.sibling(state)), {states[state], {0}}, Coverage::NextState, loop);
    }
    return scheduler_.end_list();
  }

  const Graph& graph_;
  Values nodes_;
  Roles roles_;
  Scheduler scheduler_;
  ProductLowering products_;
  std::unordered_map<Value, size_t, ValueHash> uses_;
  std::unordered_map<Value, BufferId, ValueHash> ports_;  ///< Of the outputs with no other use.
  std::unordered_map<Value, Value, ValueHash> extensions_;
  std::unordered_map<Value, size_t, ValueHash> parts_written_;  ///< Of a Concat that is placed.
};

}  // namespace

Program lower(Graph graph, const Target& target) {
  std::vector<Bound> bounds = std::move(graph.bounds);
  passes::FloatReasons float_reasons;
  graph = passes::run_all(std::move(graph), target, float_reasons);
  Unfinished parts = Lowering(graph, target).run();
  graph = {};  // So that each weight goes as soon as it has been laid out anew.
  Program program = std::move(parts.program);
  finish(std::move(parts.steps), std::move(parts.storages), target.packing_threads, program);
  program.wide_indices = needs_wide_indices(program);
  program.bounds = std::move(bounds);
  if (target.prologue_bytes > 0) join_decoding_steps(program);
  program.float_reasons = std::move(float_reasons);
  dump("program.txt", [&] { return str(program); });
  if (is_verifying()) hotloop::verify(program);
  return program;
}

}  // namespace hotloop
