// NVRTC itself, and copies of it that let many threads compile at once.
#pragma once

#include <nvrtc.h>

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "cuda/driver/shared_library.hpp"

namespace hotloop::cuda {

template <>
[[noreturn]] void throw_status(nvrtcResult status, const char* function);

struct NvrtcJob {
  std::string name;
  std::string text;
  std::vector<std::string> options;
  std::map<std::string, const char*> headers = {};  ///< The texts, by name.
};

/// One loaded copy of the library.
struct Nvrtc {
  explicit Nvrtc(SharedLibrary loaded) : library(std::move(loaded)) {}

  /// Returns a cubin. Safe to call from several threads at once.
  std::string compile(const NvrtcJob& job) const;

  SharedLibrary library;
  HOTLOOP_IMPORT(nvrtcVersion);
  HOTLOOP_IMPORT(nvrtcGetNumSupportedArchs);
  HOTLOOP_IMPORT(nvrtcGetSupportedArchs);
  HOTLOOP_IMPORT(nvrtcGetErrorString);
  HOTLOOP_IMPORT(nvrtcCreateProgram);
  HOTLOOP_IMPORT(nvrtcDestroyProgram);
  HOTLOOP_IMPORT(nvrtcCompileProgram);
  HOTLOOP_IMPORT(nvrtcGetProgramLogSize);
  HOTLOOP_IMPORT(nvrtcGetProgramLog);
  HOTLOOP_IMPORT(nvrtcGetCUBINSize);
  HOTLOOP_IMPORT(nvrtcGetCUBIN);
  mutable std::once_flag started;
};

/// The one that the process keeps. Throws a DeviceError that says how to get it, if there is none.
const Nvrtc& nvrtc();

/// NVRTC parses under one lock, for about a sixth of a kernel's time, so more than a few threads
/// only queue. Further threads get copies of the library, which last while they are in use.
class NvrtcPool {
 public:
  static constexpr size_t kThreadsEach = 4;

  /// For at most this many threads at once.
  explicit NvrtcPool(size_t threads);

  /// Hold the result for one compilation. Safe to call from several threads at once.
  std::shared_ptr<const Nvrtc> take();

 private:
  struct Seat;

  std::mutex mutex_;
  std::vector<std::weak_ptr<Seat>> seats_;  ///< The first is the process's own NVRTC.
};

}  // namespace hotloop::cuda
