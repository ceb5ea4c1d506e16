// A GPU, as all the sessions of a process share it.
#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>
#include <optional>
#include <vector>

#include "cuda/driver/capabilities.hpp"
#include "cuda/driver/driver.hpp"
#include "cuda/driver/info.hpp"
#include "cuda/driver/memory.hpp"

namespace hotloop::cuda {

/// Throws a DeviceError if there is no such GPU. Creates no context.
GpuInfo describe_gpu(int ordinal);

/// Never destroyed, since results may outlive every session.
class Device {
 public:
  static Device& get(int ordinal);

  int ordinal() const { return ordinal_; }
  const GpuInfo& info() const { return info_; }

  /// The primary context. The first call takes a share in it, which is slow if it must be made.
  CUcontext context() const;
  bool has_context() const { return context_ != nullptr; }

  /// With `acts_as`, only what a card of that architecture has too.
  Capabilities capabilities(std::optional<int> acts_as = {}) const;

  /// Uninitialised. Large host tensors are pinned, as long as the caller does not hoard them.
  Tensor new_result(DType dtype, std::vector<int64_t> shape, Memory memory, Counters& counters);

  /// Uninitialised, and pinned whatever its size.
  Tensor new_pinned(DType dtype, std::vector<int64_t> shape, Counters& counters);

  /// For a device tensor that another library's streams may still be reading. Which streams those
  /// are is unknown, so such tensors gather until one wait for the whole context frees them all.
  void release_when_idle(Tensor tensor);

  /// Frees the memory that waits in the pools. The context must be current.
  void trim();

  /// Host results up to this size are in ordinary memory.
  static constexpr size_t kSmallResult = 64 << 10;

 private:
  explicit Device(int ordinal);

  /// Does nothing while there are few of them, unless `at_once`.
  void reclaim_retired(bool at_once);

  GpuInfo info_;
  int ordinal_;
  mutable std::mutex context_mutex_;
  mutable std::atomic<CUcontext> context_ = nullptr;
  ResultPool pinned_results_{Memory::Host, size_t{1} << 29, size_t{1} << 30};
  ResultPool device_results_{Memory::Device, size_t{1} << 30, SIZE_MAX};

  std::mutex retired_mutex_;
  std::vector<Tensor> retired_;
  size_t retired_bytes_ = 0;
};

}  // namespace hotloop::cuda
