// Running the engine while other Python threads go on.
#pragma once

#include <nanobind/nanobind.h>

#include "base/status_line.hpp"
#include "hotloop/interrupt.hpp"

namespace hotloop::python {

/// Makes the process wait, as it exits, until no daemon thread is inside the engine.
void guard_exit();

/// The GIL is released while it lives, and Ctrl-C raises KeyboardInterrupt. On the main thread, a
/// long compilation shows its progress.
class Unlocked {
 public:
  Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked();

 private:
  void release();
  void acquire();
  void poll();

  PyThreadState* thread_ = nullptr;
  ActivityDisplay display_;
  Interruptible interruptible_;
};

template <class Function>
auto without_gil(Function function) {
  Unlocked unlocked;  // NOLINT(misc-const-correctness): its poll changes it.
  return function();
}

}  // namespace hotloop::python
