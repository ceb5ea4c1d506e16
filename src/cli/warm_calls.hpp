// Times one call after another, from one thread or several.
#pragma once

#include <functional>
#include <vector>

#include "cli/commands.hpp"
#include "hotloop/session.hpp"

namespace hotloop::cli {

struct WarmCalls {
  std::vector<double> latencies;  ///< Each caller's in order, and then the next one's.
  double seconds = 0;             ///< For all of them, without the making of feeds.
  std::vector<double> new_sizes;  ///< The latencies of those whose sizes no earlier call had.
};

struct DrawnFeed {
  NamedTensors feed;
  bool is_new;
};

/// Makes the feed of one call. Several threads call it at once.
using DrawFeed = std::function<DrawnFeed()>;

/// Writes the trace too, if the arguments name one. With `draw`, `feed` serves only to warm up.
WarmCalls time_warm_calls(Session& session, const NamedTensors& feed, const Arguments& arguments,
                          const DrawFeed& draw = {});

/// Says on stderr how many events did not fit, if any.
ProfileSummary finish_trace(Session& session, const std::string& path);

}  // namespace hotloop::cli
