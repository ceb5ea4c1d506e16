// The back end's use of OpenMP, whose threads it shares with oneDNN.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <shared_mutex>

namespace hotloop::cpu {

/// The processors' worth of time, rounded up, that the process's control group and those above it
/// allow, as the file system at `root` tells it.
int processor_quota(const std::filesystem::path& root);

/// What the process's affinity, its CPU quota and OMP_NUM_THREADS allow.
size_t usable_cores();

/// `requested`, or for 0 the usable cores.
int thread_count(int requested);

/// Held while oneDNN makes a kernel, which it does under locks that the whole process shares.
std::shared_lock<std::shared_mutex> hold_off_forks();

/// Starts the threads that the present ThreadLimit allows, or raises a DeviceError. OpenMP ends the
/// process if the system refuses it a thread, so this comes before oneDNN runs anything.
void start_team();

using RangeWork = std::function<void(int thread, int64_t first, int64_t end)>;
void run_on_threads(int64_t count, int threads, const RangeWork& work);

/// Shares ranges of [0, count) out among at most `threads` threads. The ranges depend on those two
/// numbers alone. Passes an exception on.
template <class Work>
void in_parallel(int64_t count, int threads, const Work& work) {
  if (threads <= 1 || count <= 1) return work(0, 0, count);
  run_on_threads(count, threads, std::cref(work));
}

/// Sets how many threads oneDNN takes when this thread calls it.
class ThreadLimit {
 public:
  explicit ThreadLimit(int threads);
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;
  ~ThreadLimit();

 private:
  int outer_;
};

}  // namespace hotloop::cpu
