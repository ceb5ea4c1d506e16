#include "runtime/explain/explain.hpp"

#include <algorithm>
#include <map>

#include "base/fail.hpp"
#include "base/median.hpp"
#include "base/printable.hpp"
#include "base/trace.hpp"
#include "onnx/feed_lines.hpp"
#include "runtime/explain/ceilings.hpp"

namespace hotloop::runtime {
namespace {

constexpr size_t kFewestCalls = 5;
constexpr size_t kMostCalls = 20'000;

/// A longer call fills the device by itself.
constexpr double kLongestCallToBatch = 2e-3;

double seconds_of(const auto& work) {
  const auto start = trace::Clock::now();
  work();
  return trace::seconds_between(start, trace::Clock::now());
}

int64_t count_nodes(const onnx::Block& block) {
  int64_t nodes = std::ssize(block.operations);
  for (const onnx::Operation& operation : block.operations) {
    for (const onnx::Block& body : operation.bodies) nodes += count_nodes(body);
  }
  return nodes;
}

/// Plain calls and those that time their parts take turns, so that both see the same machine.
void time_calls(const Subject& subject, double seconds, Explanation& result) {
  const auto call = [&] { subject.session.run(subject.feed); };
  call();  // Measuring the costs may have dropped its binding.
  const Stats before = subject.session.stats();
  call();
  const Stats after = subject.session.stats();
  result.copy_in.bytes = after.bytes_in - before.bytes_in;
  result.copy_out.bytes = after.bytes_out - before.bytes_out;

  std::vector<double> host;
  std::vector<double> copy_in;
  std::vector<double> compute;
  std::vector<double> copy_out;
  const auto start = trace::Clock::now();
  while (
      host.size() < kFewestCalls ||
      (host.size() < kMostCalls && trace::seconds_between(start, trace::Clock::now()) < seconds)) {
    result.latencies.push_back(seconds_of(call));
    Timing parts;
    const double whole = seconds_of([&] { parts = subject.session.time(subject.feed); });
    host.push_back(whole - parts.copy_in - parts.compute - parts.copy_out);
    copy_in.push_back(parts.copy_in);
    compute.push_back(parts.compute);
    copy_out.push_back(parts.copy_out);
  }
  result.call = median_of(result.latencies);
  result.host = median_of(host);
  result.copy_in.seconds = median_of(copy_in);
  result.compute = median_of(compute);
  result.copy_out.seconds = median_of(copy_out);
}

Explanation::Kernel kernel_of(const StepCost& step, int64_t repeats, const Ceilings& ceilings) {
  const int64_t runs = step.runs * repeats;
  const auto total = [&](double one) { return one * static_cast<double>(runs); };
  const auto share = [&](double work, double ceiling) {
    return step.seconds > 0 && ceiling > 0 ? work / step.seconds / ceiling : 0;
  };
  const double memory = share(step.bytes, ceilings.bytes_per_second);
  const double arithmetic = share(step.flops, ceilings.flops_per_second);
  return {step.name,
          step.origins,
          runs,
          total(step.seconds),
          total(step.flops),
          total(step.bytes),
          arithmetic > memory ? "arithmetic" : "memory",
          std::max(arithmetic, memory),
          step.operands,
          step.float_reason};
}

void list_kernels(const CallCosts& costs, const Ceilings& ceilings, Explanation& result) {
  std::map<const ProgramCost*, int64_t> repeats;
  for (const CallCosts::Run& run : costs.runs) ++repeats[run.cost];
  for (const CallCosts::Run& run : costs.runs) {
    const auto unlisted = repeats.extract(run.cost);
    if (!unlisted) continue;
    for (const StepCost& step : run.cost->steps) {
      result.kernels.push_back(kernel_of(step, unlisted.mapped(), ceilings));
    }
    result.weight_bytes += run.cost->weight_bytes;
    result.activation_bytes = std::max(result.activation_bytes, run.cost->arena_bytes);
  }
}

std::vector<Explanation::Wait> waits_in(const CallCosts& costs) {
  std::vector<Explanation::Wait> waits;
  std::map<const onnx::Node*, size_t> places;
  for (const CallCosts::Run& run : costs.runs) {
    if (run.cause == nullptr) continue;
    const auto [place, is_new] = places.try_emplace(run.cause, waits.size());
    if (is_new) waits.push_back({run.cause->name, run.cause->type});
    ++waits[place->second].times;
  }
  return waits;
}

double batch_gain(const Subject& subject, double call) {
  if (call > kLongestCallToBatch) return 0;
  const std::vector<NamedTensors> feeds(static_cast<size_t>(std::clamp(0.02 / call, 16.0, 512.0)),
                                        subject.feed);
  std::vector<double> seconds(4);  // The first compiles.
  try {
    for (double& each : seconds) each = seconds_of([&] { subject.session.run_many(feeds); });
  } catch (const OutOfMemory&) {
    return 0;
  }
  subject.session.run(subject.feed);  // With "auto", the batch may have gone to another device.
  return call * static_cast<double>(feeds.size()) / std::ranges::min(seconds);
}

std::string reason_for(const Session& session, const Options& options) {
  if (!session.device_reason().empty()) return session.device_reason();
  return options.device != "auto" ? "it was asked for"
                                  : "there is a GPU, and the call is not too small for it";
}

}  // namespace

Explanation explain(const Subject& subject, double seconds) {
  Explanation result{.device = subject.session.device(),
                     .device_reason = reason_for(subject.session, subject.options),
                     .nodes = count_nodes(subject.plan.main),
                     .first_call = subject.first_call,
                     .kernels_compiled = subject.session.stats().kernel_compiles};
  result.inputs = onnx::feed_lines(subject.feed);
  time_calls(subject, seconds, result);
  result.batch_gain = batch_gain(subject, result.call);

  const Ceilings ceilings =
      ceilings_of({result.device, subject.options.precision, subject.options.threads});
  result.bytes_per_second = ceilings.bytes_per_second;
  result.flops_per_second = ceilings.flops_per_second;
  list_kernels(subject.costs, ceilings, result);
  if (result.device != "cpu") result.waits = waits_in(subject.costs);
  result.verdict = verdict_on(result);
  return result;
}

}  // namespace hotloop::runtime
