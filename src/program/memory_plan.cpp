#include "program/memory_plan.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/fail.hpp"
#include "base/limits.hpp"

namespace hotloop {
namespace {

using Lifetime = MemoryPlanner::Lifetime;

/// More than any machine has, and small enough that sums of such sizes cannot overflow.
constexpr size_t kLargestArena = size_t{1} << 46;

/// A buffer that lives for more steps shares its place with none, which keeps planning linear.
constexpr size_t kLongestSharedLife = 2048;

/// Steps that are further apart than this would hardly run side by side anyway.
constexpr size_t kLongestRest = 16;

struct Block {
  size_t bytes;
  Lifetime lifetime;
  size_t* offset;
};

void extend(Lifetime& lifetime, const Lifetime& other) {
  lifetime = {std::min(lifetime.first, other.first), std::max(lifetime.last, other.last)};
}

bool overlap(const Lifetime& a, const Lifetime& b) {
  return a.first <= b.last && b.first <= a.last;
}

/// Finds how long each step and each buffer lives.
class Lifetimes {
 public:
  explicit Lifetimes(const Program& program) : buffers(program.buffers.size()) {
    carried_.resize(buffers.size());
    walk(program.steps);
    for (const auto& [buffer, loop] : filled_by_) extend(buffers[buffer], steps[loop]);
    for (const auto& [buffer, loop] : loop_uses_) {
      const Lifetime& whole = steps[loop];
      const Lifetime& used = buffers[buffer];
      if (used.first < whole.first || used.last > whole.last || carried_[buffer]) {
        extend(buffers[buffer], whole);
      }
    }
  }

  std::vector<Lifetime> steps;
  std::vector<Lifetime> buffers;

 private:
  void walk(const std::vector<Step>& list) {
    for (const Step& step : list) {
      const size_t position = steps.size();
      steps.push_back({position, position});
      if (const auto* loop = std::get_if<LoopStep>(&step.work)) {
        open_loops_.emplace_back(position, loop->iteration);
        walk(loop->body);
        open_loops_.pop_back();
        steps[position].last = steps.size() - 1;
        continue;
      }
      const Accesses accesses = accesses_of(step);
      for (const BufferId buffer : accesses.reads) {
        // What is read before anything is written must come from an earlier iteration.
        if (buffers[buffer].first == SIZE_MAX) carried_[buffer] = true;
        touch(buffer, position);
      }
      for (const BufferId buffer : accesses.writes) touch(buffer, position);
      if (const Kernel* kernel = kernel_of(step)) {
        for (const Store& store : kernel->stores) {
          // Iterations fill different parts of it, so each must find the others' parts intact.
          for (const auto& [loop, iteration] : open_loops_) {
            if (store.offset.mentions(ir::AtomKind::Iteration, iteration)) {
              filled_by_.emplace_back(store.buffer, loop);
            }
          }
        }
      }
    }
  }

  void touch(BufferId buffer, size_t position) {
    extend(buffers[buffer], {position, position});
    for (const auto& loop : open_loops_) loop_uses_.emplace_back(buffer, loop.first);
  }

