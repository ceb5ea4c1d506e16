#include "python/gil.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <optional>
#include <stdexcept>
#include <thread>

namespace hotloop::python {
namespace {

std::atomic<int> threads_inside = 0;
std::atomic<bool> is_exiting = false;

/// Runs after the interpreter has ended, and before the libraries' statics do.
void wait_for_threads() {
  using namespace std::chrono_literals;
  is_exiting = true;
  const auto deadline = std::chrono::steady_clock::now() + 10s;
  while (threads_inside > 0 && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(5ms);
  }
}

}  // namespace

void guard_exit() {
  Py_AtExit(wait_for_threads);
  pthread_atfork(nullptr, nullptr, [] { threads_inside = 0; });
}

Unlocked::Unlocked() : interruptible_([this] { poll(); }) { release(); }

Unlocked::~Unlocked() { acquire(); }

void Unlocked::release() {
  ++threads_inside;
  thread_ = PyEval_SaveThread();
}

void Unlocked::acquire() {
  --threads_inside;
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    // Python ends a daemon thread that wants the GIL too late by unwinding its stack, which would
    // abort the process at the first destructor.
    while (true) pause();
  }
}

void Unlocked::poll() {
  if (is_exiting) throw std::runtime_error("the interpreter is exiting");
  if (gettid() != getpid()) return;  // Only the main thread handles signals.
  display_.update();
  acquire();
  std::optional<nanobind::python_error> raised;
  if (PyErr_CheckSignals() != 0) raised.emplace();
  release();
  if (raised) throw std::move(*raised);
}

}  // namespace hotloop::python
