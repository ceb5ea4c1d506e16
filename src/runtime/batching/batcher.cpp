#include "runtime/batching/batcher.hpp"

#include <algorithm>
#include <cstring>
#include <functional>

#include "base/fail.hpp"
#include "base/share_out.hpp"
#include "ir/rows.hpp"
#include "ir/shape.hpp"
#include "runtime/batching/working_memory.hpp"
#include "runtime/feed.hpp"
#include "runtime/segments/segment.hpp"

namespace hotloop::runtime {
namespace {

/// Working memory grows with the batch, and past these there is little speed left to gain.
constexpr size_t kMostRequests = 1024;
constexpr size_t kMostBytes = 32 << 20;  ///< Of the inputs.
constexpr double kMostWorkingBytes = 512 << 20;

constexpr size_t kMostVerdicts = 4096;

std::string form_of(const NamedTensors& feed) {
  std::string form;
  for (const auto& [name, tensor] : feed) {
    form += fmt::format("{}:{} {} {} {}", name.size(), name, static_cast<int>(tensor.memory()),
                        tensor.data() != nullptr, onnx::describe(tensor));
  }
  return form;
}

/// How many requests like this one a call may hold, by their inputs alone.
size_t capacity_for(const NamedTensors& feed) {
  size_t bytes = 0;
  for (const auto& [name, tensor] : feed) {
    if (tensor.shape().empty() || tensor.shape()[0] != feed[0].second.shape()[0] ||
        tensor.memory() != Memory::Host || tensor.data() == nullptr)
      return 1;
    bytes += tensor.bytes();
  }
  return bytes == 0 ? 1 : std::clamp<size_t>(kMostBytes / bytes, 1, kMostRequests);
}

NamedTensors joined(std::span<const NamedTensors> feeds, std::span<const size_t> members) {
  NamedTensors merged;
  for (const auto& [name, first] : feeds[members[0]]) {
    std::vector<int64_t> shape = first.shape();
    shape[0] *= std::ssize(members);
    const Tensor all = Tensor::empty(first.dtype(), std::move(shape));
    auto* to = static_cast<std::byte*>(all.data());
    for (const size_t member : members) {
      std::memcpy(to, feeds[member][merged.size()].second.data(), first.bytes());
      to += first.bytes();
    }
    merged.emplace_back(name, all);
  }
  return merged;
}

Tensor share_of(const std::shared_ptr<Tensor>& all, size_t member, size_t members) {
  std::vector<int64_t> shape = all->shape();
  shape[0] /= static_cast<int64_t>(members);
  void* start = static_cast<std::byte*>(all->data()) + all->bytes() / members * member;
  return {all->dtype(), std::move(shape), std::shared_ptr<void>(all, start)};
}

/// The merged call must be one program that a lone request could run too, with independent rows.
/// Returns `count` if it is, fewer if so many need too much memory, and otherwise 1.
size_t prove(const onnx::Plan& plan, const NamedTensors& single, size_t count) {
  const NamedTensors merged = joined({&single, 1}, std::vector<size_t>(count));
  const ToHost same = [](const Tensor& tensor) { return tensor; };
  const Segment segment = import_segment(plan, plan.main, 0, frame_for(plan, merged), same);
  const Frame alone = frame_for(plan, single);

  if (!segment.is_whole_call() || !segment.signature.admits(alone) ||
      !segment.symbols->admits(
          segment.symbols_for(alone, segment.signature.arguments_in(alone, same), same)) ||
      !ir::has_independent_rows(segment.graph)) {
    return 1;
  }
  const double share =
      kMostWorkingBytes / std::max(working_bytes(segment.graph), kMostWorkingBytes);
  return std::max<size_t>(static_cast<size_t>(share * static_cast<double>(count)), 1);
}

void run_merged(std::span<const NamedTensors> feeds, std::span<const size_t> members,
                const Batcher::Run& run, std::vector<NamedTensors>& results) {
  for (auto& [name, tensor] : run(joined(feeds, members))) {
    const auto all = std::make_shared<Tensor>(std::move(tensor));
    for (size_t place = 0; place < members.size(); ++place) {
      results[members[place]].emplace_back(name, share_of(all, place, members.size()));
    }
  }
}

}  // namespace

bool have_one_form(const NamedTensors& one, const NamedTensors& other) {
  const auto traits = [](const NamedTensors::value_type& entry) {
    const auto& [name, tensor] = entry;
    return std::make_tuple(std::cref(name), tensor.dtype(), tensor.memory(),
                           tensor.data() != nullptr, std::cref(tensor.shape()));
  };
  return std::ranges::equal(one, other, {}, traits, traits);
}

size_t Batcher::most_to_merge(const NamedTensors& single, size_t count) {
  count = std::min(count, capacity_for(single));
  if (plan_.entropy != onnx::kNoSlot || count < 2) return 1;
  const std::string key = fmt::format("{} {}", count, form_of(single));
  const std::lock_guard lock(mutex_);
  if (verdicts_.size() >= kMostVerdicts) verdicts_.clear();
  const auto [verdict, is_new] = verdicts_.try_emplace(key, 1);
  try {
    if (is_new) verdict->second = prove(plan_, single, count);
  } catch (const Error&) {
    // The model takes no such batch. A request that is at fault says so when it runs.
    return 1;
  }
  return verdict->second;
}

bool Batcher::may_merge(const NamedTensors& single, size_t count) {
  return count > 1 && count <= capacity_for(single) && most_to_merge(single, count) == count;
}

std::vector<NamedTensors> Batcher::run_many(std::span<const NamedTensors> feeds, const Run& run,
                                            size_t width) {
  std::map<std::string, std::vector<size_t>> alike;
  std::vector<size_t>* group = nullptr;
  for (size_t index = 0; index < feeds.size(); ++index) {
    if (index == 0 || !have_one_form(feeds[index], feeds[index - 1])) {
      group = &alike[form_of(feeds[index])];
    }
    group->push_back(index);
  }

  std::vector<NamedTensors> results(feeds.size());
  std::vector<size_t> lone;
  for (const auto& [form, indices] : alike) {
    const NamedTensors& single = feeds[indices[0]];
    std::span<const size_t> left = indices;
    for (size_t most = left.size(); std::min(most, left.size()) > 1;) {
      const size_t count = std::min(most, left.size());
      most = most_to_merge(single, count);
      if (most < count) continue;  // The smaller batch needs a proof of its own.
      try {
        run_merged(feeds, left.first(count), run, results);
        left = left.subspan(count);
      } catch (const DeviceError&) {
        most /= 2;  // Memory has most likely run out. If not, a lone call will fail too.
      }
    }
    lone.insert(lone.end(), left.begin(), left.end());
  }

  // Random numbers are drawn in the order of the calls. A thread costs about as much as a small
  // call, so each must have a few to make.
  const size_t threads = plan_.entropy == onnx::kNoSlot ? std::min(width, lone.size() / 4) : 1;
  const auto run_lone = [&](size_t next) {
    if (results[lone[next]].empty()) results[lone[next]] = run(feeds[lone[next]]);
  };
  try {
    share_out(lone.size(), threads, run_lone);
  } catch (const DeviceError&) {
    if (threads <= 1) throw;
    share_out(lone.size(), 1, run_lone);
  }
  return results;
}

}  // namespace hotloop::runtime
