#include "cuda/replay/binding_cache.hpp"

#include <algorithm>

#include "base/hash.hpp"

namespace hotloop::cuda {
namespace {

constexpr size_t kMostBindings = 128;

/// A shorter run of new sizes is more likely the start of a cycle.
constexpr int64_t kShortestRun = 8;

uint64_t hash_of(const BindingCache::Key& key) {
  uint64_t hash = 0;
  for (const auto* numbers : {&key.kind, &key.symbols}) {
    for (const int64_t number : *numbers) hash = hash_combine(hash, static_cast<uint64_t>(number));
  }
  return hash;
}

}  // namespace

Binding* BindingCache::find(const Key& key) {
  const auto found = std::ranges::find(entries_, key, &Entry::key);
  if (found == entries_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found);
  found->new_in_a_row = 0;
  found->last_use = ++uses_;
  return found->binding.get();
}

std::shared_ptr<Binding> BindingCache::give_up(std::list<Entry>::iterator entry) {
  spent_[spent_count_++ % spent_.size()] = {hash_of(entry->key), entry->last_use};
  std::shared_ptr<Binding> binding = std::move(entry->binding);
  entries_.erase(entry);
  return binding;
}

Binding& BindingCache::add(const Key& key, const Make& make) {
  const auto latest = std::ranges::find_if(
      entries_, [&](const Entry& entry) { return entry.key.kind == key.kind; });
  const bool has_latest = latest != entries_.end();
  const auto known = std::ranges::find(spent_, hash_of(key), &Spent::hash);
  const bool is_new = known == spent_.end();
  const int64_t run = !is_new ? 0 : has_latest ? latest->new_in_a_row + 1 : 1;
  const bool is_in_long_cycle =
      !is_new && entries_.size() == kMostBindings && known->last_use < entries_.back().last_use;
  if (!is_new) *known = {};

  const bool recycles = run > kShortestRun || (is_in_long_cycle && has_latest);
  std::shared_ptr<Binding> binding = make(recycles ? give_up(latest) : nullptr);
  if (entries_.size() == kMostBindings) give_up(std::prev(entries_.end()));
  return *entries_.emplace_front(Entry{key, std::move(binding), run, ++uses_}).binding;
}

}  // namespace hotloop::cuda
