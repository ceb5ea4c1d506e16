#include "base/status_line.hpp"

#include <unistd.h>

#include <utility>

#include "base/environment.hpp"

namespace hotloop {
namespace {

/// Polls are a tenth of a second apart or more.
constexpr int kQuietPolls = 8;

const bool kIsDumb = environment("TERM") == "dumb";

thread_local const Activity* current = nullptr;

}  // namespace

bool is_terminal(int descriptor) { return !kIsDumb && isatty(descriptor) != 0; }

void show_status(std::string_view text) {
  if (!is_terminal(STDERR_FILENO)) return;
  constexpr std::string_view kEraseLine = "\r\x1b[K";
  for (const std::string_view part : {kEraseLine, text}) {
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, part.data(), part.size());
  }
}

Activity::Activity(std::function<std::string()> describe)
    : describe_(std::move(describe)), current_(current, this) {}

void ActivityDisplay::update() {
  if (current == nullptr) return erase();
  if (++busy_polls_ <= kQuietPolls) return;
  show_status("hotloop: " + current->describe_());
  is_shown_ = true;
}

void ActivityDisplay::erase() {
  if (std::exchange(is_shown_, false)) show_status("");
}

}  // namespace hotloop
