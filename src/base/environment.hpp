// The environment variables that set options.
#pragma once

#include <cstdlib>
#include <string>

namespace hotloop {

/// Empty if it is not set.
inline std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// Whether a variable that switches something on is set, and to anything but 0.
inline bool is_switched_on(const char* name) {
  return !environment(name).empty() && environment(name) != "0";
}

}  // namespace hotloop
