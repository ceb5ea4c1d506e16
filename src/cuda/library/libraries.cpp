#include "cuda/library/libraries.hpp"

#include "hotloop/error.hpp"

namespace hotloop::cuda {
namespace {

constexpr size_t kMostProblems = 4096;

/// A library may find only when it is called that it cannot follow its own plan. Recording the call
/// shows that without running anything, so any aligned addresses will do.
bool can_be_recorded(const LibraryPlan& plan) {
  constexpr uint64_t kApart = uint64_t{1} << 40;
  const Operands operands{kApart, 2 * kApart, 3 * kApart, 4 * kApart, 5 * kApart};
  OwnedStream stream;
  driver().cuStreamCreate(stream.receive(), CU_STREAM_NON_BLOCKING);
  try {
    record([&](CUstream recorder) { plan.run(operands, recorder); }, stream.get());
  } catch (const DeviceError&) {
    return false;
  }
  return true;
}

}  // namespace

template <class Problem>
std::vector<LibraryPlan> Libraries::plans_for(const Problem& problem, Planner<Problem>& planner,
                                              Planner<Problem> (*open)()) {
  static_assert(std::has_unique_object_representations_v<Problem>);
  const ContextScope scope(device_.context());
  const std::lock_guard lock(mutex_);
  if (!planner) {
    try {
      planner = open();
    } catch (const DeviceError&) {
      planner = [](const Problem& /*problem*/) { return std::vector<LibraryPlan>(); };
    }
  }
  if (plans_.size() > kMostProblems) plans_.clear();
  const auto [entry, is_new] = plans_.try_emplace(hotloop::digest_of(&problem, sizeof(problem)));
  if (!is_new) return entry->second;
  try {
    for (LibraryPlan& plan : planner(problem)) {
      if (can_be_recorded(plan)) entry->second.push_back(std::move(plan));
    }
  } catch (const DeviceError&) {
    return {};  // The library refused to describe the problem.
  }
  return entry->second;
}

std::vector<LibraryPlan> Libraries::plans_for(const MatMulProblem& problem) {
  return plans_for(problem, cublas_, &open_cublas);
}

std::vector<LibraryPlan> Libraries::plans_for(const ConvProblem& problem) {
  return plans_for(problem, cudnn_, &open_cudnn);
}

}  // namespace hotloop::cuda
