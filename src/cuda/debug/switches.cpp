#include "cuda/debug/switches.hpp"

#include <charconv>
#include <sstream>

#include <map>
#include "base/environment.hpp"
#include "base/fail.hpp"
#include "cuda/driver/capabilities.hpp"

namespace hotloop::cuda {
namespace {

std::optional<size_t> variant_in(std::string_view word) {
  constexpr std::string_view kPrefix = "variant=";
  if (!word.starts_with(kPrefix)) return std::nullopt;
  size_t variant = 0;
  const auto [end, error] = std::from_chars(word.begin() + kPrefix.size(), word.end(), variant);
  return error == std::errc() && end == word.end() ? std::optional(variant) : std::nullopt;
}

int architecture_of(const std::string& card) {
  for (const int architecture : {75, 80, 86, 89, 90, 100, 120}) {
    if (card == fmt::format("sm_{}", architecture)) return architecture;
  }
  fail<InputError>("HOTLOOP_AS is \"{}\"; use sm_75, sm_80, sm_86, sm_89, sm_90, sm_100 or sm_120",
                   card);
}

void apply_word(const std::string& word, Switches& switches) {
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
  if (is_switched_on("HOTLOOP_PORTABLE")) switches.acts_as = kPortableArchitecture;
  if (const std::string card(environment("HOTLOOP_AS")); !card.empty())
    switches.acts_as = architecture_of(card);
  switches.profile_file = environment("HOTLOOP_PROFILE");
  std::istringstream words(environment("HOTLOOP_CUDA"));
  for (std::string word; std::getline(words, word, ',');) apply_word(word, switches);
  return switches;
}

}  // namespace hotloop::cuda
