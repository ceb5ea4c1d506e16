// `hotloop bench`, and `hotloop tune`, which times a model before and after.
#include <algorithm>
#include <mutex>
#include <random>
#include <set>
#include <vector>

#include "base/fail.hpp"
#include "base/json.hpp"
#include "base/median.hpp"
#include "base/stopwatch.hpp"
#include "cli/commands.hpp"
#include "cli/feed.hpp"
#include "cli/generation.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"
#include "cli/warm_calls.hpp"
#include "onnx/feed_lines.hpp"

namespace hotloop::cli {
namespace {

struct Report {
  std::string device;
  std::string device_reason;
  double load = 0;
  FirstCall first;
  WarmCalls warm;
  Timing phases;
  Stats call;                   ///< What one warm call added.
  std::optional<double> rival;  ///< The median on the other device.
  bool draws_sizes = false;
  int64_t compiles = 0;  ///< During the warm calls.
  std::optional<Generation> generation;

  double quantile(double fraction) const { return quantile_of(warm.latencies, fraction); }
  double calls_a_second() const {
    return static_cast<double>(warm.latencies.size()) / warm.seconds;
  }
};

Timing median_phases(Session& session, const NamedTensors& feed, size_t calls) {
  std::vector<Timing> timings(calls);
  for (Timing& timing : timings) timing = session.time(feed);
  Timing median;
  for (const auto phase : {&Timing::copy_in, &Timing::compute, &Timing::copy_out}) {
    std::ranges::sort(timings, {}, phase);
    median.*phase = timings[calls / 2].*phase;
  }
  return median;
}

Stats count_one_call(Session& session, const NamedTensors& feed) {
  const Stats before = session.stats();
  session.run(feed);
  Stats added = session.stats();
  for (const auto counter :
       {&Stats::kernels, &Stats::graph_launches, &Stats::host_waits, &Stats::allocations}) {
    added.*counter -= before.*counter;
  }
  return added;
}

double median_call(Session& session, const NamedTensors& feed, double seconds) {
  return median_of(time_warm_calls(session, feed, {.seconds = seconds}).latencies);
}

/// Draws each call's sizes from the ranges of the options, in an order that the seed decides.
class SizeDrawer {
 public:
  SizeDrawer(const InputMaker& maker, const AxisSizes& first, int seed)
      : maker_(maker), seen_{first}, random_(static_cast<uint32_t>(seed)) {}

  DrawnFeed draw() {
    std::unique_lock lock(mutex_);
    const auto [sizes, is_new] = seen_.insert(maker_.axes().drawn(*seen_.begin(), random_));
    lock.unlock();
    return {maker_.make(*sizes), is_new};
  }

