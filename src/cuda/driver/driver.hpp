// The CUDA driver's functions, and an owner type for each of its handles.
#pragma once

#include <cuda.h>

#include <functional>
#include <utility>

#include "cuda/driver/shared_library.hpp"

namespace hotloop::cuda {

template <>
[[noreturn]] void throw_status(CUresult status, const char* function);

/// Each of these must exist in CUDA 12.4, under the name that the build's header gives it.
struct Driver {
  SharedLibrary library;
  int version = 0;  ///< The newest CUDA that it supports: 13000 for 13.0.

  HOTLOOP_IMPORT(cuDeviceGetCount);
  HOTLOOP_IMPORT(cuDeviceGet);
  HOTLOOP_IMPORT(cuDeviceGetName);
  HOTLOOP_IMPORT(cuDeviceGetAttribute);
  HOTLOOP_IMPORT(cuDeviceTotalMem);
  HOTLOOP_IMPORT(cuDevicePrimaryCtxRetain);
  HOTLOOP_IMPORT(cuDevicePrimaryCtxGetState);
  HOTLOOP_IMPORT(cuCtxPushCurrent);
  HOTLOOP_IMPORT(cuCtxPopCurrent);
  HOTLOOP_IMPORT(cuCtxGetCurrent);
  HOTLOOP_IMPORT(cuCtxSynchronize);

  HOTLOOP_IMPORT(cuMemAlloc);
  HOTLOOP_IMPORT(cuMemFree);
  HOTLOOP_IMPORT(cuMemHostAlloc);
  HOTLOOP_IMPORT(cuMemFreeHost);
  HOTLOOP_IMPORT(cuPointerGetAttributes);
  HOTLOOP_IMPORT(cuMemcpyHtoDAsync);
  HOTLOOP_IMPORT(cuMemcpyDtoHAsync);
  HOTLOOP_IMPORT(cuMemcpyDtoDAsync);
  HOTLOOP_IMPORT(cuMemcpy2DAsync);
  HOTLOOP_IMPORT(cuMemsetD8Async);

  HOTLOOP_IMPORT(cuStreamCreate);
  HOTLOOP_IMPORT(cuStreamDestroy);
  HOTLOOP_IMPORT(cuStreamSynchronize);
  HOTLOOP_IMPORT(cuStreamQuery);
  HOTLOOP_IMPORT(cuStreamBeginCapture);
  HOTLOOP_IMPORT(cuStreamEndCapture);
  HOTLOOP_IMPORT(cuThreadExchangeStreamCaptureMode);
  HOTLOOP_IMPORT(cuEventCreate);
  HOTLOOP_IMPORT(cuEventDestroy);
  HOTLOOP_IMPORT(cuEventRecord);
  Import<decltype(::cuEventElapsedTime)> cuEventElapsedTime{
      library, version >= 12080 ? "cuEventElapsedTime_v2" : "cuEventElapsedTime"};

  HOTLOOP_IMPORT(cuModuleLoadData);
  HOTLOOP_IMPORT(cuModuleUnload);
  HOTLOOP_IMPORT(cuModuleGetFunction);
  HOTLOOP_IMPORT(cuFuncGetAttribute);
  HOTLOOP_IMPORT(cuFuncSetAttribute);
  HOTLOOP_IMPORT(cuFuncGetParamInfo);
  HOTLOOP_IMPORT(cuTensorMapEncodeTiled);
  HOTLOOP_IMPORT(cuTensorMapEncodeIm2col);
  HOTLOOP_IMPORT(cuLaunchKernelEx);

