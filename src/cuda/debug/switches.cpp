#include "cuda/debug/switches.hpp"

#include <charconv>
#include <cstdlib>
#include <sstream>

#include "base/fail.hpp"

namespace hotloop::cuda {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::optional<size_t> variant_in(std::string_view word) {
  constexpr std::string_view kPrefix = "variant=";
  if (!word.starts_with(kPrefix)) return std::nullopt;
  size_t variant = 0;
  const auto [end, error] = std::from_chars(word.begin() + kPrefix.size(), word.end(), variant);
  return error == std::errc() && end == word.end() ? std::optional(variant) : std::nullopt;
}

void apply(const std::string& word, Switches& switches) {
  if (word == "sync") {
    switches.sync = true;
  } else if (word == "guard") {
    switches.guard = true;
  } else if (word == "strict") {
    switches.strict = true;
  } else if (word == "no-mapping") {
    switches.mapping = false;
  } else if (word == "no-branches") {
    switches.arrangement.branches = false;
  } else if (word == "no-overlap") {
    switches.arrangement.overlap = false;
  } else if (word == "no-carveout") {
    switches.arrangement.carveout = false;
  } else if (word == "libraries") {
    switches.libraries = Switches::Libraries::Always;
  } else if (word == "no-libraries") {
    switches.libraries = Switches::Libraries::Never;
  } else if (const auto variant = variant_in(word)) {
    switches.variant = variant;
  } else if (!word.empty()) {
    fail<InputError>(
        "HOTLOOP_CUDA holds \"{}\"; use sync, guard, strict, no-mapping, no-branches, no-overlap, "
        "no-carveout, libraries, no-libraries or variant=N, separated by commas",
        word);
  }
}

}  // namespace

Switches Switches::from_environment() {
  Switches switches;
  const std::string portable = variable("HOTLOOP_PORTABLE");
  switches.portable = !portable.empty() && portable != "0";
  switches.profile_file = variable("HOTLOOP_PROFILE");
  std::istringstream words(variable("HOTLOOP_CUDA"));
  for (std::string word; std::getline(words, word, ',');) apply(word, switches);
  return switches;
}

}  // namespace hotloop::cuda
