#include "cpu/threads.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <exception>
#include <fstream>
#include <mutex>
#include <sstream>
#include <string>
#include <system_error>
#include <vector>

#include "base/fail.hpp"

// From the OpenMP standard. Each compiler has its own <omp.h>, which tools built on another one
// cannot read.
extern "C" {
int omp_get_max_threads();
int omp_in_parallel();
int omp_get_num_procs();
int omp_get_num_threads();
int omp_get_thread_num();
void omp_set_num_threads(int threads);
int omp_pause_resource_all(int kind);
}

namespace hotloop::cpu {
namespace {

/// The quota of one group, in either version of the interface.
int64_t quota_of(const std::filesystem::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota + period - 1) / period : INT_MAX;
}

std::shared_mutex forking;

/// The largest team that this thread has been found able to start. Each thread has its own team.
thread_local int proven_team = 1;

/// Starts `count` threads that are all alive at once, and ends them. Returns the system's error.
int try_threads(int count) {
  std::mutex gate;
  std::vector<pthread_t> started;
  started.reserve(count);
  const auto pass = [](void* closed) -> void* {
    const std::lock_guard passing(*static_cast<std::mutex*>(closed));
    return nullptr;
  };
  int error = 0;
  gate.lock();
  for (pthread_t thread{}; std::ssize(started) < count; started.push_back(thread)) {
    error = pthread_create(&thread, nullptr, pass, &gate);
    if (error != 0) break;
  }
  gate.unlock();
  for (const pthread_t thread : started) pthread_join(thread, nullptr);
  return error;
}

/// A child of fork would wait for ever on OpenMP threads, and on locks, that only its parent has.
void prepare_for_forks() {
  static constexpr int kSoftPause = 1;
  const auto before = [] {
    forking.lock();
    omp_pause_resource_all(kSoftPause);
    proven_team = 1;
  };
  static std::once_flag once;
  std::call_once(
      once, pthread_atfork, +before, +[] { forking.unlock(); },
      +[] { std::construct_at(&forking); });
}

}  // namespace

int processor_quota(const std::filesystem::path& root) {
  int64_t least = INT_MAX;
  std::ifstream groups(root / "proc/self/cgroup");

  // The lines are "number:controllers:path", and those of version 2 have no controllers.
  for (std::string line; std::getline(groups, line);) {
    std::istringstream fields(line);
    std::string controllers;
    std::string path;
    std::getline(std::getline(fields.ignore(INT_MAX, ':'), controllers, ':'), path);
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos)
      continue;
    std::filesystem::path group = root / "sys/fs/cgroup" / (controllers.empty() ? "" : "cpu");
    least = std::min(least, quota_of(group));
    for (const auto& part : std::filesystem::path(path).relative_path()) {
      least = std::min(least, quota_of(group /= part));
    }
  }
  return static_cast<int>(least);
}

size_t usable_cores() {
  static const int quota = processor_quota("/");
  return std::min({omp_get_max_threads(), omp_get_num_procs(), quota});
}

int thread_count(int requested) {
  prepare_for_forks();
  return requested > 0 ? requested : static_cast<int>(usable_cores());
}

std::shared_lock<std::shared_mutex> hold_off_forks() { return std::shared_lock(forking); }

void start_team() {
  const int threads = omp_get_max_threads();
  if (threads <= proven_team || omp_in_parallel() != 0) return;
  if (const int error = try_threads(threads - proven_team)) {
    fail<DeviceError>(
        "the system refuses to start {} threads ({}); ask for fewer, or raise the process's limits "
        "on threads and memory",
        threads, std::generic_category().message(error));
  }
  proven_team = threads;
  // At once, before anything else takes the room.
  run_on_threads(0, threads, {});
}

void run_on_threads(int64_t count, int threads, const RangeWork& work) {
  start_team();
  // Each thread has a share of its own, which so stays in its cache from step to step. A long share
  // is taken in pieces, so that others can relieve a thread whose core is slow or busy.
  constexpr int64_t kLeastInAPiece = 16;
  constexpr int64_t kMostPieces = 8;
  struct alignas(64) Share {
    std::atomic<int64_t> taken = 0;
  };
  const auto workers = std::min<int64_t>(count, threads);
  const int64_t pieces =
      std::clamp<int64_t>(count / std::max<int64_t>(workers, 1) / kLeastInAPiece, 1, kMostPieces);
  std::vector<Share> shares(workers);
  const auto start_of = [&](int64_t share, int64_t piece) {
    return count * (share * pieces + piece) / (workers * pieces);
  };
  std::exception_ptr failure;
  // The team is always the caller's whole one, since OpenMP ends the threads that a team leaves
  // out.
#pragma omp parallel
  {
    const int thread = omp_get_thread_num();
    const bool relieves = pieces > 1 || omp_get_num_threads() < workers;
    try {
      for (int64_t turn = 0; thread < workers && turn < (relieves ? workers : 1); ++turn) {
        const int64_t share = (thread + turn) % workers;
        for (int64_t piece = 0; (piece = shares[share].taken++) < pieces;) {
          work(thread, start_of(share, piece), start_of(share, piece + 1));
        }
      }
    } catch (...) {
      for (Share& share : shares) share.taken = pieces;
#pragma omp critical(hotloop_failure)
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

ThreadLimit::ThreadLimit(int threads) : outer_(omp_get_max_threads()) {
  omp_set_num_threads(threads);
}

ThreadLimit::~ThreadLimit() { omp_set_num_threads(outer_); }

}  // namespace hotloop::cpu
