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

std::string styled(std::string_view text, Style style) {
  constexpr std::array kCodes = {1, 32, 31};
  if (!is_terminal(STDOUT_FILENO) || !environment("NO_COLOR").empty()) return std::string(text);
  return fmt::format("\x1b[{}m{}\x1b[0m", kCodes[static_cast<size_t>(style)], text);
}

void flush_results() {
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return;
  fail<Error>("cannot write the results: {}", std::generic_category().message(errno));
}

void exit_on_interrupt() {
  static_cast<void>(std::signal(SIGINT, [](int /*signal*/) {
    show_status("");
    constexpr std::string_view kNotice = "hotloop: interrupted\n";
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kNotice.data(), kNotice.size());
    _exit(128 + SIGINT);
  }));
}

}  // namespace hotloop::cli
