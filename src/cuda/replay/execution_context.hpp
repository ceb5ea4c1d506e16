// What one call at a time needs to itself: a stream, an arena and staging memory. A session keeps a
// pool of execution contexts, which all of its programs share.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "cuda/driver/driver.hpp"
#include "cuda/driver/memory.hpp"
#include "cuda/replay/binding_cache.hpp"

namespace hotloop::cuda {

class ExecutionContext {
 public:
  /// The size of the mailbox: mapped host memory that kernels read and write themselves.
  static constexpr size_t kMailboxBytes = 5 << 18;

  ExecutionContext(Counters& counters, MemoryBudget& budget);

  CUstream stream() const { return stream_.get(); }
  void wait();

  /// As `wait`, for work with no known end. If it is interrupted, `drain` must follow.
  void wait_interruptibly();

  /// Ends any open loop, waits, and forgets any error or bad index. For cleaning up.
  void drain() noexcept;

  /// Starts copying a tensor to the device by the driver's own means.
  void send(uint64_t address, const Tensor& tensor);
  void send(const StridedCopy& copy);

  /// The address of at least this much device memory. Growing it drops all bindings.
  uint64_t arena(size_t bytes);

  /// Where the LiveSizes of the program that is running lie.
  uint64_t live_table();

  /// At least this much pinned memory, which no graph may name.
  std::byte* staging(size_t bytes);

  std::byte* mailbox() const { return mapped_.data() + kBufferAlignment; }

  /// The word that a kernel sets when it meets a bad index. Open loops end once it is set.
  uint64_t fault_address() const { return mapped_.address(); }

  /// Reads and clears that word.
  bool take_fault();

  /// Clears it too, and raises an InputError if it was set.
  void raise_fault();

  BindingCache& bindings() { return bindings_; }

 private:
  volatile int& fault() const { return *reinterpret_cast<volatile int*>(mapped_.data()); }

  Counters& counters_;
  MemoryBudget& budget_;
  OwnedStream stream_;
  Allocation mapped_;
  Allocation arena_;
  Allocation staging_;
  Allocation live_table_;
  BindingCache bindings_;
};

/// Safe to use from several threads at once.
class ContextPool {
 public:
  ContextPool(Counters& counters, MemoryBudget& budget) : counters_(counters), budget_(budget) {
    idle_.reserve(kMostContexts);
  }

  struct Return {
    ContextPool* pool;
    void operator()(ExecutionContext* context) const noexcept;
  };
  using Lease = std::unique_ptr<ExecutionContext, Return>;

  /// The idle execution context that was used last, or a new one. Waits if too many are in use.
  Lease take();

  /// Destroys the execution contexts that no call is using.
  void trim();

 private:
  static constexpr size_t kMostContexts = 8;

  Counters& counters_;
  MemoryBudget& budget_;
  std::mutex mutex_;
  std::condition_variable returned_;
  std::list<ExecutionContext> contexts_;
  std::vector<ExecutionContext*> idle_;
};

}  // namespace hotloop::cuda
