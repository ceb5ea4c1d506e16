#include "onnx/ops/loop.hpp"

#include <algorithm>
#include <set>

#include "base/dtype.hpp"
#include "base/fail.hpp"
#include "onnx/importer.hpp"
#include "onnx/ops/counted_loop.hpp"
#include "onnx/ops/growth.hpp"
#include "onnx/ops/trip_count.hpp"

namespace hotloop::onnx {
namespace {

/// A back end may lay out every iteration of a counted loop, so very long ones are left open.
constexpr int64_t kMostUnrolledNodes = int64_t{1} << 20;

/// A loop that may run longer than this gets no buffers for all that its states could grow to.
constexpr int64_t kMostPaddedTrips = int64_t{1} << 16;

/// A Loop's own inputs come before its states, and so do its body's.
constexpr size_t kFirstState = 2;

struct State {
  enum class Role : uint8_t {
    Invariant,
    Counter,   ///< It grows by `step` in each iteration.
    Appended,  ///< A sequence, of which the body may only extend the end.
    Carried,
  };

  Role role;
  Item initial;
  Value step;
  size_t appended = 0;  ///< Tensors in each iteration.
};

class LoopBuilder {
 public:
  explicit LoopBuilder(const Context& node)
      : node_(node), importer_(node.importer()), body_(node.operation().body("body")) {
    const size_t inputs = std::max(node.input_count(), kFirstState);
    if (body_.inputs.size() != inputs || body_.outputs.size() + 1 < inputs) {
      fail<ModelError>("its body has {} inputs and {} outputs, which does not suit {} states",
                       body_.inputs.size(), body_.outputs.size(), inputs - kFirstState);
    }
    for (size_t i = kFirstState; i < inputs; ++i) states_.push_back(classify(i));
  }

  Results build() {
    const std::optional<Dim> trips = trip_count();
    if (!trips) return run_open();
    if (trips->is(0)) return skipped();
    try {
      return results(ir::scalar(*trips), run(*trips));
    } catch (const ChangesShape&) {
      return run_open();
    }
  }

 private:
  const Operation* producer_of(Slot slot) const {
    const auto found = std::ranges::find_if(body_.operations, [&](const Operation& operation) {
      return std::ranges::count(operation.outputs, slot) > 0;
    });
    return found == body_.operations.end() ? nullptr : &*found;
  }

  /// What `slot` holds, if that is plainly the same in every iteration.
  std::optional<Item> invariant_item(Slot slot) const {
    if (slot == kNoSlot || producer_of(slot) != nullptr) return std::nullopt;
    const size_t index = std::ranges::find(body_.inputs, slot) - body_.inputs.begin();
    if (index == body_.inputs.size()) return importer_.item(slot);
    if (index < kFirstState || body_.outputs[index - 1] != slot) return std::nullopt;
    return node_.item(index);
  }

  /// What the body adds to input `index`, if it is a single integer and always the same.
  Value step_of(size_t index, const Value& initial) const {
    const Operation* update = producer_of(body_.outputs[index - 1]);
    if (update == nullptr || !update->node.domain.empty() || update->inputs.size() != 2) return {};
    const bool adds = update->node.type == "Add";
    const bool is_first = update->inputs[0] == body_.inputs[index];
    const bool is_second = update->inputs[1] == body_.inputs[index];
    if (!(adds && (is_first || is_second)) && !(update->node.type == "Sub" && is_first)) return {};

    const std::optional<Item> other = invariant_item(update->inputs[is_first ? 1 : 0]);
    const Value* step = other ? std::get_if<Value>(&*other) : nullptr;
    if (step == nullptr || !is_signed_integer(initial.dtype()) || step->rank() > initial.rank() ||
        !ir::count_of(step->shape()).is(1)) {
      return {};
    }
    return adds ? *step : -*step;
  }

  State classify(size_t index) const {
    const Item& initial = node_.item(index);
    if (invariant_item(body_.inputs[index])) return {State::Role::Invariant, initial};
    const auto* value = std::get_if<Value>(&initial);
    if (value == nullptr) return {State::Role::Appended, initial};
    const Value step = step_of(index, *value);
    return {step ? State::Role::Counter : State::Role::Carried, initial, step};
  }

