// Throwing errors with formatted messages.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

#include "hotloop/error.hpp"

namespace hotloop {

template <class Exception, class... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> message, Arguments&&... arguments) {
  throw Exception(fmt::format(message, std::forward<Arguments>(arguments)...));
}

/// Gives an error another message, and keeps its type.
inline void reword(std::runtime_error& error, const std::string& message) {
  error = std::runtime_error(message);
}

/// Checks one of hotloop's own invariants. Never use it on what a user supplies.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) fail<Error>("internal error: expected that {}; please report this", invariant);
}

}  // namespace hotloop
