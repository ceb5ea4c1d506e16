#include "cli/warm_calls.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <iterator>

#include "base/stopwatch.hpp"

namespace hotloop::cli {
namespace {

constexpr size_t kFewestCalls = 3;
constexpr size_t kRewarmingCalls = 3;

/// Each caller is a thread that goes on while `wants_more` of the calls that it has made.
WarmCalls make_calls(Session& session, const NamedTensors& feed, size_t callers,
                     const std::function<bool(size_t made, double seconds)>& wants_more) {
  const Stopwatch clock;
  const auto call_in_turn = [&] {
    std::vector<double> latencies;
    while (wants_more(latencies.size(), clock.seconds())) {
      const Stopwatch call;
      session.run(feed);
      latencies.push_back(call.seconds());
    }
    return latencies;
  };
  std::vector<std::future<std::vector<double>>> others(callers - 1);
  for (auto& other : others) other = std::async(std::launch::async, call_in_turn);
  WarmCalls calls{call_in_turn()};
  for (auto& other : others) std::ranges::copy(other.get(), std::back_inserter(calls.latencies));
  calls.seconds = clock.seconds();
  return calls;
}

}  // namespace

WarmCalls time_warm_calls(Session& session, const NamedTensors& feed, const Arguments& arguments) {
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
  WarmCalls calls = make_calls(session, feed, arguments.callers, [&](size_t made, double seconds) {
    return arguments.calls != 0 ? begun++ < arguments.calls
                                : made < kFewestCalls || seconds < arguments.seconds;
  });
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
