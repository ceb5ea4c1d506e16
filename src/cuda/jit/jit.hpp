// Gets kernels onto the device: from memory, else from the disk cache, else from the compiler.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "cuda/jit/disk_cache.hpp"
#include "cuda/jit/nvrtc.hpp"
#include "cuda/jit/task.hpp"
#include "program/backend.hpp"

namespace hotloop::cuda {

/// Safe to use from several threads at once.
class Jit {
 public:
  Jit(CUcontext context, const Capabilities& device, Counters& counters, bool stall_patch = true);

  /// Makes the tasks' launches ready to launch, compiling what they need side by side. If one
  /// kernel fails, the others are still kept for a later call.
  void load(std::span<Task> tasks);

  const Compiler& compiler() const { return compiler_; }

 private:
  std::shared_ptr<Function> build(const Source& source) const;
  void build_all(const std::map<Digest, const Source*>& sources);
  void attach(Launch& launch, const std::shared_ptr<Function>& function) const;

  CUcontext context_;
  Capabilities device_;
  Counters& counters_;
  Compiler compiler_;
  DiskCache cubins_{"kernels-1"};

  std::mutex mutex_;
  std::map<Digest, std::shared_ptr<Function>> functions_;  ///< By the digest of the text.
};

}  // namespace hotloop::cuda
