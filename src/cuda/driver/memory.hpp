// Device and pinned memory, and the pools that results are born in.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "cuda/driver/driver.hpp"
#include "hotloop/tensor.hpp"
#include "program/backend.hpp"

namespace hotloop::cuda {

constexpr size_t align_buffer(size_t bytes) {
  return (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

/// Holds a session to Options::gpu_memory_limit. Safe to use from several threads at once.
class MemoryBudget {
 public:
  explicit MemoryBudget(int64_t limit) : limit_(static_cast<size_t>(limit)) {}

  /// The bytes count as spent while the result exists. Raises a DeviceError if they are not left.
  std::shared_ptr<void> spend(size_t bytes);

 private:
  size_t limit_;
  std::atomic<size_t> spent_ = 0;
};

/// Memory of the current context. Memory::Host is pinned, and mapped into the device.
class Allocation {
 public:
  Allocation() = default;
  Allocation(Memory memory, size_t bytes, Counters& counters, MemoryBudget* budget = nullptr);

  uint64_t address() const { return device_.get() | address_of(pinned_.get()); }
  std::byte* data() const { return static_cast<std::byte*>(pointer_to(address())); }
  size_t bytes() const { return address() != 0 ? bytes_ : 0; }

 private:
  OwnedDeviceMemory device_;
  OwnedPinnedMemory pinned_;
  size_t bytes_ = 0;
  std::shared_ptr<void> spending_;
};

/// Whether the device can read all of this host memory directly.
bool is_pinned(const void* data, size_t bytes);

/// The GPU whose memory this is, if it is any GPU's.
std::optional<int> gpu_holding(const void* data);

/// Keeps the memory of released results for later ones. It must outlive them.
class ResultPool {
 public:
  /// At most `idle_limit` bytes wait for reuse, and at most `lent_limit` are out at once.
  ResultPool(Memory memory, size_t idle_limit, size_t lent_limit)
      : memory_(memory), idle_limit_(idle_limit), lent_limit_(lent_limit) {}

  /// Null if the limit has been reached.
  std::shared_ptr<void> take(size_t bytes, Counters& counters);

  /// Frees what waits for reuse.
  void trim();

 private:
  Allocation allocate(size_t size, Counters& counters);
  void give_back(Allocation block);

  Memory memory_;
  size_t idle_limit_;
  size_t lent_limit_;

  std::mutex mutex_;
  std::vector<Allocation> idle_;  ///< The most recently used comes last.
  size_t idle_bytes_ = 0;
  size_t lent_bytes_ = 0;
};

}  // namespace hotloop::cuda
