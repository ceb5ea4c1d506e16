#include "cuda/driver/memory.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "base/fail.hpp"

namespace hotloop::cuda {
namespace {

/// There are four sizes of block to each doubling, so that similar results can share one.
size_t block_size_for(size_t bytes) {
  const size_t step = std::max(std::bit_floor(bytes) / 4, kBufferAlignment);
  return std::max<size_t>((bytes + step - 1) / step, 1) * step;
}

bool is_pinned(const void* data) {
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned type = 0;  // Memory that the driver does not know leaves it so.
  void* answer = &type;
  driver().cuPointerGetAttributes(1, &attribute, &answer, address_of(data));
  return type == CU_MEMORYTYPE_HOST;
}

}  // namespace

std::shared_ptr<void> MemoryBudget::spend(size_t bytes) {
  if (limit_ == 0) return nullptr;
  const size_t total = spent_ += bytes;
  std::shared_ptr<void> spending(this, [this, bytes](void*) { spent_ -= bytes; });
  if (total > limit_) {
    fail<OutOfMemory>(
        "the session needs {} bytes of GPU memory, but its limit is {}; use smaller inputs, or "
        "raise the limit",
        total, limit_);
  }
  return spending;
}

Allocation::Allocation(Memory memory, size_t bytes, Counters& counters, MemoryBudget* budget)
    : bytes_(std::max(bytes, kBufferAlignment)),
      spending_(budget != nullptr ? budget->spend(bytes_) : nullptr) {
  const CUresult status =
      memory == Memory::Device
          ? driver().cuMemAlloc.attempt(device_.receive(), bytes_)
          : driver().cuMemHostAlloc.attempt(pinned_.receive(), bytes_,
                                            CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
  if (status == CUDA_ERROR_OUT_OF_MEMORY) {
    fail<OutOfMemory>("out of {} memory when asking for {} MB; use smaller inputs, or free some",
                      memory == Memory::Device ? "GPU" : "pinned host", (bytes_ >> 20) + 1);
  }
  if (status != CUDA_SUCCESS) throw_status(status, "allocating memory");
  ++counters.allocations;
}

bool is_pinned(const void* data, size_t bytes) {
  return is_pinned(data) && is_pinned(static_cast<const std::byte*>(data) + bytes - 1);
}

std::optional<int> gpu_holding(const void* data) {
  unsigned type = 0;
  int ordinal = 0;
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  std::array<void*, 2> answers{&type, &ordinal};
  driver().cuPointerGetAttributes(attributes.size(), attributes.data(), answers.data(),
                                  address_of(data));
  return type == CU_MEMORYTYPE_DEVICE ? std::optional(ordinal) : std::nullopt;
}

Allocation ResultPool::allocate(size_t size, Counters& counters) {
  try {
    // A caller tends to hold one call's results during the next, which should not allocate.
    if (idle_bytes_ + size <= idle_limit_ / 4) {
      idle_.emplace_back(memory_, size, counters);
      idle_bytes_ += size;
    }
    return {memory_, size, counters};
  } catch (const DeviceError&) {
    idle_.clear();
    idle_bytes_ = 0;
    return {memory_, size, counters};
  }
}

std::shared_ptr<void> ResultPool::take(size_t bytes, Counters& counters) {
  const size_t size = block_size_for(bytes);
  std::unique_lock lock(mutex_);
  if (size > lent_limit_ - lent_bytes_) return nullptr;

  Allocation block;
  const auto fit = std::find_if(idle_.rbegin(), idle_.rend(),
                                [&](const Allocation& idle) { return idle.bytes() == size; });
  if (fit != idle_.rend()) {
    block = std::move(*fit);
    idle_.erase(std::prev(fit.base()));
    idle_bytes_ -= size;
  } else {
    block = allocate(size, counters);
  }
  lent_bytes_ += size;
  lock.unlock();

  void* data = block.data();
  return {data, [this, block = std::move(block)](void* /*data*/) mutable {
            give_back(std::move(block));
          }};
}

void ResultPool::trim() {
  const std::lock_guard lock(mutex_);
  idle_.clear();
  idle_bytes_ = 0;
}

void ResultPool::give_back(Allocation block) {
  const std::lock_guard lock(mutex_);
  lent_bytes_ -= block.bytes();
  idle_bytes_ += block.bytes();
  idle_.push_back(std::move(block));
  while (idle_bytes_ > idle_limit_) {
    idle_bytes_ -= idle_.front().bytes();
    idle_.erase(idle_.begin());
  }
}

}  // namespace hotloop::cuda
