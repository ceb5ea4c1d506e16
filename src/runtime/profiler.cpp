#include "runtime/profiler.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "base/fail.hpp"
#include "base/json.hpp"

namespace hotloop::runtime {
namespace {

constexpr int64_t kLargestCapacity = 1 << 26;

int this_thread() {
  thread_local const int id = gettid();
  return id;
}

double microseconds(trace::Clock::duration duration) {
  return std::chrono::duration<double, std::micro>(duration).count();
}

}  // namespace

void Profiler::start(const ProfileOptions& options) {
  if (options.capacity < 1 || options.capacity > kLargestCapacity) {
    fail<InputError>("the profile's capacity is {}; give a number of events from 1 to {}",
                     options.capacity, kLargestCapacity);
  }
  if (options.skip < 0) {
    fail<InputError>("the profile is to skip {} calls; give a count, or 0 for none", options.skip);
  }
  // Every page of the ring is written here, so that no call meets a page fault.
  std::vector<Entry> ring(static_cast<size_t>(options.capacity));
  const std::lock_guard lock(mutex_);
  if (is_started_)
    fail<InputError>("the session is being profiled already; end that profile first");
  recording_ = {trace::Clock::now(), std::move(ring), options.skip};
  wants_kernels_ = options.kernels;
  is_started_ = true;
}

ProfileSummary Profiler::stop(const std::filesystem::path& path) {
  std::unique_lock lock(mutex_);
  if (!is_started_) fail<InputError>("the session is not being profiled; start a profile first");
  is_started_ = wants_kernels_ = false;
  const Recording recording = std::exchange(recording_, {});
  lock.unlock();
  return write(recording, path);
}

void Profiler::record(const trace::Event& event) {
  const std::lock_guard lock(mutex_);
  // A call that began during one profile may end after it, or during the next.
  if (!is_started_ || event.start < recording_.origin) return;
  if (recording_.calls_to_skip > 0) {
    if (event.phase == trace::Phase::Call) --recording_.calls_to_skip;
    return;
  }
  Entry entry{event.start, event.end, nullptr, this_thread(), event.phase};
  if (event.phase == trace::Phase::Kernel) {
    entry.label = &*recording_.labels.emplace(event.kernel, event.nodes).first;
  }
  recording_.ring[recording_.recorded++ % recording_.ring.size()] = entry;
}

ProfileSummary Profiler::write(const Recording& recording, const std::filesystem::path& path) {
  const size_t kept = std::min(recording.recorded, recording.ring.size());
  const size_t dropped = recording.recorded - kept;
  const int process = getpid();
  std::ofstream file(path);
  file << fmt::format(R"([{{"name": "process_name", "ph": "M", "pid": {}, )"
                      R"("args": {{"name": "hotloop{}", "dropped_events": {}}}}})",
                      process, dropped == 0 ? "" : fmt::format(", {} events dropped", dropped),
                      dropped);
  for (size_t index = dropped; index < recording.recorded && file; ++index) {
    const auto& [start, end, label, thread, phase] = recording.ring[index % recording.ring.size()];
    file << ",\n"
         << fmt::format(R"({{"name": {}, "cat": "{}", "ph": "X", "pid": {}, "tid": {}, )"
                        R"("ts": {:.3f}, "dur": {:.3f}, "args": {}}})",
                        json_text(label != nullptr ? label->first.c_str() : name_of(phase)),
                        label != nullptr ? "Kernel" : "Session", process, thread,
                        microseconds(start - recording.origin), microseconds(end - start),
                        label != nullptr ? json_text({{"nodes", label->second}}) : "{}");
  }
  if (!(file << "\n]\n" << std::flush)) {
    fail<Error>("cannot write {}: {}; give a path in a folder that exists", path.string(),
                std::generic_category().message(errno));
  }
  return {static_cast<int64_t>(kept), static_cast<int64_t>(dropped)};
}

}  // namespace hotloop::runtime
