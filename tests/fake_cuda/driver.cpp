// Devices, contexts, streams and events.
#include "driver.hpp"

#include <chrono>
#include <cstdio>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <utility>

#include "allocations.hpp"

struct CUstream_st {
  CUcontext context;
  std::deque<fake::Work> queue;
  std::optional<std::vector<fake::Work>> capture;
  bool captures_globally = false;
  std::string fault;  ///< Reported by the next wait. Unlike a real one, it then goes away.
};

struct CUevent_st {
  using Time = std::optional<std::chrono::steady_clock::time_point>;
  std::shared_ptr<Time> time;
};

namespace fake {
namespace {

/// Never destroyed, as handles may be released while the process exits.
struct State {
  std::recursive_mutex mutex;
  bool is_initialized = false;
  std::map<CUdevice, CUctx_st> contexts;
  std::set<CUstream> streams;
  Observations observations{};
};

State& state() {
  static State& only = *new State;
  return only;
}

struct ContextStack {
  std::array<CUcontext, 16> contexts;
  size_t depth;

  CUcontext top() const { return depth > 0 ? contexts[depth - 1] : nullptr; }
};
thread_local ContextStack stack;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

const Card& card_at(CUdevice device) {
  expect(state().is_initialized, "cuInit comes first", CUDA_ERROR_NOT_INITIALIZED);
  expect(static_cast<size_t>(device) < settings().cards.size(), "the device exists",
         CUDA_ERROR_INVALID_DEVICE);
  return settings().cards[device];
}

CUstream_st& checked(CUstream stream) {
  if (stream == nullptr || stream == CU_STREAM_LEGACY) stream = stack.top()->default_stream;
  expect(state().streams.contains(stream), "the stream exists", CUDA_ERROR_INVALID_HANDLE);
  expect(stream->context == stack.top(), "the stream's context is current",
         CUDA_ERROR_INVALID_CONTEXT);
  return *stream;
}

thread_local bool is_inside = false;

void finish(CUstream_st& stream) {
  try {
    for (; !stream.queue.empty(); stream.queue.pop_front()) stream.queue.front()();
  } catch (const simulator::Fault& fault) {
    stream.fault = fault.what();
    stream.queue.clear();
  }
}

}  // namespace

void expect(bool holds, const char* rule, CUresult status) {
  if (!holds) throw Refusal{status, std::string("expected that ") + rule};
}

CUresult guarded(Body body) {
  const std::lock_guard lock(state().mutex);
  const bool was_inside = std::exchange(is_inside, true);
  CUresult status = CUDA_SUCCESS;
  try {
    body();
  } catch (const Refusal& refusal) {
    std::fprintf(stderr, "fake CUDA: %s\n", refusal.reason.c_str());
    status = refusal.status;
  }
  is_inside = was_inside;
  return status;
}

CUresult in_context(Body body) {
  return guarded([&] {
    expect(stack.top() != nullptr, "a context is current", CUDA_ERROR_INVALID_CONTEXT);
    body();
  });
}

void expect_no_global_capture() {
  for (CUstream stream : state().streams) {
    expect(!stream->capture || !stream->captures_globally ||
               capture_mode != CU_STREAM_CAPTURE_MODE_GLOBAL,
           "no thread captures in the global mode", CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
}

const Card& current_card() { return stack.top()->card; }

CUdevice current_device() { return stack.top()->device; }

Observations& observed() { return state().observations; }

void enqueue(CUstream stream, Work work) {
  CUstream_st& target = checked(stream);
  if (target.capture) {
    target.capture->push_back(std::move(work));
  } else {
    target.queue.push_back(std::move(work));
  }
}

void finish_all_streams() {
  for (CUstream stream : state().streams) finish(*stream);
}

}  // namespace fake

using fake::expect;
using fake::guarded;
using fake::in_context;
using fake::stack;
using fake::state;

bool fake_cuda_is_inside() { return fake::is_inside; }

fake::Observations fake_cuda_observations() {
  const std::lock_guard lock(state().mutex);
  return state().observations;
}

CUresult cuDriverGetVersion(int* version) {
  *version = fake::settings().driver_version;
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
  if (fake::settings().cards.empty()) return CUDA_ERROR_NO_DEVICE;
  return guarded([&] {
    expect(flags == 0, "cuInit has no flags");
    state().is_initialized = true;
  });
}

CUresult cuGetErrorName(CUresult status, const char** name) {
  *name = status == CUDA_ERROR_LAUNCH_FAILED ? "CUDA_ERROR_LAUNCH_FAILED" : "an error";
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult status, const char** meaning) {
  *meaning = status == CUDA_ERROR_NO_DEVICE ? "no CUDA-capable device is detected"
                                            : "the fake driver says why on the standard error";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  return guarded([&] {
    fake::card_at(0);
    *count = static_cast<int>(fake::settings().cards.size());
  });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return guarded([&] { fake::card_at(*device = ordinal); });
}

CUresult cuDeviceGetName(char* name, int room, CUdevice device) {
  return guarded([&] {
    const fake::Card& card = fake::card_at(device);
    std::snprintf(name, room, "Fake sm_%d:%d", card.architecture, card.multiprocessors);
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  *bytes = fake::kDeviceBytes;
  return guarded([&] { fake::card_at(device); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return guarded([&] {
    const fake::Card& card = fake::card_at(device);
    switch (attribute) {
      case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = card.architecture / 10; break;
      case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = card.architecture % 10; break;
      case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = card.multiprocessors; break;
      case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = card.shared_bytes; break;
      default: expect(false, "the attribute is simulated");
    }
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return guarded([&] {
    const auto [entry, is_new] =
        state().contexts.try_emplace(device, CUctx_st{fake::card_at(device), device});
    *context = &entry->second;
    if (is_new) state().streams.insert((*context)->default_stream = new CUstream_st{*context});
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* is_active) {
  return guarded([&] {
    *flags = 0;
    *is_active = static_cast<int>(state().contexts.contains(device));
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  if (context == nullptr) return CUDA_ERROR_INVALID_VALUE;
  stack.contexts.at(stack.depth++) = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return in_context([&] { *context = stack.contexts[--stack.depth]; });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = stack.top();
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  return in_context([&] {
    for (CUstream stream : state().streams) {
      expect(!stream->capture, "no capture is waited for", CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    ++fake::observed().waits;
    fake::finish_all_streams();
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return in_context([&] {
    expect(flags == CU_STREAM_NON_BLOCKING, "the stream ignores the default one");
    state().streams.insert(*stream = new CUstream_st{stack.top()});
    ++fake::observed().streams;
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return in_context([&] {
    fake::finish(fake::checked(stream));
    state().streams.erase(stream);
    delete stream;
    --fake::observed().streams;
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return in_context([&] {
    CUstream stream = &fake::checked(handle);
    fake::expect_no_global_capture();
    expect(!stream->capture, "no capture is waited for", CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    ++fake::observed().waits;
    fake::finish(*stream);
    if (stream->fault.empty()) return;
    throw fake::Refusal{CUDA_ERROR_LAUNCH_FAILED, std::exchange(stream->fault, {})};
  });
}

CUresult cuStreamQuery(CUstream stream) {
  return in_context([&] { fake::finish(fake::checked(stream)); });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return in_context([&] {
    expect(!fake::checked(stream).capture, "captures do not nest", CUDA_ERROR_ILLEGAL_STATE);
    stream->capture.emplace();
    stream->captures_globally = mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, fake::capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return in_context([&] {
    expect(fake::checked(stream).capture.has_value(), "a capture has begun",
           CUDA_ERROR_ILLEGAL_STATE);
    *graph = fake::graph_of(*std::exchange(stream->capture, {}));
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return in_context([&] {
    expect(flags == CU_EVENT_DEFAULT, "the event keeps time");
    *event = new CUevent_st;
  });
}

CUresult cuEventDestroy(CUevent event) {
  return in_context([&] { delete event; });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return in_context([&] {
    event->time = std::make_shared<CUevent_st::Time>();
    fake::enqueue(stream, [time = event->time] { *time = std::chrono::steady_clock::now(); });
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return in_context([&] {
    expect(start->time && end->time, "both events were recorded", CUDA_ERROR_INVALID_HANDLE);
    expect(*start->time && *end->time, "both events have happened", CUDA_ERROR_NOT_READY);
    *milliseconds = std::chrono::duration<float, std::milli>(**end->time - **start->time).count();
  });
}

// The name that it has before CUDA 12.8.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return cuEventElapsedTime_v2(milliseconds, start, end);
}
