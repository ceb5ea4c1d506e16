#include "cli/generation.hpp"

#include <fmt/format.h>

#include "base/printable.hpp"
#include "base/stopwatch.hpp"
#include "base/units.hpp"
#include "cli/terminal.hpp"
#include "hotloop/error.hpp"
#include "hotloop/state.hpp"

namespace hotloop::cli {
namespace {

/// The first round compiles, so only the second counts.
void time_rounds(State& state, const std::vector<NamedTensors>& feeds, Generation& generation) {
  for (int round = 0; round < 2; ++round) {
    state.reset();
    const Stopwatch watch;
    state.run(feeds[0]);
    generation.prompt_seconds = watch.seconds();
    for (const NamedTensors& feed : std::span(feeds).subspan(1)) state.run(feed);
    generation.token_seconds =
        (watch.seconds() - generation.prompt_seconds) / static_cast<double>(generation.new_tokens);
  }
}

}  // namespace

std::string Generation::text() const {
  if (!refusal.empty()) return fmt::format("tokens      not timed: {}\n", printable(refusal));
  return fmt::format(
      "prompt      {} for {} into an empty cache\n"
      "tokens      {:.0f} a second: {} each, over {} as the cache grows\n",
      duration(prompt_seconds), counted(prompt_tokens, "token"), 1 / token_seconds,
      duration(token_seconds), new_tokens);
}

Json Generation::data() const {
  if (!refusal.empty()) return {{"refusal", refusal}};
  return {{"prompt_tokens", prompt_tokens},
          {"prompt_us", prompt_seconds * 1e6},
          {"new_tokens", new_tokens},
          {"tokens_per_s", 1 / token_seconds}};
}

std::optional<Generation> time_generation(Session& session, const InputMaker& maker,
                                          const AxisSizes& sizes, const Arguments& arguments) {
  const FreeAxes& axes = maker.axes();
  if (!axes.is_decoder()) return std::nullopt;
  const Status status("generating");
  Generation generation{arguments.prompt_tokens, arguments.new_tokens};
  try {
    const int64_t total = generation.prompt_tokens + generation.new_tokens;
    State state = session.state({.capacity = total});
    std::vector<NamedTensors> feeds = {
        maker.make(axes.at_step(sizes, 0, generation.prompt_tokens), state.links())};
    for (int64_t past = generation.prompt_tokens; past < total; ++past) {
      feeds.push_back(maker.make(axes.at_step(sizes, past, 1), state.links()));
    }
    time_rounds(state, feeds, generation);
  } catch (const InputError& error) {
    generation.refusal = error.what();
  } catch (const ModelError& error) {
    generation.refusal = error.what();
  }
  return generation;
}

}  // namespace hotloop::cli
