#include "ort/profile.hpp"

#include <unistd.h>

#include <cstdio>
#include <ctime>
#include <fstream>
#include <utility>

#include "ort/entry.hpp"

namespace hotloop::ort {

using std::chrono::microseconds;
using std::chrono::nanoseconds;

Profile::Profile(const std::optional<std::string>& prefix) {
  if (!prefix) return;
  const auto now = std::chrono::system_clock::now();
  const std::time_t seconds = std::chrono::system_clock::to_time_t(now);
  std::tm local{};
  char stamp[32];
  std::strftime(stamp, sizeof stamp, "%F_%H-%M-%S", localtime_r(&seconds, &local));
  start_nanoseconds_ = static_cast<uint64_t>(now.time_since_epoch() / nanoseconds(1));
  path_ = fmt::format("{}_{}_{:06}.json", *prefix, stamp, start_nanoseconds_ / 1000 % 1'000'000);
}

Profile::~Profile() {
  try {
    finish();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "hotloop: %s\n", error.what());
  }
}

void Profile::record(const char* name, Clock::time_point start) {
  constexpr size_t kMostEvents = 1'000'000;
  if (start_nanoseconds_ == 0) return;
  const Event event{name, gettid(), start - origin_, Clock::now() - start};
  const std::lock_guard lock(mutex_);
  if (path_.empty()) return;
  if (events_.size() == kMostEvents) events_.pop_front();
  events_.push_back(event);
}

std::string Profile::finish() {
  const std::lock_guard lock(mutex_);
  std::string path = std::exchange(path_, "");
  if (path.empty()) return path;
  std::ofstream file(path);
  file << '[';
  const char* separator = "";
  for (const Event& event : std::exchange(events_, {})) {
    file << std::exchange(separator, ",") << '\n'
         << fmt::format(R"({{"name": "{}", "cat": "Session", "ph": "X", "pid": {}, "tid": {}, )"
                        R"("ts": {}, "dur": {}, "args": {{}}}})",
                        event.name, getpid(), event.thread, event.start / microseconds(1),
                        event.length / microseconds(1));
  }
  if (!(file << "\n]\n" << std::flush)) {
    refuse(Code::Fail, "cannot write the profile \"{}\"; give a prefix in a folder that exists",
           path);
  }
  return path;
}

}  // namespace hotloop::ort
