#include "runtime/batching/request_queue.hpp"

#include <utility>

namespace hotloop::runtime {

std::future<NamedTensors> RequestQueue::submit(NamedTensors feed) {
  const std::lock_guard lock(mutex_);
  if (!server_.joinable())
    server_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
  feeds_.push_back(std::move(feed));
  arrived_.notify_one();
  return promises_.emplace_back().get_future();
}

void RequestQueue::serve(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (arrived_.wait(lock, stop, [&] { return !feeds_.empty(); })) {
    std::vector<NamedTensors> feeds = std::exchange(feeds_, {});
    std::vector<Promise> promises = std::exchange(promises_, {});
    lock.unlock();
    answer(feeds, promises);
    feeds.clear();
    lock.lock();
  }
}

/// Halves a batch that fails, until each bad request has failed alone.
void RequestQueue::answer(std::span<const NamedTensors> feeds, std::span<Promise> promises) {
  try {
    std::vector<NamedTensors> results = run_many_(feeds);
    for (size_t i = 0; i < results.size(); ++i) promises[i].set_value(std::move(results[i]));
    return;
  } catch (...) {
    if (feeds.size() == 1) return promises[0].set_exception(std::current_exception());
  }
  const size_t middle = feeds.size() / 2;
  answer(feeds.first(middle), promises.first(middle));
  answer(feeds.subspan(middle), promises.subspan(middle));
}

}  // namespace hotloop::runtime
