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
  return found->binding.get();
}

Binding& BindingCache::add(const Key& key, const Make& make) {
  const auto latest = std::ranges::find_if(
      entries_, [&](const Entry& entry) { return entry.key.kind == key.kind; });
  const bool is_new = std::ranges::count(spent_, hash_of(key)) == 0;
  const int64_t run = !is_new ? 0 : latest == entries_.end() ? 1 : latest->new_in_a_row + 1;
  std::shared_ptr<Binding> spent;
  if (run > kShortestRun) {
    spent_[spent_count_++ % spent_.size()] = hash_of(latest->key);
    spent = std::move(latest->binding);
    entries_.erase(latest);
  }
  std::shared_ptr<Binding> binding = make(std::move(spent));
  if (entries_.size() == kMostBindings) entries_.pop_back();
  return *entries_.emplace_front(Entry{key, std::move(binding), run}).binding;
}

}  // namespace hotloop::cuda