 private:
  const InputMaker& maker_;
  std::mutex mutex_;
  std::set<AxisSizes> seen_;
  std::mt19937 random_;
};

/// `feed` is the first call's, in the memory that the arguments ask for.
WarmCalls time_calls(Session& session, const InputMaker& maker, const FirstCall& first,
                     const NamedTensors& feed, const Arguments& arguments) {
  if (!maker.axes().has_ranges()) return time_warm_calls(session, feed, arguments);
  SizeDrawer drawer(maker, first.sizes, arguments.seed);
  return time_warm_calls(session, feed, arguments, [&] {
    DrawnFeed drawn = drawer.draw();
    if (arguments.resident) drawn.feed = moved_to_gpu(drawn.feed, session, arguments);
    return drawn;
  });
}

Report measure(Session& session, Session* rival, const Arguments& arguments) {
  InputMaker maker(session, arguments);
  Report report{.first = first_call(session, maker), .draws_sizes = maker.axes().has_ranges()};
  if (report.draws_sizes) maker.prepare_for(maker.axes().highest(report.first.sizes));
  const Status status("timing");
  const NamedTensors feed =
      arguments.resident ? moved_to_gpu(report.first.feed, session, arguments) : report.first.feed;
  const int64_t compiles = session.stats().compiles;
  report.warm = time_calls(session, maker, report.first, feed, arguments);
  report.compiles = session.stats().compiles - compiles;
  if (report.draws_sizes) session.run(feed);  // Its binding may have been dropped.
  report.call = count_one_call(session, feed);
  report.phases =
      median_phases(session, feed, std::clamp<size_t>(report.warm.latencies.size() / 5, 1, 200));
  report.device = session.device();
  report.device_reason = session.device_reason();
  if (arguments.sweep.empty())
    report.generation = time_generation(session, maker, report.first.sizes, arguments);
  if (rival != nullptr) {
    show_status("timing " + arguments.rival);
    const Arguments plain{.seed = arguments.seed, .seconds = arguments.seconds};
    report.rival =
        median_of(time_calls(*rival, maker, report.first, report.first.feed, plain).latencies);
  }
  return report;
}

/// The arguments once for each size of the sweep.
std::vector<Arguments> points_of(const Arguments& arguments) {
  if (arguments.sweep.empty()) return {arguments};
  const size_t equals = arguments.sweep.rfind('=');
  const auto sizes = parse_sizes(std::string_view(arguments.sweep).substr(equals + 1), ',');
  if (equals == std::string::npos || !sizes || sizes->empty()) {
    fail<InputError>("cannot read --sweep {}; write it like --sweep batch=1,8,32", arguments.sweep);
  }
  std::vector<Arguments> points;
  for (const int64_t size : *sizes) {
    points.emplace_back(arguments).dims.push_back(
        fmt::format("{}={}", arguments.sweep.substr(0, equals), size));
  }
  return points;
}

Json data_of(const Report& report, const Arguments& arguments) {
  Json inputs = Json::object();
  for (const auto& [name, tensor] : report.first.feed) inputs[name] = tensor.shape();
  Json json = {
      {"device", report.device},
      {"inputs", inputs},
      {"load_s", report.load},
      {"first_call_s", report.first.seconds},
      {"calls", report.warm.latencies.size()},
      {"calls_per_s", report.calls_a_second()},
      {"p50_us", report.quantile(0.5) * 1e6},
      {"p90_us", report.quantile(0.9) * 1e6},
      {"p99_us", report.quantile(0.99) * 1e6},
      {"p999_us", report.quantile(0.999) * 1e6},
      {"max_us", report.quantile(1) * 1e6},
      {"copy_in_us", report.phases.copy_in * 1e6},
      {"compute_us", report.phases.compute * 1e6},
      {"copy_out_us", report.phases.copy_out * 1e6},
      {"kernels", report.call.kernels},
      {"graph_launches", report.call.graph_launches},
      {"host_waits", report.call.host_waits},
      {"allocations", report.call.allocations},
  };
  if (const std::vector<double>& times = report.warm.new_sizes; report.draws_sizes) {
    json["new_sizes"] = {{"calls", times.size()}, {"compiles", report.compiles}};
    if (!times.empty()) {
      json["new_sizes"]["p50_us"] = median_of(times) * 1e6;
      json["new_sizes"]["max_us"] = std::ranges::max(times) * 1e6;
    }
  }
  if (report.generation) json["generation"] = report.generation->data();
  if (report.rival)
    json["compared"] = {{"device", arguments.rival}, {"p50_us", *report.rival * 1e6}};
  if (arguments.latencies) {
    for (const double seconds : report.warm.latencies)
      json["latencies_us"].push_back(seconds * 1e6);
  }
  return json;
}

void print_setting(const std::string& device, const std::string& reason, const NamedTensors& feed) {
  fmt::print("device      {}\n", device);
  if (!reason.empty()) fmt::print("because     {}\n", reason);
  for (const std::string& line : onnx::feed_lines(feed)) fmt::print("input       {}\n", line);
}

std::string comparison(const Report& report, const Arguments& arguments) {
  return fmt::format("{} takes {}, {:.2f} times as long", arguments.rival, duration(*report.rival),
                     *report.rival / report.quantile(0.5));
}

void print_report(const Report& report, const Arguments& arguments) {
  const auto warm = [&](double fraction) { return duration(report.quantile(fraction)); };
  print_setting(report.device, report.device_reason, report.first.feed);
  fmt::print("load        {}\n", duration(report.load));
  fmt::print("first call  {}\n", duration(report.first.seconds));
  fmt::print("warm call   p50 {}, p90 {}, p99 {}, max {} over {} calls\n",
             styled(warm(0.5), Style::Bold), warm(0.9), warm(0.99), warm(1),
             report.warm.latencies.size());
  if (const std::vector<double>& times = report.warm.new_sizes; !times.empty()) {
    fmt::print("new size    p50 {}, max {} over {} of those calls, with {}\n",
               duration(median_of(times)), duration(std::ranges::max(times)), times.size(),
               counted(report.compiles, "compile"));
  }
  if (arguments.callers > 1) {
    fmt::print("throughput  {:.0f} calls a second from {} threads\n", report.calls_a_second(),
               arguments.callers);
  }
  fmt::print("phases      copy in {}, compute {}, copy out {}\n", duration(report.phases.copy_in),
             duration(report.phases.compute), duration(report.phases.copy_out));
  fmt::print("each call   kernels {}, graph launches {}, waits {}, allocations {}\n",
             report.call.kernels, report.call.graph_launches, report.call.host_waits,
             report.call.allocations);
  if (report.generation) fmt::print("{}", report.generation->text());
  if (report.rival) fmt::print("compared    {}\n", comparison(report, arguments));
}

void print_sweep_row(const Report& report, const Arguments& point, bool is_first) {
  constexpr std::string_view kRow = "{:<16}{:<8}{:>11}{:>11}{:>11}{:>10}{}\n";
  if (is_first) fmt::print(kRow, "size", "device", "first call", "p50", "p99", "calls/s", "");
  fmt::print(kRow, printable(point.dims.back()), report.device, duration(report.first.seconds),
             duration(report.quantile(0.5)), duration(report.quantile(0.99)),
             fmt::format("{:.0f}", report.calls_a_second()),
             report.rival ? "  " + comparison(report, point) : "");
  flush_results();
}

}  // namespace

void bench(const Arguments& arguments) {
  const std::vector<Arguments> points = points_of(arguments);
  const Stopwatch loading;
  Session session = open_session(arguments);
  const double load = loading.seconds();
  std::optional<Session> rival;
  if (!arguments.rival.empty()) {
    Arguments other = arguments;
    other.options.device = arguments.rival;
    rival = open_session(other);
  }

  Json all = Json::array();
  for (const Arguments& point : points) {
    Report report = measure(session, rival ? &*rival : nullptr, point);
    report.load = load;
    if (arguments.json) {
      all.push_back(data_of(report, point));
    } else if (arguments.sweep.empty()) {
      print_report(report, point);
    } else {
      print_sweep_row(report, point, &point == points.data());
    }
  }
  if (arguments.json) fmt::print("{}\n", json_text(arguments.sweep.empty() ? all[0] : all, 2));
}

void tune(const Arguments& arguments) {
  constexpr double kSeconds = 0.3;
  Session session = open_session(arguments);
  const NamedTensors feed = call_with_made_up_inputs(session, arguments).feed;
  print_setting(session.device(), session.device_reason(), feed);
  if (session.device() == "cpu") {
    fmt::print("tuning      nothing to do on the CPU\n");
    return;
  }
  fmt::print("before      {}\n", duration(median_call(session, feed, kSeconds)));
  flush_results();
  const Stopwatch tuning;
  {
    const Status status("tuning");
    session.tune(feed, [](std::string_view stage, double done) {
      show_status(fmt::format("tuning: {}, {}", stage, percent(done)));
    });
  }
  fmt::print("tuning      {}\n", duration(tuning.seconds()));
  fmt::print("after       {}\n", duration(median_call(session, feed, kSeconds)));
}

}  // namespace hotloop::cli
