#include "cli/terminal.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <system_error>

#include "base/environment.hpp"
#include "base/fail.hpp"

namespace hotloop::cli {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

bool is_terminal(int descriptor) {
  return isatty(descriptor) != 0 && environment("TERM") != "dumb";
}

const bool kShowsStatus = is_terminal(STDERR_FILENO);

/// Safe in a signal handler.
void say(std::string_view text) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
}

}  // namespace

std::string styled(std::string_view text, Style style) {
  constexpr std::array kCodes = {1, 32, 31};
  if (!is_terminal(STDOUT_FILENO) || !environment("NO_COLOR").empty()) return std::string(text);
  return fmt::format("\x1b[{}m{}\x1b[0m", kCodes[static_cast<size_t>(style)], text);
}

void Status::show(std::string_view doing) {
  if (kShowsStatus) say(fmt::format("{}{}", kEraseLine, doing));
}

void flush_results() {
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return;
  fail<Error>("cannot write the results: {}", std::generic_category().message(errno));
}

void exit_on_interrupt() {
  static_cast<void>(std::signal(SIGINT, [](int /*signal*/) {
    if (kShowsStatus) say(kEraseLine);
    say("hotloop: interrupted\n");
    _exit(128 + SIGINT);
  }));
}

}  // namespace hotloop::cli
