#include "cuda/replay/execution_context.hpp"

#include <algorithm>

#include "base/interrupt.hpp"
#include "cuda/emit/live_sizes.hpp"
#include "hotloop/error.hpp"

namespace hotloop::cuda {
namespace {

/// Leaves some room after the first time, so that a run of ever larger sizes seldom allocates.
void grow(Allocation& allocation, Memory memory, size_t bytes, Counters& counters,
          MemoryBudget* budget = nullptr) {
  const size_t roomy = std::max(bytes, allocation.bytes() + allocation.bytes() / 4);
  allocation = {};
  try {
    allocation = Allocation(memory, roomy, counters, budget);
  } catch (const DeviceError&) {
    allocation = Allocation(memory, bytes, counters, budget);
  }
}

}  // namespace

ExecutionContext::ExecutionContext(Counters& counters, MemoryBudget& budget)
    : counters_(counters),
      budget_(budget),
      mapped_(Memory::Host, kBufferAlignment + kMailboxBytes, counters) {
  driver().cuStreamCreate(stream_.receive(), CU_STREAM_NON_BLOCKING);
  take_fault();
}

void ExecutionContext::wait() {
  ++counters_.host_waits;
  driver().cuStreamSynchronize(stream());
}

void ExecutionContext::wait_interruptibly() {
  while (driver().cuStreamQuery.attempt(stream()) == CUDA_ERROR_NOT_READY) allow_interrupt();
  wait();
}

void ExecutionContext::drain() noexcept {
  fault() = 1;
  driver().cuStreamSynchronize.attempt(stream());
  take_fault();
}

void ExecutionContext::send(uint64_t address, const Tensor& tensor) {
  if (tensor.bytes() == 0) return;
  if (tensor.memory() == Memory::Device) {
    driver().cuMemcpyDtoDAsync(address, address_of(tensor.data()), tensor.bytes(), stream());
  } else {
    driver().cuMemcpyHtoDAsync(address, tensor.data(), tensor.bytes(), stream());
  }
}

void ExecutionContext::send(const StridedCopy& copy) {
  if (copy.run_bytes == 0 || copy.runs == 0) return;
  const auto type = [](const StridedCopy::Side& side) {
    return side.tensor.memory() == Memory::Host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  };
  const uint64_t to = address_of(copy.to.tensor.data()) + copy.to.offset;
  const uint64_t from = address_of(copy.from.tensor.data()) + copy.from.offset;
  const CUDA_MEMCPY2D rows{.srcMemoryType = type(copy.from),
                           .srcHost = pointer_to(from),
                           .srcDevice = from,
                           .srcPitch = copy.from.pitch,
                           .dstMemoryType = type(copy.to),
                           .dstHost = pointer_to(to),
                           .dstDevice = to,
                           .dstPitch = copy.to.pitch,
                           .WidthInBytes = copy.run_bytes,
                           .Height = copy.runs};
  driver().cuMemcpy2DAsync(&rows, stream());
}

uint64_t ExecutionContext::live_table() {
  if (live_table_.bytes() == 0)
    live_table_ = Allocation(Memory::Device, LiveSizes::kMostBytes, counters_);
  return live_table_.address();
}

uint64_t ExecutionContext::arena(size_t bytes) {
  if (bytes > arena_.bytes()) {
    bindings_.clear();
    grow(arena_, Memory::Device, bytes, counters_, &budget_);
  }
  return arena_.address();
}

std::byte* ExecutionContext::staging(size_t bytes) {
  if (bytes > staging_.bytes()) grow(staging_, Memory::Host, bytes, counters_);
  return staging_.data();
}

bool ExecutionContext::take_fault() {
  const bool faulted = fault() != 0;
  fault() = 0;
  return faulted;
}

void ExecutionContext::raise_fault() {
  if (!take_fault()) return;
  throw InputError(
      "an index is out of range for the axis that it selects from; check the inputs that feed "
      "Gather, Scatter and their kin");
}

ContextPool::Lease ContextPool::take() {
  std::unique_lock lock(mutex_);
  returned_.wait(lock, [&] { return !idle_.empty() || contexts_.size() < kMostContexts; });
  if (idle_.empty()) idle_.push_back(&contexts_.emplace_back(counters_, budget_));
  Lease lease(idle_.back(), {this});
  idle_.pop_back();
  return lease;
}

void ContextPool::trim() {
  const std::lock_guard lock(mutex_);
  contexts_.remove_if(
      [&](const ExecutionContext& context) { return std::ranges::count(idle_, &context) > 0; });
  idle_.clear();
  returned_.notify_all();
}

void ContextPool::Return::operator()(ExecutionContext* context) const noexcept {
  const std::lock_guard lock(pool->mutex_);
  pool->idle_.push_back(context);
  pool->returned_.notify_one();
}

}  // namespace hotloop::cuda
