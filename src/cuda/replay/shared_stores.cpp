#include "cuda/replay/shared_stores.hpp"
#include "program/symbol_use.hpp"

#include <algorithm>
#include <cstdlib>

namespace hotloop::cuda {
namespace {

/// The offsets `first + sum(strides[i] * x[i])` with `0 <= x[i] < extents[i]`.
struct Lattice {
  int64_t first;
  std::vector<int64_t> strides;  ///< None is negative.
  std::vector<int64_t> extents;

  /// The lowest and highest offsets after whole multiples of `period` are taken out.
  std::pair<int64_t, int64_t> window(int64_t period) const {
    const int64_t lowest = first % period;
    int64_t highest = lowest;
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      if (strides[axis] % period != 0) highest += strides[axis] * (extents[axis] - 1);
    }
    return {lowest, highest};
  }
};

Lattice lattice_of(const ir::Affine& offset, const ir::Shape& domain, const ir::Bindings& sizes) {
  Lattice lattice{offset.offset.evaluate(sizes), ir::evaluate(offset.strides, sizes),
                  ir::evaluate(domain, sizes)};
  for (size_t axis = 0; axis < domain.size(); ++axis) {
    int64_t& stride = lattice.strides[axis];
    if (stride < 0) lattice.first += stride * (lattice.extents[axis] - 1);
    stride = std::abs(stride);
  }
  return lattice;
}

bool are_apart(const Lattice& a, const Lattice& b) {
  const auto apart_modulo = [&](int64_t period) {
    if (period == 0) return false;
    const auto [a_lowest, a_highest] = a.window(period);
    const auto [b_lowest, b_highest] = b.window(period);
    return std::max(a_highest, b_highest) < period &&
           (a_highest < b_lowest || b_highest < a_lowest);
  };
  return apart_modulo(INT64_MAX) || std::ranges::any_of(a.strides, apart_modulo);
}

}  // namespace

SharedStores::SharedStores(const Program& program) : patterns_(program.buffers.size()) {
  std::vector<std::vector<size_t>> writers(program.buffers.size());
  for (size_t step = 0; step < program.steps.size(); ++step) {
    for (const BufferId buffer : accesses_of(program.steps[step]).writes) {
      writers[buffer].push_back(step);
    }
  }
  const auto collect = [&](BufferId buffer, size_t step) {
    const Kernel* kernel = kernel_of(program.steps[step]);
    if (kernel == nullptr || uses_bounded_sizes(program.steps[step], program)) return false;
    ir::Shape domain = kernel->outer;
    domain.insert(domain.end(), kernel->inner.begin(), kernel->inner.end());
    for (const Store& store : kernel->stores) {
      if (store.buffer != buffer) continue;
      const auto offset = ir::as_affine(store.offset, domain.size());
      if (!offset) return false;
      patterns_[buffer].push_back({step, *offset, domain});
    }
    return true;
  };
  for (BufferId buffer = 0; buffer < writers.size(); ++buffer) {
    if (writers[buffer].size() < 2) continue;
    if (!std::ranges::all_of(writers[buffer], [&](size_t step) { return collect(buffer, step); })) {
      patterns_[buffer].clear();
    }
  }
}

std::vector<bool> SharedStores::disjoint(std::span<const int64_t> symbols) const {
  const auto all_apart = [&](const std::vector<Pattern>& patterns) {
    std::vector<Lattice> earlier;
    for (const Pattern& pattern : patterns) {
      Lattice lattice = lattice_of(pattern.offset, pattern.domain, {symbols});
      for (size_t other = 0; other < earlier.size(); ++other) {
        if (patterns[other].step != pattern.step && !are_apart(earlier[other], lattice)) {
          return false;
        }
      }
      earlier.push_back(std::move(lattice));
    }
    return !patterns.empty();
  };
  std::vector<bool> answers;
  for (const auto& patterns : patterns_) answers.push_back(all_apart(patterns));
  return answers;
}

}  // namespace hotloop::cuda
