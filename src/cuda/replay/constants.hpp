// The weights on the device, each stored once however many of a session's programs use it.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "base/hash.hpp"
#include "cuda/driver/memory.hpp"
#include "cuda/replay/execution_context.hpp"

namespace hotloop::cuda {

/// A constant stays on the device while a copy of this exists.
struct DeviceConstant {
  std::shared_ptr<const Allocation> block;
  size_t offset = 0;

  uint64_t address() const { return block ? block->address() + offset : 0; }
};

/// Safe to use from several threads at once.
class ConstantStore {
 public:
  explicit ConstantStore(MemoryBudget& budget) : budget_(budget) {}

  /// Returns an entry for each buffer, empty unless it is a constant. Those that are not on the
  /// device yet go there in one allocation.
  std::vector<DeviceConstant> upload(const Program& program, ExecutionContext& context,
                                     Counters& counters);

 private:
  struct Place {
    std::weak_ptr<const Allocation> block;
    size_t offset = 0;
  };

  MemoryBudget& budget_;
  std::mutex mutex_;
  std::map<Digest, Place> places_;
};

}  // namespace hotloop::cuda