  Values carried_initially() const {
    Values initial;
    for (const State& state : states_) {
      if (state.role == State::Role::Carried) initial.push_back(std::get<Value>(state.initial));
    }
    return initial;
  }

  Value counter_at(const State& state, const Value& iteration) const {
    const Value count = cast(iteration, state.step.dtype());
    return importer_.host_values().simplified(std::get<Value>(state.initial) + count * state.step);
  }

  Items body_inputs(const Value& iteration, std::span<const Value> carried) const {
    Items inputs = {iteration, ir::scalar(DType::Bool, 1)};
    auto next = carried.begin();
    for (const State& state : states_) {
      switch (state.role) {
        case State::Role::Invariant: inputs.push_back(state.initial); break;
        case State::Role::Counter: inputs.emplace_back(counter_at(state, iteration)); break;
        case State::Role::Carried: inputs.emplace_back(*next++); break;
        case State::Role::Appended:
          if (std::holds_alternative<Nothing>(state.initial)) throw NeedsHost{};
          inputs.emplace_back(Sequence{.held = kNoSlot});
      }
    }
    return inputs;
  }

  /// The operations that the body's condition needs, in order.
  std::vector<const Operation*> condition_part() const {
    std::set<Slot> needed = {body_.outputs[0]};
    std::vector<const Operation*> part;
    for (auto next = body_.operations.rbegin(); next != body_.operations.rend(); ++next) {
      if (std::ranges::none_of(next->outputs, [&](Slot slot) { return needed.contains(slot); })) {
        continue;
      }
      needed.insert(next->reads.begin(), next->reads.end());
      part.push_back(&*next);
    }
    std::ranges::reverse(part);
    return part;
  }

  /// The iterations after which the body's condition stops the loop, unless data decide.
  std::optional<Dim> trips_by_condition() const {
    const Dim probe = node_.new_iteration(kMostUnrolledNodes);
    const auto in_loop = importer_.enter_loop(probe);
    const Items inputs = body_inputs(ir::scalar(probe), ir::begin_loop(probe, carried_initially()));
    for (size_t i = 0; i < inputs.size(); ++i) importer_.bind(body_.inputs[i], inputs[i]);
    importer_.build_part(condition_part());
    const Value condition = tensor_in(importer_.item(body_.outputs[0]), "its body's condition");
    const std::optional<Dim> last = first_failure(condition, probe, importer_.host_values());
    return last ? std::optional(*last + 1) : std::nullopt;
  }

  /// Nothing for a loop that runs at least once, but cannot be a counted one.
  std::optional<Dim> trip_count() const {
    Dim trips = most_trips();
    const bool starts = !node_.has_input(1) || node_.dim_of(node_.input(1)) != 0;
    if (!starts || trips <= 0) return 0;

    // The body's condition counts even if the node gives none: onnxscript writes `break` that way.
    if (!trips.is(1)) {
      const std::optional<Dim> by_condition = trips_by_condition();
      if (!by_condition) return std::nullopt;
      if (!by_condition->is(kForever + 1)) trips = min(trips, *by_condition);
    }
    if (trips > kMostUnrolledNodes / (std::ssize(body_.operations) + 1)) return std::nullopt;
    return max(trips, 1);
  }

  /// The collected values are those appended to each sequence, then the scan outputs.
  LoopValues run(const Dim& trips) {
    return counted_loop(
        node_, trips, carried_initially(), [&](const Dim& iteration, const Values& carried) {
          const Items outputs =
              importer_.build_body(body_, body_inputs(ir::scalar(iteration), carried));
          LoopValues next;
          for (size_t i = 0; i < states_.size(); ++i) {
            if (states_[i].role == State::Role::Carried) {
              if (!std::holds_alternative<Value>(outputs[i + 1])) throw NeedsHost{};
              next.states.push_back(std::get<Value>(outputs[i + 1]));
            } else if (states_[i].role == State::Role::Appended) {
              const Values added = added_to(i, outputs[i + 1]);
              states_[i].appended = added.size();
              next.collected.push_back(added.size() == 1 ? added[0] : stack(added, 0));
            }
          }
          for (size_t i = states_.size() + 1; i < outputs.size(); ++i) {
            next.collected.push_back(tensor_in(outputs[i], "a scan output"));
          }
          return next;
        });
  }

