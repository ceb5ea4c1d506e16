// Works out which earlier tasks each task must wait for, from the memory that they touch.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>
#include "cuda/jit/task.hpp"

namespace hotloop::cuda {

/// Deals tasks onto a few chains, and keeps for each the latest task of every chain that precedes
/// it. So a task costs the same however many came before, and no edge follows from the others.
class Scheduler {
 public:
  static constexpr size_t kMostChains = 8;

  /// At most `chains` tasks will be able to run at once.
  explicit Scheduler(size_t chains = kMostChains) : chains_(chains) {}

  /// Tasks are numbered from 0 as they are added. Returns those that this one directly waits for.
  std::vector<size_t> add(std::span<const Access> accesses);

 private:
  /// For each chain, one more than the number of a task on it, or 0 for none.
  using Clock = std::array<uint32_t, kMostChains>;

  /// What has happened to the memory from its key up to the next one.
  struct History {
    Clock writes{};
    Clock reads{};
    size_t team = 0;
    Clock before_team{};  ///< What the first of `writes` waited for.
  };

  template <class Visitor>
  void for_each_history(const Range& range, Visitor visitor);

  Clock conflicts_of(std::span<const Access> accesses);
  Clock ancestors_of(const Clock& tasks) const;
  size_t choose_chain(const Clock& needs) const;
  void record(std::span<const Access> accesses, size_t chain);

  size_t chains_;
  Clock tails_{};
  std::vector<Clock> ancestors_{
      Clock{}};  ///< Of each task, itself included; indexed as clocks are.
  std::map<uint64_t, History> histories_{{0, {}}};
};

}  // namespace hotloop::cuda
