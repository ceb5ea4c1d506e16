#include "cli/warm_calls.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <iterator>

#include "base/fail.hpp"
#include "base/stopwatch.hpp"

namespace hotloop::cli {
namespace {

constexpr size_t kFewestCalls = 3;
constexpr size_t kRewarmingCalls = 3;

/// `hotloop bench` has seen the model take the lowest sizes, so a refusal is of the size drawn.
void call_drawn(Session& session, const NamedTensors& feed) try {
  session.run(feed);
} catch (const InputError& error) {
  fail<InputError>(
      "{}\nNarrow the range, or for a model that needs multiples give it a step, as in 64:512:32.",
      error.what());
}

/// Each caller is a thread that goes on while `wants_more` of the calls that it has made.
WarmCalls make_calls(Session& session, const NamedTensors& feed, size_t callers,
                     const std::function<bool(size_t made, double seconds)>& wants_more,
                     const DrawFeed& draw = {}) {
  const Stopwatch clock;
  const auto call_in_turn = [&] {
    WarmCalls own;
    double drawing = 0;
    while (wants_more(own.latencies.size(), clock.seconds())) {
      const Stopwatch call;
      if (!draw) {
        session.run(feed);
        own.latencies.push_back(call.seconds());
        continue;
      }
      const DrawnFeed drawn = draw();
      const double start = call.seconds();
      call_drawn(session, drawn.feed);
      own.latencies.push_back(call.seconds() - start);
      if (drawn.is_new) own.new_sizes.push_back(own.latencies.back());
      drawing += start;
    }
    own.seconds = clock.seconds() - drawing;
    return own;
  };
  std::vector<std::future<WarmCalls>> others(callers - 1);
  for (auto& other : others) other = std::async(std::launch::async, call_in_turn);
  WarmCalls calls = call_in_turn();
  for (auto& other : others) {
    const WarmCalls theirs = other.get();
    std::ranges::copy(theirs.latencies, std::back_inserter(calls.latencies));
    std::ranges::copy(theirs.new_sizes, std::back_inserter(calls.new_sizes));
    calls.seconds = std::max(calls.seconds, theirs.seconds);
  }
  return calls;
}

}  // namespace

WarmCalls time_warm_calls(Session& session, const NamedTensors& feed, const Arguments& arguments,
                          const DrawFeed& draw) {
  make_calls(session, feed, arguments.callers, [&](size_t made, double seconds) {
    return made == 0 || seconds < arguments.seconds / 10;
  });
  if (!arguments.trace.empty()) {
    // Starting a profile is a pause, so the calls that follow it are not warm ones.
    session.start_profile({.skip = static_cast<int64_t>(kRewarmingCalls * arguments.callers)});
    make_calls(session, feed, arguments.callers,
               [](size_t made, double /*seconds*/) { return made < kRewarmingCalls; });
  }
  std::atomic<size_t> begun = 0;
  const auto wants_more = [&](size_t made, double seconds) {
    return arguments.calls != 0 ? begun++ < arguments.calls
                                : made < kFewestCalls || seconds < arguments.seconds;
  };
  WarmCalls calls = make_calls(session, feed, arguments.callers, wants_more, draw);
  if (!arguments.trace.empty()) finish_trace(session, arguments.trace);
  return calls;
}

ProfileSummary finish_trace(Session& session, const std::string& path) {
  const ProfileSummary summary = session.stop_profile(path);
  if (summary.dropped > 0) {
    fmt::print(stderr, "hotloop: the trace has the last {} events; {} were dropped\n",
               summary.events, summary.dropped);
  }
  return summary;
}

}  // namespace hotloop::cli
