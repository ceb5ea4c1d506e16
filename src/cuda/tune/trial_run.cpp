#include "cuda/tune/trial_run.hpp"

#include <algorithm>
#include <fstream>

#include "base/median.hpp"
#include "base/stopwatch.hpp"
#include "cuda/replay/graph.hpp"

namespace hotloop::cuda {
namespace {

constexpr size_t kMostRuns = 31;

}  // namespace

TrialRun::TrialRun(const CompiledProgram& program, const Call& call,
                   std::span<const size_t> workspace_bytes, ExecutionContext& context)
    : program_(program),
      runtime_(program.runtime()),
      context_(context),
      layout_(program.lay_out(call, workspace_bytes, context)),
      symbols_(call.symbols),
      events_(kMostRuns + 1) {
  for (OwnedEvent& event : events_) driver().cuEventCreate(event.receive(), CU_EVENT_DEFAULT);
  for (size_t input = 0; input < program.program().inputs.size(); ++input) {
    if (std::ranges::count(call.lasting_inputs, input) > 0) continue;
    context.send(layout_.addresses[program.program().inputs[input].buffer], call.inputs[input]);
  }
}

Task TrialRun::task(size_t step, Symbols symbols, Choice choice) const {
  Task task = program_.task(step, symbols, choice, layout_);
  runtime_.jit.load({&task, 1});
  return task;
}

void TrialRun::start(const Task& task) const {
  program_.send_live_sizes(symbols_, context_);
  for (const Launch& launch : task.launches) enqueue(launch, context_.stream());
}

double TrialRun::time(std::span<const Task> tasks, Arrangement arrangement, size_t runs) const {
  runs = std::clamp<size_t>(runs, 1, kMostRuns);
  program_.send_live_sizes(symbols_, context_);
  const Graph graph(tasks, arrangement, runtime_.capabilities, context_.stream());
  // Nothing waits between the launches, so the GPU does not idle. The first is not measured.
  for (size_t run = 0; run <= runs; ++run) {
    graph.launch(context_.stream());
    driver().cuEventRecord(events_[run].get(), context_.stream());
  }
  context_.wait();
  std::vector<float> milliseconds(runs);
  for (size_t run = 0; run < runs; ++run) {
    driver().cuEventElapsedTime(&milliseconds[run], events_[run].get(), events_[run + 1].get());
  }
  return 1e3 * median_of({milliseconds.begin(), milliseconds.end()});
}

double TrialRun::latency(std::span<const Task> tasks, Arrangement arrangement, size_t runs) const {
  program_.send_live_sizes(symbols_, context_);
  const Graph graph(tasks, arrangement, runtime_.capabilities, context_.stream());
  const auto call = [&] {
    const Stopwatch watch;
    graph.launch(context_.stream());
    context_.wait();
    return 1e6 * watch.seconds();
  };
  call();
  std::vector<double> microseconds(std::clamp<size_t>(runs, 1, kMostRuns));
  std::ranges::generate(microseconds, call);
  return median_of(std::move(microseconds));
}

double TrialRun::time_alone(const Task& task) const {
  constexpr double kSteadyMicroseconds = 300;
  constexpr double kMostRepeats = 32;
  Arrangement chain = runtime_.switches.arrangement;
  chain.branches = false;
  const double once = time({&task, 1}, chain, 1);
  if (once > 10 * kSteadyMicroseconds) return once;
  const auto repeats =
      static_cast<size_t>(std::clamp(kSteadyMicroseconds / std::max(once, 1.0), 1.0, kMostRepeats));
  return time(std::vector<Task>(repeats, task), chain, 5) / static_cast<double>(repeats);
}

void TrialRun::report(std::string_view text) const {
  const std::string& file = runtime_.switches.profile_file;
  if (!file.empty()) std::ofstream(file, std::ios::app) << text;
}

}  // namespace hotloop::cuda
