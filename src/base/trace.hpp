// The phases of a call, as they happen. They go to the thread's listener, which is a profiler or
// `explain`, and to Nsight as NVTX ranges. With neither, no clock is read.
#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

#include "base/scoped_value.hpp"
#include "hotloop/options.hpp"

namespace hotloop::trace {

using Clock = std::chrono::steady_clock;

enum class Phase : uint8_t {
  Call,
  Compile,
  Bind,
  CopyIn,
  Launch,  ///< With Wait, it takes the place of Compute when a GPU is waited for only once.
  Wait,
  Compute,
  CopyOut,
  Kernel,
};

const char* name_of(Phase phase);

struct Event {
  Phase phase = Phase::Call;
  Clock::time_point start;
  Clock::time_point end;

  // Of a kernel, and valid only while the event is being recorded.
  std::string_view kernel;
  std::string_view nodes;
};

inline double seconds_between(Clock::time_point start, Clock::time_point end) {
  return std::chrono::duration<double>(end - start).count();
}

class Listener {
 public:
  virtual ~Listener() = default;

  /// It may throw only for a kernel.
  virtual void record(const Event& event) = 0;

  virtual bool wants_kernels() const { return false; }
};

/// Sends this thread's events to `listener` while it lives, unless another already has them.
struct Listening : ScopedValue<Listener*> {
  explicit Listening(Listener* listener);
};

/// Whether a back end should time each kernel of this call, and pass it to `record_kernel`.
bool wants_kernels();
void record_kernel(std::string_view kernel, std::string_view nodes, Clock::time_point start,
                   Clock::time_point end);

/// One phase, or several in a row. The last ends with the span.
class Span {
 public:
  /// The phases that a Timing has are also added to `timing`, if it is set.
  explicit Span(Phase phase, Timing* timing = nullptr);
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;
  ~Span() { end(); }

  void next(Phase phase);

 private:
  void end();

  Listener* listener_;
  Timing* timing_;
  Phase phase_;
  Clock::time_point start_;
};

}  // namespace hotloop::trace
