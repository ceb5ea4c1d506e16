// The environment, and the options of sessions and calls.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>
#include "ort/policy.hpp"

namespace hotloop::ort {

struct Environment {
  using Logger = void (*)(void* context, int severity, const char* category, const char* id,
                          const char* location, const char* message);

  int severity;
  std::string id;
  Logger logger = nullptr;
  void* context = nullptr;
  int threads = 0;  ///< For the sessions that have none of their own.

  /// Goes to the logger, or else to stderr.
  void warn(const std::string& message) const;
};

struct SessionOptions {
  std::vector<Provider> providers;  ///< In order of preference.
  int threads = 0;
  bool has_own_threads = true;
  std::optional<std::string> profile_prefix;
  std::string copy_path;
  std::map<std::string, int64_t> sizes;  ///< Of named axes.
  Settings settings;
  Initializers initializers;
};

struct RunOptions {
  std::atomic<bool> terminate = false;
  int severity = -1;
  int verbosity = 0;
  std::string tag;
  Settings settings;
};

}  // namespace hotloop::ort
