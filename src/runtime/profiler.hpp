// Keeps a session's latest events in a ring of fixed size, and writes them as a Chrome trace.
#pragma once

#include <atomic>
#include <filesystem>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/trace.hpp"
#include "hotloop/profile.hpp"

namespace hotloop::runtime {

/// Safe to use from several threads at once. Recording allocates only for a kernel's names.
class Profiler final : public trace::Listener {
 public:
  /// Raises an InputError if it has been started already.
  void start(const ProfileOptions& options);

  /// It has stopped even if the file cannot be written.
  ProfileSummary stop(const std::filesystem::path& path);

  /// Null unless it is recording.
  trace::Listener* if_started() { return is_started_ ? this : nullptr; }

  void record(const trace::Event& event) override;
  bool wants_kernels() const override { return wants_kernels_; }

 private:
  using Label = std::pair<std::string, std::string>;  ///< A kernel and its nodes.

  struct Entry {
    trace::Clock::time_point start;
    trace::Clock::time_point end;
    const Label* label = nullptr;
    int thread = 0;
    trace::Phase phase = trace::Phase::Call;
  };

  struct Recording {
    trace::Clock::time_point origin;
    std::vector<Entry> ring;
    int64_t calls_to_skip = 0;
    size_t recorded = 0;
    std::set<Label> labels;
  };

  static ProfileSummary write(const Recording& recording, const std::filesystem::path& path);

  std::atomic<bool> is_started_ = false;
  std::atomic<bool> wants_kernels_ = false;
  std::mutex mutex_;
  Recording recording_;
};

}  // namespace hotloop::runtime
