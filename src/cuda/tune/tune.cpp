#include "cuda/tune/tune.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/fail.hpp"
#include "base/interrupt.hpp"
#include "base/stopwatch.hpp"
#include "cpu/threads.hpp"
#include "cuda/tune/choices.hpp"
#include "cuda/tune/result_check.hpp"

namespace hotloop::cuda {
namespace {

// Seconds from the start by which each stage must end.
constexpr double kCompilingEnds = 14;
constexpr double kHeatsEnd = 21;
constexpr double kFinalsEnd = 25;

// Microseconds. A longer step or graph has more noise in it than its finalists have differences.
constexpr double kLongestFinalist = 40;
constexpr double kLongestFinalGraph = 2500;
constexpr size_t kMostFinalists = 8;

struct Candidate {
  Choice choice;
  Task task;                ///< For the race's first step.
  bool compiled = false;    ///< Whether there was time to try.
  double alone = INFINITY;  ///< Microseconds.
};

/// Steps that do the same work, and their variants.
struct Race {
  std::vector<size_t> steps;
  std::vector<Candidate> candidates;  ///< Variant 0 is first until they have been timed.
  bool has_run = false;
};

std::vector<Race> races_of(const CompiledProgram& program, Symbols symbols) {
  std::vector<Race> races;
  std::map<Digest, size_t> by_signature;
  for (const size_t index : program.running_steps(symbols)) {
    const CompiledStep& step = program.steps()[index];
    if (!step.library && step.own->variants(symbols) < 2) continue;
    const auto [entry, is_new] =
        by_signature.try_emplace(signature_of(program, index, symbols), races.size());
    if (is_new) {
      Race& race = races.emplace_back();
      for (const bool library : {false, true}) {
        const size_t count =
            library && !step.library ? 0 : step.kernels({library}).variants(symbols);
        for (size_t variant = 0; variant < count; ++variant)
          race.candidates.push_back({{library, variant}});
      }
    }
    races[entry->second].steps.push_back(index);
  }
  return races;
}

/// Enough for whichever candidate wins.
std::vector<size_t> largest_workspaces(const CompiledProgram& program, Symbols symbols,
                                       const std::vector<Race>& races) {
  auto bytes = program.workspace_bytes(symbols, std::vector<Choice>(program.steps().size()));
  for (const Race& race : races) {
    for (const size_t step : race.steps) {
      for (const Candidate& candidate : race.candidates) {
        const StepKernels& kernels = program.steps()[step].kernels(candidate.choice);
        if (candidate.choice.variant >= kernels.variants(symbols)) continue;
        bytes[step] =
            std::max(bytes[step], kernels.workspace_bytes(symbols, candidate.choice.variant));
      }
    }
  }
  return bytes;
}

class Tuner {
 public:
  Tuner(const CompiledProgram& program, const Call& call, ExecutionContext& context)
      : program_(program),
        runtime_(program.runtime()),
        symbols_(call.symbols),
        progress_(call.progress),
        context_(context),
        races_(races_of(program, symbols_)),
        trial_(program, call, largest_workspaces(program, symbols_, races_), context),
        choices_{std::vector<Choice>(program.steps().size()), runtime_.switches.arrangement} {}

  Choices run() {
    compile();
    const double compiled = seconds();
    run_heats();
    const double heats = seconds();
    if (!program_.is_too_long(symbols_)) run_finals();
    trial_.report(
        fmt::format("tuned {} kinds of step: compiled by {:.1f} s, timed alone by {:.1f} s, done "
                    "by {:.1f} s\n\n",
                    races_.size(), compiled, heats, seconds()));
    return choices_;
  }

 private:
  double seconds() const { return watch_.seconds(); }

  void announce(std::string_view stage, size_t done, size_t all) const {
    allow_interrupt();
    if (progress_ != nullptr && *progress_) {
      (*progress_)(stage, static_cast<double>(done) / static_cast<double>(all));
    }
  }

  /// Takes the candidates in order of their emitters' preference, so the likeliest are sure of
  /// time.
  void compile() {
    std::vector<Candidate*> waiting;
    std::vector<Task> batch;
    std::set<Digest> sources;
    for (Race& race : races_) {
      for (Candidate& candidate : race.candidates) {
        candidate.task = program_.task(race.steps[0], symbols_, candidate.choice, trial_.layout());
        waiting.push_back(&candidate);
      }
    }
    std::ranges::stable_sort(waiting, {},
                             [](const Candidate* candidate) { return candidate->choice.variant; });
    for (const size_t step : program_.running_steps(symbols_))
      batch.push_back(program_.task(step, symbols_, {}, trial_.layout()));
    for (auto next = waiting.begin(); next != waiting.end() && seconds() < kCompilingEnds;
         batch.clear()) {
      announce("compiling candidates", next - waiting.begin(), waiting.size());
      for (const size_t enough = sources.size() + 3 * cpu::usable_cores();
           next != waiting.end() && sources.size() < enough; ++next) {
        batch.push_back((*next)->task);
        (*next)->compiled = true;
        for (const Launch& launch : batch.back().launches) {
          sources.insert(launch.source->digest);
        }
      }
      try {
        runtime_.jit.load(batch);
      } catch (const Error&) {
        continue;  // Its heat will fail again, and say so.
      }
    }
  }

  /// Runs the program with its first variants, and stops at each race on the way.
  void run_heats() {
    std::map<size_t, Race*> by_step;
    for (Race& race : races_) by_step[race.steps[0]] = &race;
    program_.for_each_run(symbols_, [&](size_t step, Symbols symbols) {
      if (by_step.empty()) return;
      const Task reference = trial_.task(step, symbols, {});
      if (const auto race = by_step.extract(step); race && seconds() < kHeatsEnd) {
        announce("timing each alone", races_.size() - by_step.size(), races_.size());
        run_heat(*race.mapped(), reference);
      }
      trial_.start(reference);
    });
  }

