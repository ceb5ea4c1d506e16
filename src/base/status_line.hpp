// One line on a terminal that says what a slow call is doing. The engine only notes its activity;
// the command and the Python module choose to show it.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/scoped_value.hpp"

namespace hotloop {

bool is_terminal(int descriptor);

/// Replaces the last line of stderr, if that is a terminal. Safe in a signal handler.
void show_status(std::string_view text);

/// What this thread is doing while it lives.
class Activity {
 public:
  explicit Activity(std::function<std::string()> describe);

 private:
  friend class ActivityDisplay;

  std::function<std::string()> describe_;
  ScopedValue<const Activity*> current_;
};

/// Shows this thread's activities once they have gone on for a while, and erases them afterwards.
class ActivityDisplay {
 public:
  ActivityDisplay() = default;
  ActivityDisplay(const ActivityDisplay&) = delete;
  ActivityDisplay& operator=(const ActivityDisplay&) = delete;
  ~ActivityDisplay() { erase(); }

  /// To be called from the poll of an Interruptible.
  void update();

 private:
  void erase();

  int busy_polls_ = 0;
  bool is_shown_ = false;
};

}  // namespace hotloop