  HOTLOOP_IMPORT(cuGraphCreate);
  HOTLOOP_IMPORT(cuGraphDestroy);
  HOTLOOP_IMPORT(cuGraphAddKernelNode);
  HOTLOOP_IMPORT(cuGraphKernelNodeSetAttribute);
  HOTLOOP_IMPORT(cuGraphAddChildGraphNode);
  HOTLOOP_IMPORT(cuGraphConditionalHandleCreate);
  HOTLOOP_IMPORT(cuGraphAddNode);
  HOTLOOP_IMPORT(cuGraphAddDependencies);
  HOTLOOP_IMPORT(cuGraphInstantiate);
  HOTLOOP_IMPORT(cuGraphExecKernelNodeSetParams);
  HOTLOOP_IMPORT(cuGraphExecDestroy);
  HOTLOOP_IMPORT(cuGraphLaunch);

  HOTLOOP_IMPORT(cuGetErrorName);
  HOTLOOP_IMPORT(cuGetErrorString);
  HOTLOOP_IMPORT(cuInit);
};

/// Loads the driver on the first call, or throws a DeviceError that says why it cannot.
const Driver& driver();

/// Opens a library such as "libnvrtc" as built for CUDA 13 if the driver allows and it is
/// installed, and otherwise for CUDA 12. `package` is its name on PyPI, for the DeviceError if
/// neither is.
SharedLibrary open_toolkit_library(const std::string& stem, const char* package);

/// Waits for the work on all streams of the current context, those of other libraries too.
void wait_for_context();

/// Makes a context current on this thread, and restores the caller's afterwards. It never throws:
/// if the context is unusable, the next call of the driver says so.
///
/// It also relaxes the thread's capture mode. By default, while any other thread captures a graph,
/// allocating or waiting would fail and spoil that capture, though it has no part in it.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context)
      : pushed_(driver().cuCtxPushCurrent.attempt(context) == CUDA_SUCCESS) {
    driver().cuThreadExchangeStreamCaptureMode.attempt(&other_mode_);
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() {
    driver().cuThreadExchangeStreamCaptureMode.attempt(&other_mode_);
    CUcontext popped = nullptr;
    if (pushed_) driver().cuCtxPopCurrent.attempt(&popped);
  }

 private:
  bool pushed_;
  CUstreamCaptureMode other_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Owns a handle, and may be destroyed on any thread. A failure to destroy it is ignored: that
/// happens only after a fault that was reported, or once the driver has shut down at exit.
template <class Handle, auto kDestroy>
class Owned {
 public:
  Owned() = default;
  Owned(Owned&& other) noexcept
      : handle_(std::exchange(other.handle_, {})), context_(other.context_) {}
  Owned& operator=(Owned other) noexcept {
    std::swap(handle_, other.handle_);
    std::swap(context_, other.context_);
    return *this;
  }
  ~Owned() {
    if (!handle_) return;
    const ContextScope scope(context_);
    (driver().*kDestroy).attempt(handle_);
  }

  Handle get() const { return handle_; }

  /// Where the driver should put a handle that it makes in the current context.
  Handle* receive() {
    *this = Owned();
    driver().cuCtxGetCurrent(&context_);
    return &handle_;
  }

 private:
  Handle handle_{};
  CUcontext context_ = nullptr;
};

using OwnedDeviceMemory = Owned<CUdeviceptr, &Driver::cuMemFree>;
using OwnedPinnedMemory = Owned<void*, &Driver::cuMemFreeHost>;
using OwnedStream = Owned<CUstream, &Driver::cuStreamDestroy>;
using OwnedEvent = Owned<CUevent, &Driver::cuEventDestroy>;
using OwnedModule = Owned<CUmodule, &Driver::cuModuleUnload>;
using OwnedGraph = Owned<CUgraph, &Driver::cuGraphDestroy>;
using OwnedGraphExec = Owned<CUgraphExec, &Driver::cuGraphExecDestroy>;

/// What `call` puts on the stream, as a graph. None of it runs.
OwnedGraph record(const std::function<void(CUstream)>& call, CUstream stream);

/// Addresses are unified: pinned memory has the same one on the host and on the device.
inline uint64_t address_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }
inline void* pointer_to(uint64_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace hotloop::cuda
