#include "cuda/tune/profile.hpp"

#include <fmt/core.h>

#include <map>

#include "base/interrupt.hpp"
#include "cuda/tune/trial_run.hpp"

namespace hotloop::cuda {
namespace {

/// The most GPU time, in microseconds, that may go to timing each step in its place.
constexpr double kInPlaceBudget = 1e6;

struct Row {
  size_t task;  ///< The first of its runs.
  size_t runs = 0;
  double alone = 0;
  std::optional<double> in_place;
};

/// What each step's first run adds to the graph of all that precedes it. Unlike its time alone,
/// this sees the true state of the L2 cache and the true overlap with its neighbours.
void time_in_place(const TrialRun& trial, std::span<const Task> tasks, Arrangement arrangement,
                   double total, std::map<size_t, Row>& rows) {
  const auto runs =
      static_cast<size_t>(kInPlaceBudget / (total + 1) / static_cast<double>(rows.size()));
  if (runs < 3) return;
  std::map<size_t, double> prefixes{{0, 0}};
  const auto time_of_first = [&](size_t count) {
    if (!prefixes.contains(count))
      prefixes[count] = trial.time(tasks.first(count), arrangement, runs);
    return prefixes[count];
  };
  for (auto& [step, row] : rows)
    row.in_place = time_of_first(row.task + 1) - time_of_first(row.task);
}

std::string str(const Task& task) {
  std::string text;
  for (const Launch& launch : task.launches) text += (text.empty() ? "" : " + ") + str(launch);
  return text;
}

struct Runs {
  std::vector<Task> tasks;     ///< Of a program that is too long, only each step's first.
  std::map<size_t, Row> rows;  ///< By step.
};

Runs time_each_step(const CompiledProgram& program, Symbols symbols, const Choices& choices,
                    const TrialRun& trial) {
  const bool is_too_long = program.is_too_long(symbols);
  Runs runs;
  program.for_each_run(symbols, [&](size_t step, Symbols current) {
    Row& row = runs.rows.try_emplace(step, Row{runs.tasks.size()}).first->second;
    if (++row.runs > 1 && is_too_long) return;
    runs.tasks.push_back(program.task(step, current, choices.steps[step], trial.layout()));
  });
  program.runtime().jit.load(runs.tasks);

  // A step is repeated where its inputs have just been made, so it sees real data.
  size_t next = 0;
  for (auto& [step, row] : runs.rows) {
    allow_interrupt();
    while (next < row.task) trial.start(runs.tasks[next++]);
    row.alone = trial.time_alone(runs.tasks[row.task]);
  }
  return runs;
}

}  // namespace

void profile(const CompiledProgram& program, const Call& call, const Choices& choices,
             ExecutionContext& context) {
  if (program.is_too_long(call.symbols)) return;
  const TrialRun trial(program, call, program.workspace_bytes(call.symbols, choices.steps),
                       context);
  Runs runs = time_each_step(program, call.symbols, choices, trial);
  const std::vector<Task>& tasks = runs.tasks;
  std::map<size_t, Row>& rows = runs.rows;
  if (tasks.empty()) return;

  double sum = 0;
  for (const auto& [step, row] : rows) sum += row.alone * static_cast<double>(row.runs);
  const auto time_with = [&](Arrangement arrangement) {
    return trial.latency(tasks, arrangement, static_cast<size_t>(5e4 / (sum + 1)));
  };
  const Arrangement chosen = choices.arrangement;
  const double total = time_with(chosen);
  time_in_place(trial, tasks, chosen, total, rows);

  std::string text = fmt::format(
      "graph of {} tasks: {:.1f} us; no-branches {:.1f}, no-overlap {:.1f}, no-carveout {:.1f}; "
      "steps alone {:.1f}; arena {:.1f} MB\n"
      "step  runs  alone us  in place  variant  kernels | origins\n",
      tasks.size(), total, time_with({false, chosen.overlap, chosen.carveout}),
      time_with({chosen.branches, false, chosen.carveout}),
      time_with({chosen.branches, chosen.overlap, false}), sum,
      static_cast<double>(trial.layout().arena.bytes) / 1e6);
  for (const auto& [step, row] : rows) {
    text += fmt::format("{:4} {:5} {:9.2f} {:>9} {:>8}  {} | {}\n", step, row.runs, row.alone,
                        row.in_place ? fmt::format("{:.2f}", *row.in_place) : "-",
                        str(choices.steps[step]), str(tasks[row.task]),
                        summary_of(program.steps()[step].step->origins));
  }
  trial.report(text + "\n");
}

ProgramCost cost_of(const CompiledProgram& program, const Call& call, const Choices& choices,
                    ExecutionContext& context) {
  const TrialRun trial(program, call, program.workspace_bytes(call.symbols, choices.steps),
                       context);
  const Runs runs = time_each_step(program, call.symbols, choices, trial);
  ProgramCost cost{.weight_bytes = weight_bytes_of(program.program(), call.symbols),
                   .arena_bytes = static_cast<int64_t>(trial.layout().arena.bytes)};
  for (const auto& [index, row] : runs.rows) {
    if (runs.tasks[row.task].launches.empty()) continue;
    StepCost step = work_of(program.program(), *program.steps()[index].step, call.symbols);
    if (choices.steps[index].library) step.name += " (library)";
    step.runs = static_cast<int64_t>(row.runs);
    step.seconds = row.alone / 1e6;
    cost.steps.push_back(std::move(step));
  }
  return cost;
}

}  // namespace hotloop::cuda
