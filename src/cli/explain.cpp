// `hotloop explain` and `hotloop profile`: where the time goes.
#include <cerrno>
#include <fstream>
#include <system_error>

#include "base/fail.hpp"
#include "cli/commands.hpp"
#include "cli/feed.hpp"
#include "cli/generation.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"
#include "cli/warm_calls.hpp"

namespace hotloop::cli {

void explain(const Arguments& arguments) {
  Session session = open_session(arguments);
  const FirstCall first = call_with_made_up_inputs(session, arguments);
  const NamedTensors feed =
      arguments.resident ? moved_to_gpu(first.feed, session, arguments) : first.feed;
  const Explanation explanation = [&] {
    const Status status("measuring");
    return session.explain(feed, arguments.seconds);
  }();
  if (!arguments.output.empty() &&
      !(std::ofstream(arguments.output) << explanation.html() << std::flush)) {
    fail<Error>("cannot write {}: {}; choose another path", arguments.output,
                std::generic_category().message(errno));
  }
  if (arguments.json) return fmt::print("{}\n", explanation.json());
  const std::string text = explanation.text();
  const size_t verdict = text.find("\n\n");
  fmt::print("{}{}", styled(text.substr(0, verdict), Style::Bold), text.substr(verdict));
  const InputMaker maker(session, arguments);
  if (const auto generation = time_generation(session, maker, first.sizes, arguments)) {
    fmt::print("\nThrough a state:\n{}", generation->text());
  }
}

void profile(const Arguments& arguments) {
  constexpr size_t kCalls = 100;
  const std::string path = arguments.output.empty() ? "trace.json" : arguments.output;
  Session session = open_session(arguments);
  session.start_profile({.kernels = arguments.traces_kernels});
  const NamedTensors feed = call_with_made_up_inputs(session, arguments).feed;
  {
    const Status status("profiling");
    for (size_t call = 1; call < (arguments.calls != 0 ? arguments.calls : kCalls); ++call) {
      session.run(feed);
    }
  }
  fmt::print("{}: {}\n", path, counted(finish_trace(session, path).events, "event"));
}

}  // namespace hotloop::cli
