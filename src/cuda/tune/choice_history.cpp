#include "cuda/tune/choice_history.hpp"

#include "cuda/replay/compiled_program.hpp"

namespace hotloop::cuda {
namespace {

constexpr double kMostSlowdown = 1.3;
constexpr size_t kMostRemembered = 32;

/// What any kernel takes to start and to drain.
constexpr double kLeastCycles = 3000;

/// `fixed` is the time of the steps that no size changes.
double cycles_with(const std::vector<Choice>& choices, const CompiledProgram& program,
                   Symbols symbols, double fixed) {
  for (size_t index = 0; index < choices.size(); ++index) {
    if (const CompiledStep& step = program.steps()[index]; step.own && step.uses_symbols) {
      fixed += kLeastCycles + step.own->cycles(symbols, choices[index].variant);
    }
  }
  return fixed;
}

}  // namespace

std::vector<Choice> ChoiceHistory::choose(const CompiledProgram& program, Symbols symbols) {
  std::vector<Choice> best(program.steps().size());
  const std::lock_guard lock(mutex_);
  for (const CompiledStep& step : program.steps()) {
    if (earlier_.empty() && step.own && !step.uses_symbols)
      fixed_cycles_ += kLeastCycles + step.own->cycles(symbols, 0);
  }
  const double limit = kMostSlowdown * cycles_with(best, program, symbols, fixed_cycles_);
  for (const std::vector<Choice>& choices : earlier_) {
    if (cycles_with(choices, program, symbols, fixed_cycles_) <= limit) return choices;
  }
  if (earlier_.size() == kMostRemembered) return best;
  for (size_t step = 0; step < best.size(); ++step) {
    if (const auto& own = program.steps()[step].own) best[step].variant = own->lasting(symbols);
  }
  return earlier_.emplace_back(std::move(best));
}

}  // namespace hotloop::cuda
