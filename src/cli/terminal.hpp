// What the command does only for a person at a terminal.
#pragma once

#include <string>
#include <string_view>

#include "base/status_line.hpp"
#include "hotloop/interrupt.hpp"

namespace hotloop::cli {

enum class Style : char { Bold, Good, Bad };

/// Unchanged unless stdout is a terminal, and NO_COLOR is unset.
std::string styled(std::string_view text, Style style);

/// One line on stderr that says what is going on, and is erased afterwards. A long compilation
/// adds its progress.
class Status {
 public:
  explicit Status(std::string_view doing) { show_status(doing); }
  Status(const Status&) = delete;
  Status& operator=(const Status&) = delete;
  ~Status() { show_status(""); }

 private:
  mutable ActivityDisplay display_;
  Interruptible polling_{[this] { display_.update(); }};
};

/// Sends what has been printed to stdout, and raises an Error if any of it could not be written.
void flush_results();

/// Makes Ctrl-C end the process at once, with status 130. Whatever the engine stores, it stores
/// whole or not at all.
void exit_on_interrupt();

}  // namespace hotloop::cli