  // Loops are known by their positions among the steps.
  std::vector<std::pair<size_t, size_t>> open_loops_;  ///< With their iteration symbols.
  std::vector<std::pair<BufferId, size_t>> filled_by_;
  std::vector<std::pair<BufferId, size_t>> loop_uses_;
  std::vector<bool> carried_;
};

size_t aligned_bytes(size_t count, size_t element_bytes) {
  if (count > kLargestArena / element_bytes) {
    fail<InputError>("these input sizes need a tensor of {} elements, which cannot be allocated",
                     count);
  }
  return (count * element_bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

/// Blocks that have their places, listed under each stretch of steps that they live in, which keeps
/// the search for neighbours short in long programs.
class Placement {
 public:
  Placement(size_t start, size_t step_count)
      : start_(start), stretches_(step_count / kStretch + 1) {}

  /// The lowest offset that is free from `rest` steps before the block's life to as many after.
  size_t lowest_free(const Block& block, size_t rest) {
    const Lifetime needed{block.lifetime.first - std::min(block.lifetime.first, rest),
                          block.lifetime.last + rest};
    const size_t first = needed.first / kStretch;
    const size_t end = std::min(needed.last / kStretch + 1, stretches_.size());
    taken_.clear();
    for (size_t stretch = first; stretch < end; ++stretch) {
      for (const Block* other : stretches_[stretch]) {
        const bool seen = stretch > first && other->lifetime.first / kStretch < stretch;
        if (!seen && overlap(needed, other->lifetime)) {
          taken_.emplace_back(*other->offset, *other->offset + other->bytes);
        }
      }
    }
    std::ranges::sort(taken_);
    size_t offset = start_;
    for (const auto& [from, to] : taken_) {
      if (from >= offset + block.bytes) break;
      offset = std::max(offset, to);
    }
    return offset;
  }

  void add(const Block& block) {
    for (size_t at = block.lifetime.first / kStretch; at <= block.lifetime.last / kStretch; ++at) {
      stretches_[at].push_back(&block);
    }
  }

 private:
  static constexpr size_t kStretch = 16;

  size_t start_;
  std::vector<std::vector<const Block*>> stretches_;
  std::vector<std::pair<size_t, size_t>> taken_;
};

/// Puts each block in turn as low as it goes, and returns the end. A block's memory rests for as
/// much of `rest` as keeps it under `limit`, or if it is small, within `slack` of that. The largest
/// blocks have no room to spare for it.
size_t place(std::span<const Block> blocks, size_t start, size_t step_count, size_t rest,
             size_t limit, size_t slack) {
  Placement placement(start, step_count);
  size_t end = start;
  for (const Block& block : blocks) {
    const size_t ceiling = limit + (block.bytes <= slack / 8 ? slack : 0);
    for (size_t steps = block.bytes > ceiling / 6 ? 0 : rest;; steps /= 4) {
      *block.offset = placement.lowest_free(block, steps);
      if (steps == 0 || *block.offset + block.bytes <= ceiling) break;
    }
    placement.add(block);
    end = std::max(end, *block.offset + block.bytes);
  }
  return end;
}

size_t limit_of(const MemoryPlan& plan) { return plan.live_bytes + plan.live_bytes / 4; }

/// Adds up the bytes that are alive at each step.
class Census {
 public:
  explicit Census(size_t step_count) : changes_(step_count + 2) {}

  void add(size_t bytes, const Lifetime& lifetime) {
    if (lifetime.first == SIZE_MAX) return;
    changes_[lifetime.first] += bytes;
    changes_[lifetime.last + 1] -= bytes;
  }

  size_t peak() const {
    size_t live = 0;
    size_t peak = 0;
    for (const size_t change : changes_) peak = std::max(peak, live += change);
    return peak;
  }

 private:
  std::vector<size_t> changes_;
};

}  // namespace

MemoryPlanner::MemoryPlanner(const Program& program, PlanOptions options)
    : options_(options), buffer_count_(program.buffers.size()) {
  Lifetimes lifetimes(program);
  steps_ = std::move(lifetimes.steps);
  const auto entry = [&](BufferId id) {
    const Buffer& buffer = program.buffers[id];
    return Entry{id, buffer.dtype, buffer.count, lifetimes.buffers[id]};
  };
  for (BufferId id = 0; id < buffer_count_; ++id) {
    if (program.buffers[id].kind == Buffer::Kind::Temporary) temporaries_.push_back(entry(id));
  }
  if (!options.place_ports) return;
  for (const Port& port : program.inputs) extend(lifetimes.buffers[port.buffer], {0, 0});
  for (const Port& port : program.outputs) {
    extend(lifetimes.buffers[port.buffer], {steps_.size(), steps_.size()});
  }
  std::vector<bool> is_listed(buffer_count_);
  for (const auto* ports : {&program.inputs, &program.outputs}) {
    for (const Port& port : *ports) {
      const Buffer::Kind kind = program.buffers[port.buffer].kind;
      if (kind != Buffer::Kind::Input && kind != Buffer::Kind::Output) continue;
      if (!is_listed[port.buffer]) ports_.push_back(entry(port.buffer));
      is_listed[port.buffer] = true;
    }
  }
}

// Dims wrap around, so a count that overflows could pass for a small one.
int64_t checked_count(const ir::Dim& count, std::span<const int64_t> symbols) {
  for (const ir::Term& term : count.terms()) {
    auto product = static_cast<double>(term.coefficient);
    for (const auto& factor : term.factors) {
      const bool is_symbol = factor->kind == ir::AtomKind::Symbol;
      product *= static_cast<double>(is_symbol ? symbols[factor->id]
                                               : ir::Dim::of(*factor).evaluate({symbols}));
    }
    if (std::abs(product) > limits::kMostElements) {
      fail<InputError>(
          "these input sizes need a tensor of about {:.0e} elements, which cannot be allocated",
          std::abs(product));
    }
  }
  return std::max<int64_t>(count.evaluate({symbols}), 0);
}

MemoryPlan MemoryPlanner::plan(std::span<const int64_t> symbols,
                               std::span<const size_t> workspace_bytes, Room room) const {
  MemoryPlan plan = arrange(symbols, workspace_bytes, room == Room::Tight ? Room::Exact : room);
  if (room != Room::Tight || plan.bytes <= limit_of(plan) + options_.slack) return plan;
  return arrange(symbols, workspace_bytes, room);
}

MemoryPlan MemoryPlanner::arrange(std::span<const int64_t> symbols,
                                  std::span<const size_t> workspace_bytes, Room room) const {
  const auto bytes_of = [&](const Entry& entry) {
    const int64_t count = checked_count(entry.count, symbols);
    return aligned_bytes(with_room(count, entry.count, room), size_of(entry.dtype));
  };
  MemoryPlan plan{std::vector<size_t>(buffer_count_, MemoryPlan::kNotPlaced),
                  std::vector<size_t>(steps_.size())};
  Census census(steps_.size());
  std::vector<Block> blocks;
  blocks.reserve(temporaries_.size());
  const auto add = [&](size_t bytes, const Lifetime& lifetime, size_t& offset) {
    offset = 0;
    if (bytes == 0 || lifetime.first == SIZE_MAX) return;
    if (lifetime.last - lifetime.first <= kLongestSharedLife) {
      blocks.push_back({bytes, lifetime, &offset});
    } else {
      offset = std::exchange(plan.bytes, plan.bytes + bytes);
    }
  };
  for (const Entry& port : ports_) {
    const size_t bytes = bytes_of(port);
    if (room == Room::Tight) {
      add(bytes, port.lifetime, plan.buffers[port.buffer]);
    } else {
      plan.buffers[port.buffer] = std::exchange(plan.bytes, plan.bytes + bytes);
    }
    census.add(bytes, port.lifetime);
  }
  for (const Entry& entry : temporaries_) {
    const size_t bytes = bytes_of(entry);
    add(bytes, entry.lifetime, plan.buffers[entry.buffer]);
    census.add(bytes, entry.lifetime);
  }
  for (size_t step = 0; step < workspace_bytes.size(); ++step) {
    const size_t bytes = aligned_bytes(workspace_bytes[step], 1);
    add(bytes, steps_[step], plan.workspaces[step]);
    census.add(bytes, steps_[step]);
  }
  plan.live_bytes = census.peak();

  std::stable_sort(blocks.begin(), blocks.end(),
                   [](const Block& a, const Block& b) { return a.bytes > b.bytes; });
  const size_t start = plan.bytes;
  const size_t limit = limit_of(plan);
  for (size_t rest = options_.spread ? kLongestRest : 0;; rest /= 4) {
    plan.bytes = place(blocks, start, steps_.size(), rest, limit, options_.slack);
    if (rest == 0 || plan.bytes <= limit + options_.slack) break;
  }
  return plan;
}

}  // namespace hotloop
