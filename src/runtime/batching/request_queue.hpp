// Requests that wait for a session, and the thread that serves them in batches.
#pragma once

#include <condition_variable>
#include <functional>
#include <future>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "hotloop/session.hpp"

namespace hotloop::runtime {

/// Serves whatever has arrived, at once: company is never waited for. Its thread starts with the
/// first request, and answers all of them before the queue is destroyed.
class RequestQueue {
 public:
  using RunMany = std::function<std::vector<NamedTensors>(std::span<const NamedTensors>)>;

  explicit RequestQueue(RunMany run_many) : run_many_(std::move(run_many)) {}

  std::future<NamedTensors> submit(NamedTensors feed);

 private:
  using Promise = std::promise<NamedTensors>;

  void serve(const std::stop_token& stop);
  void answer(std::span<const NamedTensors> feeds, std::span<Promise> promises);

  RunMany run_many_;
  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::vector<NamedTensors> feeds_;
  std::vector<Promise> promises_;
  std::jthread server_;
};

}  // namespace hotloop::runtime
