#include "base/trace.hpp"

#include <array>
#include <cstdlib>
#include <utility>

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#define HOTLOOP_NVTX(call) call
#else
#define HOTLOOP_NVTX(call) static_cast<void>(0)
#endif

namespace hotloop::trace {
namespace {

thread_local Listener* current_listener = nullptr;

/// NVIDIA's tools set this variable for the programs that they start.
bool is_under_nsight() {
  static const bool is_set = std::getenv("NVTX_INJECTION64_PATH") != nullptr;
  return is_set;
}

void open_range([[maybe_unused]] Phase phase) {
  if (is_under_nsight()) HOTLOOP_NVTX(nvtxRangePushA(name_of(phase)));
}

void close_range() {
  if (is_under_nsight()) HOTLOOP_NVTX(nvtxRangePop());
}

}  // namespace

// A call has the name that ONNX Runtime gives it, which scripts that read its traces look for.
const char* name_of(Phase phase) {
  constexpr std::array kNames = {"model_run", "compile", "bind",     "copy_in", "launch",
                                 "wait",      "compute", "copy_out", "kernel"};
  return kNames[static_cast<size_t>(phase)];
}

Listening::Listening(Listener* listener)
    : ScopedValue(current_listener, current_listener != nullptr ? current_listener : listener) {}

bool wants_kernels() { return current_listener != nullptr && current_listener->wants_kernels(); }

void record_kernel(std::string_view kernel, std::string_view nodes, Clock::time_point start,
                   Clock::time_point end) {
  if (current_listener != nullptr)
    current_listener->record({Phase::Kernel, start, end, kernel, nodes});
}

Span::Span(Phase phase, Timing* timing)
    : listener_(current_listener), timing_(timing), phase_(phase) {
  open_range(phase);
  if (listener_ != nullptr || timing_ != nullptr) start_ = Clock::now();
}

void Span::next(Phase phase) {
  end();
  phase_ = phase;
  open_range(phase);
}

void Span::end() {
  close_range();
  if (listener_ == nullptr && timing_ == nullptr) return;
  const Clock::time_point now = Clock::now();
  const Clock::time_point start = std::exchange(start_, now);
  if (listener_ != nullptr) listener_->record({phase_, start, now});
  if (timing_ == nullptr) return;
  if (phase_ == Phase::CopyIn) timing_->copy_in += seconds_between(start, now);
  if (phase_ == Phase::Compute) timing_->compute += seconds_between(start, now);
  if (phase_ == Phase::CopyOut) timing_->copy_out += seconds_between(start, now);
}

}  // namespace hotloop::trace
