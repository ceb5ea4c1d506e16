// A call on a GPU can take less time than waking a sleeping thread. So a thread that has just had
// work keeps looking for more, for a moment, before it sleeps.
#pragma once

#include <chrono>
#include <thread>

namespace hotloop::cli::serving {

/// Whether `has_work` came true within that moment.
bool linger(const auto& has_work) {
  using Clock = std::chrono::steady_clock;
  const auto bedtime = Clock::now() + std::chrono::milliseconds(2);
  while (!has_work()) {
    if (Clock::now() > bedtime) return false;
    std::this_thread::yield();
  }
  return true;
}

}  // namespace hotloop::cli::serving
