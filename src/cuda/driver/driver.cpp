#include "cuda/driver/driver.hpp"

#include <mutex>
#include <shared_mutex>

#include "base/environment.hpp"
#include "base/fail.hpp"

namespace hotloop::cuda {
namespace {

/// The first with cuFuncGetParamInfo. It also has conditional nodes and edges that carry data.
constexpr int kOldestDriver = 12040;

std::shared_mutex captures;

Driver load_driver() {
  const SharedLibrary library(
      "libcuda.so.1", "install NVIDIA's driver, version 550 or later, or use device=\"cpu\"");
  int version = 0;
  Import<decltype(cuDriverGetVersion)>(library, "cuDriverGetVersion").attempt(&version);
  if (version < kOldestDriver) {
    fail<DeviceError>(
        "the driver {} supports CUDA {}.{}, and hotloop needs CUDA 12.4; install version 550 or "
        "later, or use device=\"cpu\"",
        library.path(), version / 1000, version % 1000 / 10);
  }
  Driver loaded{library, version};
  if (const CUresult status = loaded.cuInit.attempt(0)) {
    const char* meaning = "unknown error";
    loaded.cuGetErrorString.attempt(status, &meaning);
    fail<DeviceError>(
        "NVIDIA's driver did not start ({}); check nvidia-smi and CUDA_VISIBLE_DEVICES, or use "
        "device=\"cpu\"",
        meaning != nullptr ? meaning : "unknown error");
  }
  return loaded;
}

/// With no driver either will do, so that `hotloop info` still finds the libraries.
bool may_use_cuda_13() try {
  return environment("HOTLOOP_CUDA_MAJOR") != "12" && driver().version >= 13000;
} catch (const DeviceError&) {
  return true;
}

}  // namespace

SharedLibrary open_toolkit_library(const std::string& stem, const char* package) {
  const auto open = [&](int major, const char* suffix) {
    const std::string remedy =
        fmt::format("install it with `pip install {}{}`, or set CUDA_HOME to a CUDA {} toolkit",
                    package, suffix, major);
    return SharedLibrary(fmt::format("{}.so.{}", stem, major), remedy.c_str());
  };
  if (!may_use_cuda_13()) return open(12, "-cu12");
  try {
    return open(13, "");
  } catch (const DeviceError& newest) {
    try {
      return open(12, "-cu12");
    } catch (const DeviceError&) {
      throw newest;
    }
  }
}

const Driver& driver() {
  // Never destroyed, since results and sessions may be released while the process exits.
  static const Driver* const loaded = new Driver(load_driver());
  return *loaded;
}

OwnedGraph record(const std::function<void(CUstream)>& call, CUstream stream) {
  const std::shared_lock lock(captures);  // `wait_for_context` would spoil the capture.
  OwnedGraph recording;
  CUgraph* result = recording.receive();
  driver().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  try {
    call(stream);
  } catch (...) {
    driver().cuStreamEndCapture.attempt(stream, result);
    throw;
  }
  driver().cuStreamEndCapture(stream, result);
  return recording;
}

void wait_for_context() {
  const std::lock_guard lock(captures);
  driver().cuCtxSynchronize();
}

template <>
void throw_status(CUresult status, const char* function) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (driver().cuGetErrorName.attempt(status, &name) != CUDA_SUCCESS ||
      driver().cuGetErrorString.attempt(status, &meaning) != CUDA_SUCCESS) {
    fail<DeviceError>("{} failed with error {}", function, static_cast<int>(status));
  }
  const bool in_kernel = status >= CUDA_ERROR_ILLEGAL_ADDRESS && status <= CUDA_ERROR_LAUNCH_FAILED;
  fail<DeviceError>("{} failed with {} ({}){}", function, name, meaning,
                    in_kernel ? "; run with HOTLOOP_CUDA=sync to find the kernel" : "");
}

}  // namespace hotloop::cuda
