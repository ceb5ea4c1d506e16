// A session, the requests that wait for it, and the thread that runs them in batches.
#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <span>
#include <thread>

#include "base/stopwatch.hpp"
#include "cli/serve/metrics.hpp"
#include "hotloop/session.hpp"
#include "runtime/batching/request_queue.hpp"

namespace hotloop::cli::serving {

class ServedModel {
 public:
  struct Job {
    NamedTensors feed;
    std::function<void(NamedTensors)> succeed;
    std::function<void()> fail;  ///< Called while the error is being handled.
    Stopwatch since_arrival = {};
    static bool start() { return true; }
  };

  ServedModel(Session loaded, int64_t longest_queue);

  /// False if the queue is full. The job ends on the model's thread.
  bool submit(Job job);

  void count_request();
  void count_error();
  ModelMetrics metrics() const;

  Session session;
  std::atomic<bool> is_ready = false;

 private:
  void work(const std::stop_token& stop);
  size_t next_batch(std::span<Job> jobs);
  void run(std::span<Job> batch);

  const int64_t longest_queue_;
  runtime::RequestQueue<Job> queue_;
  mutable std::mutex mutex_;
  std::condition_variable_any wake_;
  std::atomic<bool> has_work_ = false;
  ModelMetrics metrics_;
  std::jthread worker_;
};

}  // namespace hotloop::cli::serving