  Dim most_trips() const { return node_.has_input(0) ? node_.dim_of(node_.input(0)) : kForever; }

  /// A loop whose iterations the device counts. It decides after each whether to go on.
  struct OpenLoop {
    Dim name;
    Values states;  ///< Whether to go on, the iterations so far, and then the carried ones.

    Value steps() const { return states[1]; }
    Values carried() const { return {states.begin() + 2, states.end()}; }
  };

  struct Iteration {
    Value condition;
    Values carried;
    Values scanned;  ///< Each with a first axis of 1.
  };

  OpenLoop begin_open(Values initial) const {
    initial.insert(initial.begin(), {ir::scalar(DType::Bool, 1), ir::scalar(Dim(0))});
    const Dim name = node_.new_iteration(2);
    return {name, ir::begin_loop(name, initial)};
  }

  Iteration iterate(const OpenLoop& loop, const Values& carried) const {
    const auto in_loop = importer_.enter_loop(loop.name);
    const Items outputs = importer_.build_body(body_, body_inputs(loop.steps(), carried));
    const Value condition = tensor_in(outputs[0], "its body's condition");
    if (ir::count_of(condition.shape()) != 1) throw NeedsHost{};
    Iteration next{cast(reshape(condition, {}), DType::Bool)};
    for (size_t i = 0; i < states_.size(); ++i) {
      if (states_[i].role != State::Role::Carried) continue;
      if (!std::holds_alternative<Value>(outputs[i + 1])) throw NeedsHost{};
      next.carried.push_back(std::get<Value>(outputs[i + 1]));
    }
    for (size_t i = states_.size() + 1; i < outputs.size(); ++i)
      next.scanned.push_back(unsqueeze(tensor_in(outputs[i], "a scan output"), 0));
    return next;
  }

  /// The loop with its final states.
  OpenLoop end_open(const OpenLoop& loop, const Value& condition, Values next) const {
    const Value done = loop.steps() + 1;
    next.insert(next.begin(), {condition & less(done, ir::scalar(most_trips())), done});
    return {loop.name, ir::end_open_loop(loop.name, loop.states, next)};
  }

  Items run_open() {
    if (std::ranges::count(states_, State::Role::Appended, &State::role) > 0 ||
        !importer_.is_plain()) {
      throw NeedsHost{};
    }
    Values initial = carried_initially();
    const OpenLoop loop = begin_open(initial);
    auto [condition, next, scanned] = iterate(loop, loop.carried());

    // A scan output is one more state, which starts empty and gains a row in each iteration.
    for (const Value& row : scanned) {
      initial.push_back(ir::full(with(row.shape(), 0, 0), row.dtype(), 0));
      next.push_back(row);
    }
    const std::optional<Growth> growth = Growth::between(initial, next);
    if (!growth) throw NeedsHost{};
    if (!growth->has_reached(next, 0)) return run_growing(*growth, initial);
    const OpenLoop last = end_open(loop, condition, next);
    return results(last.steps(), {last.carried()});
  }

  /// The iterations so far are a count, in which the sizes of the growing states are written.
  Items run_growing(const Growth& growth, const Values& initial) {
    const Dim most = max(most_trips(), 1);
    const auto as_count = [&](const Value& steps, const Dim& highest) {
      const std::optional<Dim> count = importer_.counts().keep(
          {.count = steps, .most = highest, .has_waited = false, .follows_list = true});
      if (!count) throw NeedsHost{};
      return *count;
    };
    // The padding is judged by this call's sizes, so a call with far more trips is judged again.
    const int64_t most_alike = std::min(most.hint(), kMostPaddedTrips / 4) * 4;
    if (most > most_alike) throw NeedsHost{};

    const OpenLoop loop = begin_open(growth.with_room(initial, most));
    const Dim steps = as_count(loop.steps(), most - 1);
    const Values so_far = growth.in_use(loop.carried(), steps);
    auto [condition, next, scanned] = iterate(loop, so_far);
    const auto carried = std::ssize(next);
    for (const Value& row : scanned) next.push_back(ir::concat({so_far[next.size()], row}, 0));
    if (!growth.has_reached(next, steps + 1)) throw NeedsHost{};
    const OpenLoop last = end_open(loop, condition, growth.with_room(next, most));

    const std::optional<ir::Scalar> always = uniform_value(condition);
    const Dim trips = always && always->bits != 0 ? most : as_count(last.steps(), most);
    const Values all = growth.in_use(last.carried(), trips);
    return results(last.steps(), {all, {all.begin() + carried, all.end()}});
  }