  void run_heat(Race& race, const Task& reference) {
    const size_t step = race.steps[0];
    std::string text =
        fmt::format("race of step {} and {} like it | {}\n", step, race.steps.size() - 1,
                    summary_of(program_.steps()[step].step->origins));
    ResultCheck check(program_, step, reference, trial_, context_);
    for (Candidate& candidate : race.candidates) {
      if (!candidate.compiled || candidate.task.launches.empty()) continue;
      const std::string name =
          fmt::format("variant {}, {}", str(candidate.choice), str(candidate.task.launches[0]));
      try {
        runtime_.jit.load({&candidate.task, 1});
        check.verify(candidate.task);
        candidate.alone = trial_.time_alone(candidate.task);
        text += fmt::format("  {:9.2f} us  {}\n", candidate.alone, name);
      } catch (const Error& error) {
        const bool is_fatal =
            driver().cuStreamSynchronize.attempt(context_.stream()) != CUDA_SUCCESS;
        if (is_fatal || runtime_.switches.strict)
          fail<DeviceError>("{}{}: {}", text, name, error.what());
        text += fmt::format("    rejected    {}: {}\n", name, error.what());
      }
    }
    check.restore();
    context_.wait();
    trial_.report(text);

    std::ranges::stable_sort(race.candidates, {}, &Candidate::alone);
    race.has_run = std::isfinite(race.candidates[0].alone);
    if (race.has_run) select(race, race.candidates[0].choice);
  }

  /// Steps that are alike to hotloop's kernels may not be so to a library.
  void select(const Race& race, Choice choice) {
    for (const size_t step : race.steps) {
      const bool exists =
          choice.variant < program_.steps()[step].kernels(choice).variants(symbols_);
      choices_.steps[step] = exists ? choice : Choice{};
    }
  }

  /// The time of the whole program with the present choices.
  double time_graph() {
    size_t next = 0;
    program_.for_each_run(symbols_, [&](size_t step, Symbols symbols) {
      const Choice choice = choices_.steps[step];
      if (next == tasks_.size()) {
        tasks_.push_back(trial_.task(step, symbols, choice));
        task_choices_.push_back(choice);
      } else if (std::exchange(task_choices_[next], choice) != choice) {
        tasks_[next] = trial_.task(step, symbols, choice);
      }
      ++next;
    });
    const auto runs = static_cast<size_t>(std::clamp(6000 / latest_, 3.0, 31.0));
    latest_ = std::max(trial_.latency(tasks_, choices_.arrangement, runs), 1.0);
    return latest_;
  }

  /// Keeps the change that `make` makes to the choices only if the graph gets clearly faster.
  void try_change(double& best, const std::function<void()>& make) {
    if (seconds() > kFinalsEnd) return;
    const Choices before = choices_;
    make();
    const double needed = best - std::max(0.2, best * (best > kLongestFinalGraph ? 1e-2 : 1e-3));
    // The second timing keeps a lucky first one from winning.
    if (time_graph() < needed && time_graph() < needed) {
      best = latest_;
    } else {
      choices_ = before;
    }
  }

  void run_final(const Race& race) {
    const double fastest = race.candidates[0].alone;
    if (!race.has_run || fastest > kLongestFinalist || seconds() > kFinalsEnd) return;
    double best = time_graph();
    for (size_t place = 0; place < race.candidates.size(); ++place) {
      const Candidate& candidate = race.candidates[place];
      const bool is_close = place < kMostFinalists && candidate.alone < 1.4 * fastest + 1.5;
      if ((is_close || candidate.choice == Choice{}) &&
          candidate.choice != choices_.steps[race.steps[0]]) {
        try_change(best, [&] { select(race, candidate.choice); });
      }
    }
  }

  void race_arrangements() {
    double best = time_graph();
    for (const auto feature :
         {&Arrangement::branches, &Arrangement::carveout, &Arrangement::overlap}) {
      if (choices_.arrangement.*feature)
        try_change(best, [&] { choices_.arrangement.*feature = false; });
    }
  }

  void run_finals() {
    double best = time_graph();
    const double after_heats = best;
    // Those that are fastest alone may crowd each other out, which first variants allow for.
    try_change(best, [&] { std::ranges::fill(choices_.steps, Choice{}); });
    const double with_first_variants = latest_;
    const size_t finals = best < kLongestFinalGraph ? 2 * races_.size() : 0;
    for (size_t turn = 0; turn < finals; ++turn) {
      announce("timing the best in place", turn, finals);
      run_final(races_[turn % races_.size()]);
    }
    race_arrangements();
    const auto [branches, overlap, carveout] = choices_.arrangement;
    trial_.report(fmt::format(
        "graph: {:.1f} us with the fastest alone, {:.1f} with the fastest in place, {:.1f} with "
        "first variants; branches {}, overlap {}, carveout {}\n",
        after_heats, time_graph(), with_first_variants, branches, overlap, carveout));
  }

  Stopwatch watch_;
  const CompiledProgram& program_;
  Runtime& runtime_;
  Symbols symbols_;
  const Progress* progress_;
  ExecutionContext& context_;
  std::vector<Race> races_;
  TrialRun trial_;
  Choices choices_;

  std::vector<Task> tasks_;  ///< The graph that was timed last, and what each task was made with.
  std::vector<Choice> task_choices_;
  double latest_ = INFINITY;
};

}  // namespace

Choices tune(const CompiledProgram& program, const Call& call, ExecutionContext& context) {
  return Tuner(program, call, context).run();
}

}  // namespace hotloop::cuda
