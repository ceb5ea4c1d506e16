#include "passes/appends.hpp"

#include <algorithm>
#include <unordered_map>

#include "ir/composites.hpp"
#include "ir/match.hpp"
#include "passes/passes.hpp"
#include "passes/usage.hpp"

namespace hotloop::passes {

using namespace ir;

namespace {

/// Whether `x` is the whole past, perhaps under other names for its sizes.
bool is_past(const Value& x, const Cache& cache) {
  if (x == cache.past) return true;
  return is_view(x) && x.operand(0) == cache.memory && x.rank() == cache.past.rank() &&
         same(x.as<Reindex>()->coordinates, axes_of(x.shape())) && x.shape() == cache.past.shape();
}

enum class Update : uint8_t { None, First, Concat, Append };

Update update_of(const Value& present, const Cache& cache, const Usage& usage) {
  if (present.dtype() != cache.past.dtype() || present.rank() != cache.past.rank() ||
      !present.node().loops.empty()) {
    return Update::None;
  }
  Shape expected = cache.past.shape();
  if (cache.axis) expected[*cache.axis] = present.shape()[*cache.axis];
  if (present.shape() != expected || count_of(expected) == 0) return Update::None;
  if (cache.axis && cache.past.shape()[*cache.axis].is(0)) return Update::First;
  if (const auto* joined = present.as<Concat>()) {
    const bool extends = joined->axis == cache.axis && is_past(present.operand(0), cache);
    return extends ? Update::Concat : Update::None;
  }
  const auto* written = present.as<Append>();
  if (written == nullptr || written->axis != cache.axis.value_or(written->axis) ||
      (written->wraps && cache.axis) || !is_past(present.operand(0), cache)) {
    return Update::None;
  }
  const bool is_only_reader =
      usage.users_of(cache.memory).size() == 1 && usage.users_of(present.operand(0)).size() == 1;
  return is_only_reader ? Update::Append : Update::None;
}

/// All of the cache's memory, once `present` is in it.
Value updated(const Value& present, const Cache& cache, Update update) {
  const auto write = [&](size_t axis, const Value& rows, const Value& starts, bool wraps = false) {
    return append({.axis = axis, .wraps = wraps, .in_place = true}, cache.memory, rows, starts,
                  cache.memory.shape()[axis]);
  };
  if (update == Update::First) return write(cache.axis.value(), present, scalar(Dim(0)));
  if (const auto* written = present.as<Append>()) {
    return write(written->axis, present.operand(1), present.operand(2), written->wraps);
  }
  const size_t axis = present.as<Concat>()->axis;
  const Values& parts = present.node().operands;
  return write(axis, concat({parts.begin() + 1, parts.end()}, static_cast<int64_t>(axis)),
               scalar(parts[0].shape()[axis]));
}

}  // namespace

std::vector<std::optional<Dim>> update_in_place(Values& outputs, const std::vector<Cache>& caches) {
  const Usage usage(outputs);
  std::vector<std::optional<Dim>> lengths(caches.size());
  std::unordered_map<Value, std::pair<const Cache*, Update>, ValueHash> updates;
  for (size_t i = 0; i < caches.size(); ++i) {
    const Value& present = outputs[caches[i].output];
    const Update update = update_of(present, caches[i], usage);
    if (update == Update::None || present.node().results.size() != 1 ||
        !updates.try_emplace(present, &caches[i], update).second) {
      continue;
    }
    lengths[i] = present.shape()[caches[i].axis.value_or(0)];
  }
  if (updates.empty()) return lengths;

  std::vector<std::pair<size_t, Value>> memories;
  outputs = rewrite_knowing(outputs, [&](const Value& x, const Value& original) -> Value {
    const auto found = updates.find(original);
    if (found == updates.end()) return {};
    const auto [cache, update] = found->second;
    const Value& memory = memories.emplace_back(cache->output, updated(x, *cache, update)).second;
    return reindex(memory, x.shape(), axes_of(x.shape()));
  });
  for (const auto& [output, memory] : memories) outputs[output] = memory;
  return lengths;
}

Graph legalize_appends(const Graph& graph, const Target& /*target*/) {
  return {graph.inputs, rewrite(graph.outputs, [](const Value& x) {
            const auto* written = x.as<Append>();
            return written != nullptr && !written->in_place ? decomposed(x) : Value();
          })};
}

}  // namespace hotloop::passes