  /// The tensors, all of one shape, that the body appends to sequence `index`.
  Values added_to(size_t index, const Item& output) const {
    Slot slot = body_.outputs[index + 1];
    while (const Operation* insert = producer_of(slot)) {
      if (insert->node.type != "SequenceInsert") throw NeedsHost{};
      slot = insert->inputs[0];
    }
    if (slot != body_.inputs[index + kFirstState]) throw NeedsHost{};
    const Values& added = std::get<Sequence>(output).tail;
    for (const Value& value : added) {
      if (value.shape() != added[0].shape()) throw NeedsHost{};
    }
    return added;
  }

  Sequence extended(const State& state, Value stacked) const {
    if (state.appended > 1) {
      Shape shape(stacked.shape().begin() + 1, stacked.shape().end());
      shape[0] = shape[0] * stacked.size(0);
      stacked = reshape(stacked, shape);
    }
    Sequence sequence = std::get<Sequence>(state.initial);
    Values parts;
    if (sequence.stacked) parts.push_back(sequence.stacked);
    for (const Value& value : sequence.tail) parts.push_back(unsqueeze(value, 0));
    parts.push_back(stacked);
    for (const Value& part : parts) {
      if (!std::ranges::equal(std::span(part.shape()).subspan(1),
                              std::span(stacked.shape()).subspan(1))) {
        throw NeedsHost{};
      }
    }
    return {sequence.held, concat(parts, 0)};
  }

  Items results(const Value& trips, const LoopValues& values) const {
    Items items;
    auto carried = values.states.begin();
    auto collected = values.collected.begin();
    for (const State& state : states_) {
      switch (state.role) {
        case State::Role::Invariant: items.push_back(state.initial); break;
        case State::Role::Counter: items.emplace_back(counter_at(state, trips)); break;
        case State::Role::Carried: items.emplace_back(*carried++); break;
        case State::Role::Appended: items.emplace_back(extended(state, *collected++));
      }
    }
    items.insert(items.end(), collected, values.collected.end());
    return items;
  }

  /// The results of a loop that does not run. A body that cannot be built for these states gives
  /// its empty scan outputs no shape, and they take the declared type.
  Items skipped() {
    Items items;
    for (const State& state : states_) items.push_back(state.initial);
    const size_t scanned = body_.outputs.size() - 1 - states_.size();
    if (scanned == 0) return items;
    Values collected;
    try {
      collected = run(0).collected;
    } catch (const NeedsHost&) {
      collected = declared_empties();
    } catch (const Error&) {
      collected = declared_empties();
    }
    items.insert(items.end(), collected.end() - static_cast<int64_t>(scanned), collected.end());
    return items;
  }

  Values declared_empties() const {
    const auto& graph =
        std::get<std::shared_ptr<const Graph>>(node_.node().attribute("body")->value);
    Values empties;
    for (const TensorInfo& output : graph->outputs) {
      Shape shape = {0};
      for (const DeclaredSize& size : output.shape.value_or(std::vector<DeclaredSize>())) {
        shape.emplace_back(std::holds_alternative<int64_t>(size) ? std::get<int64_t>(size) : 0);
      }
      empties.push_back(ir::full(shape, output.dtype, 0));
    }
    return empties;
  }

  const Context& node_;
  Importer& importer_;
  const Block& body_;
  std::vector<State> states_;
};

}  // namespace

Results loop(const Context& node) { return LoopBuilder(node).build(); }

}  // namespace hotloop::onnx
