// Runs many requests, merging those of equal shape when that is proved to change no answer.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "hotloop/session.hpp"
#include "onnx/plan.hpp"

namespace hotloop::runtime {

/// Whether two feeds have the same names in the same order, with equal types and shapes.
bool have_one_form(const NamedTensors& one, const NamedTensors& other);

class Batcher {
 public:
  using Run = std::function<NamedTensors(const NamedTensors&)>;

  explicit Batcher(const onnx::Plan& plan) : plan_(plan) {}

  /// The results of each feed, in order. Those of a merged call are views of its arrays. Up to
  /// `width` calls are made at once, so that one's copies overlap another's compute.
  std::vector<NamedTensors> run_many(std::span<const NamedTensors> feeds, const Run& run,
                                     size_t width);

  /// Whether `count` feeds of this form may be joined along their first axis into one call.
  bool may_merge(const NamedTensors& single, size_t count);

 private:
  /// `count` if that many may be joined. Otherwise a smaller count to try, down to 1.
  size_t most_to_merge(const NamedTensors& single, size_t count);

  const onnx::Plan& plan_;
  std::mutex mutex_;
  std::map<std::string, size_t> verdicts_;
};

}  // namespace hotloop::runtime
