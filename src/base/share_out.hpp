// Independent pieces of work, on threads that last no longer than the work.
#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <vector>

namespace hotloop {

/// Calls `work` with each number below `count`, on `threads` threads of which this is one. After an
/// exception no more is started, and it is passed on.
inline void share_out(size_t count, size_t threads, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  const auto serve = [&] {
    try {
      for (size_t taken = next++; taken < count; taken = next++) work(taken);
    } catch (...) {
      next = count;
      throw;
    }
  };
  // With both policies each is a new thread, or if the system refuses one, part of the wait below.
  std::vector<std::future<void>> others;
  while (others.size() + 1 < std::min(threads, count)) others.push_back(std::async(serve));
  serve();
  for (std::future<void>& other : others) other.get();
}

}  // namespace hotloop
