// Requests that wait for a session, and are served in batches. C++ and Python share this, and each
// brings its own kind of request and of thread.
#pragma once

#include <unistd.h>

#include <mutex>
#include <span>
#include <utility>
#include <vector>

namespace hotloop::runtime {

/// Serves whatever has arrived, at once: company is never waited for. A `Request` has `start()`,
/// which is false if it was cancelled, and `fail()`, which hands it the exception being handled.
template <class Request>
class RequestQueue {
 public:
  /// True if no thread is serving, and then the caller must have one call `serve`.
  bool push(Request request) {
    if (process_ != getpid()) std::construct_at(this);  // A child of fork has no server.
    const std::lock_guard lock(mutex_);
    waiting_.push_back(std::move(request));
    return !std::exchange(is_served_, true);
  }

  /// Returns once no request is left. `answer` gives each of a span its result, or none and throws.
  void serve(const auto& answer) {
    serve(answer, [](std::span<Request> requests) { return requests.size(); });
  }

  /// The same, where `next_batch` moves the requests to answer first to the front of a span, and
  /// returns their count.
  void serve(const auto& answer, const auto& next_batch) {
    for (std::vector<Request> taken; !(taken = take()).empty();) {
      std::erase_if(taken, [](Request& request) { return !request.start(); });
      for (std::span<Request> left = taken; !left.empty();) {
        const size_t count = next_batch(left);
        answer_or_halve(left.first(count), answer);
        left = left.subspan(count);
      }
    }
  }

 private:
  std::vector<Request> take() {
    const std::lock_guard lock(mutex_);
    is_served_ = !waiting_.empty();
    return std::exchange(waiting_, {});
  }

  /// Halves a batch that fails, until each bad request has failed alone.
  static void answer_or_halve(std::span<Request> batch, const auto& answer) {
    try {
      return answer(batch);
    } catch (const std::exception&) {
      if (batch.size() == 1) return batch[0].fail();
    }
    answer_or_halve(batch.first(batch.size() / 2), answer);
    answer_or_halve(batch.subspan(batch.size() / 2), answer);
  }

  pid_t process_ = getpid();
  std::mutex mutex_;
  std::vector<Request> waiting_;
  bool is_served_ = false;
};

}  // namespace hotloop::runtime
