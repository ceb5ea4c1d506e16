#include "cli/serve/served_model.hpp"

#include <algorithm>
#include <utility>

#include "cli/serve/lingering.hpp"
#include "runtime/batching/batcher.hpp"

namespace hotloop::cli::serving {

ServedModel::ServedModel(Session loaded, int64_t longest_queue)
    : session(std::move(loaded)),
      longest_queue_(longest_queue),
      worker_([this](const std::stop_token& stop) { work(stop); }) {}

bool ServedModel::submit(Job job) {
  const std::lock_guard lock(mutex_);
  if (metrics_.waiting >= longest_queue_) return false;
  ++metrics_.waiting;
  if (queue_.push(std::move(job))) {
    has_work_ = true;
    wake_.notify_one();
  }
  return true;
}

void ServedModel::count_request() {
  const std::lock_guard lock(mutex_);
  ++metrics_.requests;
}

void ServedModel::count_error() {
  const std::lock_guard lock(mutex_);
  ++metrics_.errors;
}

ModelMetrics ServedModel::metrics() const {
  const std::lock_guard lock(mutex_);
  return metrics_;
}

void ServedModel::work(const std::stop_token& stop) {
  const bool lingers = session.device() != "cpu";
  const auto takes_work = [this] { return has_work_ && has_work_.exchange(false); };
  const auto sleep = [&] {
    std::unique_lock lock(mutex_);
    return wake_.wait(lock, stop, takes_work);
  };
  while ((lingers && linger(takes_work)) || sleep()) {
    queue_.serve([this](std::span<Job> batch) { run(batch); },
                 [this](std::span<Job> jobs) { return next_batch(jobs); });
  }
}

/// Only requests that share one call wait for each other's results.
size_t ServedModel::next_batch(std::span<Job> jobs) {
  const NamedTensors& first = jobs[0].feed;
  const auto is_alike = [&](const Job& job) { return runtime::have_one_form(job.feed, first); };
  size_t count = std::stable_partition(jobs.begin() + 1, jobs.end(), is_alike) - jobs.begin();
  while (count > 1 && !session.can_batch(first, count)) count /= 2;
  const std::lock_guard lock(mutex_);
  metrics_.waiting -= static_cast<int64_t>(count);
  return count;
}

void ServedModel::run(std::span<Job> batch) {
  std::vector<NamedTensors> feeds;
  for (const Job& job : batch) feeds.push_back(job.feed);
  const Stopwatch watch;
  std::vector<NamedTensors> results = session.run_many(feeds);
  const double seconds = watch.seconds();
  {
    const std::lock_guard lock(mutex_);
    metrics_.batch_size.add(static_cast<double>(batch.size()));
    for (const Job& job : batch) {
      metrics_.queue_seconds.add(job.since_arrival.seconds() - seconds);
      metrics_.model_seconds.add(seconds);
    }
  }
  for (size_t i = 0; i < batch.size(); ++i) batch[i].succeed(std::move(results[i]));
}

}  // namespace hotloop::cli::serving
