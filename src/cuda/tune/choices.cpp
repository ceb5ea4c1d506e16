#include "cuda/tune/choices.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "cuda/tune/sharing.hpp"

namespace hotloop::cuda {
namespace {

/// A new size takes an earlier one's kernels while they are at most this much slower than its own.
constexpr double kMostSlowdown = 1.3;
constexpr size_t kMostRemembered = 32;

/// `fixed` is the time of the steps that no size changes.
double cycles_with(const std::vector<Choice>& choices, const CompiledProgram& program,
                   Symbols symbols, double fixed) {
  for (size_t index = 0; index < choices.size(); ++index) {
    if (const CompiledStep& step = program.steps()[index]; step.own && step.uses_symbols) {
      fixed += kLaunchCycles + step.own->cycles(symbols, choices[index].variant);
    }
  }
  return fixed;
}

template <class Numbers>
void append(std::string& text, const Numbers& numbers) {
  text.append(reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(numbers[0]));
}

/// The signatures of all steps' first variants, and lastly one for the whole program. Unless `all`,
/// steps that use symbols are left out.
std::vector<Digest> keys_of(const CompiledProgram& program, Symbols symbols, bool all = true) {
  std::vector<Digest> keys(program.steps().size());
  for (size_t step = 0; step < keys.size(); ++step) {
    const CompiledStep& compiled = program.steps()[step];
    if (compiled.own && (all || !compiled.uses_symbols))
      keys[step] = signature_of(program, step, symbols);
  }
  keys.push_back(hotloop::digest_of(keys.data(), keys.size() * sizeof(Digest)));
  return keys;
}

/// Has a record if any program was ever tuned with these symbols.
Digest key_of_sizes(Symbols symbols) {
  return hotloop::digest_of(symbols.data(), symbols.size_bytes());
}

bool exists(const CompiledStep& step, Symbols symbols, Choice choice) {
  return (!choice.library || step.library) &&
         choice.variant < step.kernels(choice).variants(symbols);
}

bool has_rivals(const CompiledStep& step, Symbols symbols) {
  return step.own && (step.library || step.own->variants(symbols) > 1);
}

/// A record names the winner by its signature too, in case a new version numbers them differently.
Choice read_choice(const std::string& record, const CompiledProgram& program, size_t step,
                   Symbols symbols) {
  Choice choice;
  std::string signature;
  std::istringstream(record) >> choice.library >> choice.variant >> signature;
  const bool holds = exists(program.steps()[step], symbols, choice) &&
                     signature == str(signature_of(program, step, symbols, choice));
  return holds ? choice : Choice{};
}

void apply_switches(const CompiledStep& step, const Switches& switches, Symbols symbols,
                    Choice& choice) {
  if (switches.libraries == Switches::Libraries::Always && !choice.library &&
      exists(step, symbols, {.library = true})) {
    choice = {.library = true};
  }
  if (switches.variant && step.own) {
    choice.variant =
        *switches.variant % std::max<size_t>(step.kernels(choice).variants(symbols), 1);
  }
}

}  // namespace

std::string str(Choice choice) {
  if (choice.variant >= kFirstLastingVariant) return "usual";
  return fmt::format("{}{}", choice.library ? "library " : "", choice.variant);
}

Digest signature_of(const CompiledProgram& program, size_t step, Symbols symbols, Choice choice) {
  const Runtime& runtime = program.runtime();
  std::string text = runtime.device.info().name;
  for (const Launch& launch : program.unplaced_launches(step, symbols, choice)) {
    text += launch.name();
    append(text, std::array{runtime.jit.compiler().key_of(*launch.source)});
    append(text, launch.grid);
    append(text, launch.arguments);
    for (const TensorMap& map : launch.tensor_maps) {
      append(text, map.sizes);
      append(text, map.byte_strides);
      append(text, map.pixel_strides);
    }
  }
  return digest_of(text);
}

// Compiling a size's own kernels takes as long as a thousand calls, so it takes the choices of the
// earliest size that suits it. Then it also gives the same bits however often it is bound.
std::vector<Choice> Chooser::usual_choices(Symbols symbols) {
  std::vector<Choice> best(program_.steps().size());
  const std::lock_guard lock(mutex_);
  for (const CompiledStep& step : program_.steps()) {
    if (earlier_.empty() && step.own && !step.uses_symbols)
      fixed_cycles_ += kLaunchCycles + step.own->cycles(symbols, 0);
  }
  const double limit = kMostSlowdown * cycles_with(best, program_, symbols, fixed_cycles_);
  for (const std::vector<Choice>& choices : earlier_) {
    if (cycles_with(choices, program_, symbols, fixed_cycles_) <= limit) return choices;
  }
  if (earlier_.size() == kMostRemembered) return best;
  const std::vector<size_t> variants = variants_that_share_kernels(program_, symbols);
  for (size_t step = 0; step < best.size(); ++step) {
    if (const auto& own = program_.steps()[step].own)
      best[step].variant = own->lasting_variant(symbols, variants[step]);
  }
  return earlier_.emplace_back(std::move(best));
}

/// Unless these sizes were tuned, only the steps that no size changes can have winners.
void Chooser::apply_winners(Symbols symbols, bool were_tuned, Choices& choices) const {
  const std::vector<Digest> keys = keys_of(program_, symbols, were_tuned);
  std::map<Digest, std::optional<std::string>> records;
  for (size_t step = 0; step < choices.steps.size(); ++step) {
    if (keys[step] == Digest{}) continue;
    const auto [record, is_new] = records.try_emplace(keys[step]);
    if (is_new) record->second = winners_.find(keys[step]);
    if (record->second) choices.steps[step] = read_choice(*record->second, program_, step, symbols);
  }
  if (const auto record = winners_.find(keys.back())) {
    Arrangement tuned;
    std::istringstream(*record) >> tuned.branches >> tuned.overlap >> tuned.carveout;
    choices.arrangement.branches &= tuned.branches;
    choices.arrangement.overlap &= tuned.overlap;
    choices.arrangement.carveout &= tuned.carveout;
  }
}

Choices Chooser::choose(Symbols symbols, const Choices* latest) {
  const Runtime& runtime = program_.runtime();
  Choices choices{usual_choices(symbols), runtime.switches.arrangement};
  const bool were_tuned = winners_.find(key_of_sizes(symbols)).has_value();
  if (latest != nullptr && !were_tuned) {
    for (size_t step = 0; step < choices.steps.size(); ++step) {
      if (!program_.steps()[step].uses_symbols) choices.steps[step] = latest->steps[step];
    }
  } else if (winners_.may_have_any()) {
    apply_winners(symbols, were_tuned, choices);
  }
  for (size_t step = 0; step < choices.steps.size(); ++step) {
    apply_switches(program_.steps()[step], runtime.switches, symbols, choices.steps[step]);
  }
  return choices;
}

void Chooser::store(Symbols symbols, const Choices& choices) {
  const std::vector<Digest> keys = keys_of(program_, symbols);
  for (size_t step = 0; step < choices.steps.size(); ++step) {
    if (!has_rivals(program_.steps()[step], symbols)) continue;
    const Choice choice = choices.steps[step];
    winners_.store(keys[step], fmt::format("{:d} {} {}", choice.library, choice.variant,
                                           str(signature_of(program_, step, symbols, choice))));
  }
  const auto [branches, overlap, carveout] = choices.arrangement;
  winners_.store(keys.back(), fmt::format("{:d} {:d} {:d}", branches, overlap, carveout));
  winners_.store(key_of_sizes(symbols), "tuned");
}

}  // namespace hotloop::cuda
