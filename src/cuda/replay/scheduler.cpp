#include "cuda/replay/scheduler.hpp"

#include <algorithm>

namespace hotloop::cuda {
namespace {

template <class Clock>
void merge(Clock& into, const Clock& other) {
  for (size_t chain = 0; chain < into.size(); ++chain) {
    into[chain] = std::max(into[chain], other[chain]);
  }
}

}  // namespace

template <class Visitor>
void Scheduler::for_each_history(const Range& range, Visitor visitor) {
  const auto split = [&](uint64_t address) {
    const auto holder = std::prev(histories_.upper_bound(address));
    return histories_.try_emplace(holder, address, holder->second);
  };
  const auto end = split(range.address + range.bytes);
  for (auto at = split(range.address); at != end; ++at) visitor(at->second);
}

Scheduler::Clock Scheduler::conflicts_of(std::span<const Access> accesses) {
  Clock conflicts{};
  for (const Access& access : accesses) {
    for_each_history(access.range, [&](const History& history) {
      const bool joins = access.team != 0 && access.team == history.team;
      merge(conflicts, joins ? history.before_team : history.writes);
      if (access.writes) merge(conflicts, history.reads);
    });
  }
  return conflicts;
}

Scheduler::Clock Scheduler::ancestors_of(const Clock& tasks) const {
  Clock ancestors{};
  for (const uint32_t task : tasks) merge(ancestors, ancestors_[task]);
  return ancestors;
}

/// A chain whose end the task waits for anyway, or else the one that has been idle longest.
size_t Scheduler::choose_chain(const Clock& needs) const {
  const Clock ancestors = ancestors_of(needs);
  const auto merit = [&](size_t chain) {
    const int64_t tail = tails_[chain];
    return ancestors[chain] == tail ? tail : -tail;
  };
  size_t best = 0;
  for (size_t chain = 1; chain < chains_; ++chain) {
    if (merit(chain) > merit(best)) best = chain;
  }
  return best;
}

void Scheduler::record(std::span<const Access> accesses, size_t chain) {
  for (const Access& access : accesses) {
    for_each_history(access.range, [&](History& history) {
      if (access.writes && (access.team == 0 || access.team != history.team)) {
        merge(history.writes, history.reads);
        history = {.team = access.team, .before_team = history.writes};
      }
      (access.writes ? history.writes : history.reads)[chain] = tails_[chain];
    });
  }
}

std::vector<size_t> Scheduler::add(std::span<const Access> accesses) {
  Clock needs = conflicts_of(accesses);
  const size_t chain = choose_chain(needs);
  needs[chain] = tails_[chain];

  std::vector<size_t> predecessors;
  for (size_t from = 0; from < chains_; ++from) {
    const auto implies = [&](uint32_t other) {
      return other != needs[from] && ancestors_[other][from] >= needs[from];
    };
    if (needs[from] != 0 && std::ranges::none_of(needs, implies)) {
      predecessors.push_back(needs[from] - 1);
    }
  }

  tails_[chain] = static_cast<uint32_t>(ancestors_.size());
  ancestors_.push_back(ancestors_of(needs));
  ancestors_.back()[chain] = tails_[chain];
  record(accesses, chain);
  return predecessors;
}

}  // namespace hotloop::cuda
