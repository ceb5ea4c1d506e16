#include "onnx/importer.hpp"

#include <algorithm>
#include <set>

#include "base/dtype.hpp"
#include "base/fail.hpp"
#include "base/hash.hpp"
#include "base/limits.hpp"
#include "base/scoped_value.hpp"
#include "ir/match.hpp"
#include "onnx/initializer.hpp"
#include "onnx/registry.hpp"

namespace hotloop::onnx {
namespace {

/// The node and the types of its inputs, for a message.
std::string place_of(const Node& node, const Items& inputs) {
  std::string place = fmt::format("node \"{}\" ({}", node.name, node.type);
  const char* separator = " of ";
  for (const Item& input : inputs) {
    if (const auto* value = std::get_if<ir::Value>(&input)) {
      place += fmt::format("{}{} {}", std::exchange(separator, ", "), name_of(value->dtype()),
                           ir::hint_str(value->shape()));
    }
  }
  return place + ")";
}

bool varies_by_iteration(const ir::Shape& shape) {
  return std::ranges::any_of(
      shape, [](const ir::Dim& size) { return size.mentions(ir::AtomKind::Iteration); });
}

/// Builders and passes know an empty axis by the constant 0, and may take all others to have an
/// element. So a size that comes to 0 in this call gets a program of its own, as an input's does.
/// Counts are the exception, and are padded before any pass runs.
ir::Value with_plain_empty_axes(const ir::Value& x, std::unordered_set<uint64_t>& not_empty) {
  ir::Shape shape = x.shape();
  for (ir::Dim& size : shape) {
    if (size.is_constant() || has_count(size) || not_empty.contains(size.hash())) continue;
    if (size >= 1) {
      not_empty.insert(size.hash());
    } else {
      size = 0;
    }
  }
  return same(shape, x.shape()) ? x : ir::full(shape, x.dtype(), 0);
}

bool reads_any(const Operation& operation, const std::unordered_set<Slot>& slots) {
  return std::ranges::any_of(operation.reads, [&](Slot slot) { return slots.contains(slot); });
}

/// The operations that may wait and do not depend on the first, with those that they need. The
/// search ends where it finds none nearby.
std::vector<const Operation*> leading_to_waits(std::span<const Operation> operations) {
  constexpr size_t kNearby = 1024;
  std::unordered_set<Slot> dependent(operations[0].outputs.begin(), operations[0].outputs.end());
  std::vector<const Operation*> independent;
  for (size_t next = 1, end = kNearby; next < std::min(operations.size(), end); ++next) {
    const Operation& operation = operations[next];
    if (reads_any(operation, dependent)) {
      dependent.insert(operation.outputs.begin(), operation.outputs.end());
    } else {
      independent.push_back(&operation);
      if (operation.entry->waits) end = next + kNearby;
    }
  }
  std::unordered_set<Slot> needed;
  std::vector<const Operation*> leading;
  for (auto next = independent.rbegin(); next != independent.rend(); ++next) {
    const auto is_needed = [&](Slot slot) { return needed.contains(slot); };
    if (!(*next)->entry->waits && std::ranges::none_of((*next)->outputs, is_needed)) continue;
    needed.insert((*next)->reads.begin(), (*next)->reads.end());
    leading.push_back(*next);
  }
  std::ranges::reverse(leading);
  return leading;
}

}  // namespace

Item Importer::item(Slot slot) {
  if (slot == kNoSlot) return Nothing{};
  if (!items_.contains(slot)) {
    if (plan_.slots[slot].constant) {
      build_constants(slot);
    } else {
      bind(slot, import(slot));
    }
  }
  return items_.at(slot);
}

void Importer::bind(Slot slot, Item item) {
  if (slot != kNoSlot) items_[slot] = std::move(item);
}

Item Importer::import(Slot slot) {
  Item fed = plan_.is_constant(slot) ? Nothing{} : arguments_.item(slot);
  const Initializer* initializer = plan_.slots[slot].initializer.get();
  if (initializer == nullptr || !std::holds_alternative<Nothing>(fed)) return fed;
  return ir::constant(initializer->tensor());
}

void Importer::build_constants(Slot slot) {
  std::set<size_t> needed;
  for (std::vector<Slot> pending = {slot}; !pending.empty();) {
    const Slot next = pending.back();
    pending.pop_back();
    const std::optional<size_t>& position = plan_.slots[next].constant;
    if (!position || items_.contains(next) || !needed.insert(*position).second) continue;
    const std::vector<Slot>& reads = plan_.constants[*position].reads;
    pending.insert(pending.end(), reads.begin(), reads.end());
  }
  for (const size_t position : needed) build(plan_.constants[position], true);
}

void Importer::build(const Operation& operation, bool leads) {
  Items inputs;
  for (const Slot slot : operation.inputs) inputs.push_back(item(slot));
  const ScopedValue leading(leading_, leads);
  const ScopedValue takes_counts(takes_counts_, Counts::suit(operation));
  if (!takes_counts_ && reads_count(operation)) throw ir::DependsOnCount{};
  const ir::OriginScope origin(operation.origin);
  const uint64_t first_serial = ir::next_serial();
  try {
    Items results = operation.entry->build(Context(*this, operation, inputs)).items;
    for (size_t i = 0; i < operation.outputs.size(); ++i) {
      if (operation.outputs[i] == kNoSlot) continue;
      auto* value = i < results.size() ? std::get_if<ir::Value>(&results[i]) : nullptr;
      if (i >= results.size() || (value != nullptr && !*value)) {
        fail<UnsupportedError>("its output {} is not supported", i);
      }
      if (value != nullptr) {
        if (value->rank() > limits::kHighestRank) {
          fail<UnsupportedError>("its output has {} axes, and the limit is {}", value->rank(),
                                 limits::kHighestRank);
        }
        if (varies_by_iteration(value->shape())) throw ir::DependsOnIteration{};
        *value = host_values_.simplified(with_plain_empty_axes(*value, sizes_not_empty_));
        counts_.check(*value, first_serial);
      }
      bind(operation.outputs[i], std::move(results[i]));
    }
  } catch (const DeviceError&) {
    throw;
  } catch (Error& error) {
    reword(error, place_of(operation.node, inputs) + ": " + error.what());
    throw;
  }
}

bool Importer::reads_count(const Operation& operation) const {
  return std::ranges::any_of(operation.reads, [&](Slot slot) {
    const auto found = items_.find(slot);
    const auto* value = found == items_.end() ? nullptr : std::get_if<ir::Value>(&found->second);
    return value != nullptr && has_count(value->shape());
  });
}

Items Importer::build_body(const Block& body, const Items& inputs) {
  if (inputs.size() != body.inputs.size()) {
    fail<ModelError>("its {} takes {} inputs, but is given {}", body.name, body.inputs.size(),
                     inputs.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) bind(body.inputs[i], inputs[i]);
  std::vector<const Operation*> operations;
  operations.reserve(body.operations.size());
  for (const Operation& operation : body.operations) operations.push_back(&operation);
  build_part(operations);
  Items outputs;
  for (const Slot slot : body.outputs) outputs.push_back(item(slot));
  return outputs;
}

Items Importer::build_branch(const Block& branch) {
  const uint64_t first_serial = ir::next_serial();
  try {
    for (const Operation& operation : branch.operations) build(operation);
  } catch (const NeedsData& need) {
    if (!may_repeat(need.settling, first_serial)) throw NeedsHost{};
    throw;
  } catch (const ir::DependsOnIteration&) {
    throw NeedsHost{};
  }
  Items outputs;
  for (const Slot slot : branch.outputs) outputs.push_back(item(slot));
  return outputs;
}

/// Whether there are values to settle, and the next program could make the new nodes behind them
/// again, cheaply and with the same result.
bool Importer::may_repeat(const ir::Values& values, uint64_t first_serial) const {
  if (values.empty() || !is_plain()) return false;
  return std::ranges::none_of(ir::nodes_of(values, first_serial), [](const ir::Value& x) {
    return is_product(x) || x.as<ir::Loop>() != nullptr;
  });
}

bool Importer::has_later_waits(std::span<const Operation> operations) {
  return !leading_to_waits(operations).empty();
}

std::vector<NeedsData> Importer::later_needs(std::span<const Operation> operations) {
  std::unordered_set<Slot> blocked;
  const auto block = [&](const Operation& operation) {
    blocked.insert(operation.outputs.begin(), operation.outputs.end());
  };
  std::vector<NeedsData> needs;
  counts_.keep_no_more();
  const uint64_t first_serial = ir::next_serial();
  for (const Operation* operation : leading_to_waits(operations)) {
    if (reads_any(*operation, blocked)) {
      block(*operation);
      continue;
    }
    try {
      build(*operation);
      continue;
    } catch (const NeedsData& need) {
      if (may_repeat(need.settling, first_serial)) needs.push_back(need);
    } catch (const NeedsHost&) {           // NOLINT(bugprone-empty-catch): its turn will come.
    } catch (const ir::DependsOnCount&) {  // NOLINT(bugprone-empty-catch): likewise,
    } catch (const Error&) {               // NOLINT(bugprone-empty-catch): and its error with it.
    }
    block(*operation);
  }
  return needs;
}

void Importer::build_part(const std::vector<const Operation*>& operations) {
  try {
    for (const Operation* operation : operations) build(*operation);
  } catch (const NeedsData&) {
    throw NeedsHost{};
  } catch (const ir::DependsOnIteration&) {
    throw NeedsHost{};
  }
}

Sequence Importer::opened(Sequence sequence) {
  if (!sequence.held) return sequence;

  // Inside a counted loop, `held` may also stand for the tensors of the earlier iterations.
  const Slot slot = *std::exchange(sequence.held, std::nullopt);
  if (slot == kNoSlot) throw NeedsHost{};
  if (!opened_.contains(slot)) opened_[slot] = arguments_.open(slot);
  Sequence whole = opened_.at(slot);
  if (!whole.stacked && whole.tail.empty()) return sequence;
  std::ranges::copy(tensors_of(sequence), std::back_inserter(whole.tail));
  return whole;
}

Sequence Importer::joined(Sequence sequence, int64_t axis) {
  const Slot slot = sequence.held.value_or(kNoSlot);
  const ir::Value first = slot == kNoSlot ? ir::Value() : arguments_.joined(slot, axis);
  if (!first) return opened(std::move(sequence));
  sequence.held.reset();
  Sequence whole{.tail = tensors_of(sequence)};
  whole.tail.insert(whole.tail.begin(), first);
  return whole;
}

ir::Values Importer::tensors_of(const Sequence& sequence) {
  const Sequence whole = opened(sequence);
  ir::Values all;
  const int64_t slices = whole.stacked ? whole.stacked.size(0).specialize() : 0;
  for (int64_t i = 0; i < slices; ++i) all.push_back(ir::take(whole.stacked, 0, i));
  all.insert(all.end(), whole.tail.begin(), whole.tail.end());
  return all;
}

ir::Shape Importer::elements_of(const ir::Value& x) {
  std::optional<ir::Shape> elements = leading_ ? host_values_.insist(x) : host_values_.demand(x);
  if (elements && !may_use(*elements)) throw ir::DependsOnCount{};
  if (elements) return std::move(*elements);
  if (!leading_) throw NeedsData{};
  fail<UnsupportedError>("a value that decides its shape cannot be worked out on the host");
}

bool Importer::may_use(const ir::Shape& dims) const {
  return std::ranges::all_of(dims, [&](const ir::Dim& dim) {
    return !has_count(dim) || (takes_counts_ && is_computable_in_kernel(dim));
  });
}

int64_t Importer::rows_used(Slot slot) {
  const auto constants = [this](Slot source) -> std::optional<std::vector<int64_t>> {
    const Item constant = plan_.is_constant(source) ? item(source) : Nothing{};
    const auto* value = std::get_if<ir::Value>(&constant);
    if (value == nullptr || !is_integer(value->dtype())) return std::nullopt;
    const std::optional<ir::Shape> elements = host_values_.known(*value);
    return elements ? std::optional(ir::evaluate(*elements, {})) : std::nullopt;
  };
  if (!row_demand_) row_demand_.emplace(plan_, constants);
  return row_demand_->of(slot);
}

ir::Value Importer::entropy() {
  ensure(plan_.entropy != kNoSlot, "an operator that draws says so in its entry");
  const auto odd_number = [&] {
    return ir::scalar(ir::Scalar{DType::UInt64, hash_combine(0, draws_++) | 1});
  };
  ir::Value mixed = std::get<ir::Value>(item(plan_.entropy)) + odd_number();
  for (const ir::Dim& iteration : iterations_) {
    mixed = mixed + cast(ir::scalar(iteration), DType::UInt64) * odd_number();
  }
  return mixed;
}

ir::Values Importer::settled(const Operation& operation) {
  ir::Values values = arguments_.each(operation.settled);
  if (!values.empty()) used_settled_.push_back(operation.settled);
  return values;
}

}  // namespace hotloop::onnx
