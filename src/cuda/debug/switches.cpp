#include "cuda/debug/switches.hpp"

#include <charconv>
#include <cstdlib>
#include <sstream>

#include <map>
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
  // A word that starts with "no-" clears its flag, and any other sets it.
  const std::map<std::string, bool*> flags = {{"sync", &switches.sync},
                                              {"guard", &switches.guard},
                                              {"strict", &switches.strict},
                                              {"no-mapping", &switches.mapping},
                                              {"no-stall-patch", &switches.stall_patch},
                                              {"no-branches", &switches.arrangement.branches},
                                              {"no-overlap", &switches.arrangement.overlap},
                                              {"no-carveout", &switches.arrangement.carveout}};
  if (flags.contains(word)) {
    *flags.at(word) = !word.starts_with("no-");
  } else if (word == "libraries" || word == "no-libraries") {
    switches.libraries =
        word == "libraries" ? Switches::Libraries::Always : Switches::Libraries::Never;
  } else if (const auto variant = variant_in(word)) {
    switches.variant = variant;
  } else if (!word.empty()) {
    fail<InputError>(
        "HOTLOOP_CUDA holds \"{}\"; use sync, guard, strict, no-mapping, no-branches, no-overlap, "
        "no-carveout, no-stall-patch, libraries, no-libraries or variant=N, separated by commas",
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
