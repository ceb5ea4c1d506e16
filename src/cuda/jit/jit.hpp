// Gets kernels onto the device: from memory, else from the disk cache, else from the compiler.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "cuda/driver/device.hpp"
#include "cuda/jit/disk_cache.hpp"
#include "cuda/jit/nvrtc.hpp"
#include "cuda/jit/task.hpp"
#include "program/backend.hpp"

namespace hotloop::cuda {

/// Safe to use from several threads at once.
class Jit {
 public:
  Jit(const Device& device, const Capabilities& capabilities, Counters& counters,
      bool stall_patch = true);

  /// Makes the tasks' launches ready to launch, compiling what they need side by side. If one
  /// kernel fails, the others are still kept for a later call.
  void load(std::span<Task> tasks);

  /// Only builds their kernels, so addresses need not be set. It needs the device's context only
  /// once they are all compiled.
  void build(std::span<const Launch> launches);

  const Compiler& compiler() const { return compiler_; }

 private:
  std::string cubin_of(const Source& source) const;
  std::shared_ptr<Function> load_function(const Source& source, const std::string& cubin) const;
  void build_missing(std::vector<const Launch*> launches);
  void attach(Launch& launch, const std::shared_ptr<Function>& function) const;

  const Device& device_;
  Capabilities capabilities_;
  Counters& counters_;
  Compiler compiler_;
  DiskCache cubins_{"kernels-1"};

  std::mutex mutex_;
  std::map<Digest, std::shared_ptr<Function>> functions_;  ///< By the digest of the text.
};

}  // namespace hotloop::cuda
