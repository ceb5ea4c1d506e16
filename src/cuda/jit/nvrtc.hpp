// Compiles CUDA source to machine code with NVRTC.
#pragma once

#include <string>
#include <vector>

#include "base/hash.hpp"
#include "cuda/driver/info.hpp"
#include "cuda/emit/launch.hpp"

namespace hotloop::cuda {

/// Loads NVRTC, or throws a DeviceError that says how to get it.
LibraryInfo nvrtc_info();

/// The same, and also throws if that NVRTC is older than the architecture.
void require_nvrtc_for(int architecture);

/// Safe to use from several threads at once.
class Compiler {
 public:
  /// `stall_patch` allows `lengthen_stalls`, where the compiler needs it.
  Compiler(const Capabilities& device, bool stall_patch);

  /// Covers all that the machine code depends on: the text, the embedded headers that it includes,
  /// the architecture, the options and the compiler.
  Digest key_of(const Source& source) const;

  /// Returns a cubin.
  std::string compile(const Source& source) const;

 private:
  std::vector<std::string> options_;
  bool mends_stalls_;
  Digest identity_;
};

}  // namespace hotloop::cuda
