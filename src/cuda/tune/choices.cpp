#include "cuda/tune/choices.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <sstream>

namespace hotloop::cuda {
namespace {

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
  return (!choice.library || step.library) && choice.variant < step.variants(choice).count(symbols);
}

bool has_rivals(const CompiledStep& step, Symbols symbols) {
  return step.own && (step.library || step.own->count(symbols) > 1);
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

/// Unless these sizes were tuned, only the steps that no size changes can have winners.
void apply_winners(const CompiledProgram& program, Symbols symbols, bool were_tuned,
                   Choices& choices) {
  const Winners& winners = program.runtime().winners;
  const std::vector<Digest> keys = keys_of(program, symbols, were_tuned);
  std::map<Digest, std::optional<std::string>> records;
  for (size_t step = 0; step < choices.steps.size(); ++step) {
    if (keys[step] == Digest{}) continue;
    const auto [record, is_new] = records.try_emplace(keys[step]);
    if (is_new) record->second = winners.find(keys[step]);
    if (record->second) choices.steps[step] = read_choice(*record->second, program, step, symbols);
  }
  if (const auto record = winners.find(keys.back())) {
    Arrangement tuned;
    std::istringstream(*record) >> tuned.branches >> tuned.overlap >> tuned.carveout;
    choices.arrangement.branches &= tuned.branches;
    choices.arrangement.overlap &= tuned.overlap;
    choices.arrangement.carveout &= tuned.carveout;
  }
}

/// Takes over what was chosen for the steps that no size changes.
void carry_over(const Choices& latest, const CompiledProgram& program, Choices& choices) {
  for (size_t step = 0; step < choices.steps.size(); ++step) {
    if (!program.steps()[step].uses_symbols) choices.steps[step] = latest.steps[step];
  }
}

void apply_switches(const CompiledStep& step, const Switches& switches, Symbols symbols,
                    Choice& choice) {
  if (switches.libraries == Switches::Libraries::Always && !choice.library &&
      exists(step, symbols, {.library = true})) {
    choice = {.library = true};
  }
  if (switches.variant && step.own) {
    choice.variant = *switches.variant % std::max<size_t>(step.variants(choice).count(symbols), 1);
  }
}

}  // namespace

std::string str(Choice choice) {
  if (choice.variant >= kFirstLastingVariant) return "usual";
  return fmt::format("{}{}", choice.library ? "library " : "", choice.variant);
}

Digest signature_of(const CompiledProgram& program, size_t step, Symbols symbols, Choice choice) {
  const Runtime& runtime = program.runtime();
  const std::vector<uint64_t> nowhere(program.program().buffers.size());
  std::string text = runtime.device.info().name;
  for (const Operation& operation :
       program.steps()[step].variants(choice).operations(symbols, choice.variant, {nowhere})) {
    const Launch& launch = operation.launch;
    text += operation.name();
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

Choices choose(const CompiledProgram& program, Symbols symbols, const Choices* latest) {
  const Runtime& runtime = program.runtime();
  Choices choices{program.usual_choices(symbols), runtime.switches.arrangement};
  const bool were_tuned = runtime.winners.find(key_of_sizes(symbols)).has_value();
  if (latest != nullptr && !were_tuned) {
    carry_over(*latest, program, choices);
  } else if (runtime.winners.may_have_any()) {
    apply_winners(program, symbols, were_tuned, choices);
  }
  for (size_t step = 0; step < choices.steps.size(); ++step) {
    apply_switches(program.steps()[step], runtime.switches, symbols, choices.steps[step]);
  }
  return choices;
}

void store_choices(const CompiledProgram& program, Symbols symbols, const Choices& choices) {
  Winners& winners = program.runtime().winners;
  const std::vector<Digest> keys = keys_of(program, symbols);
  for (size_t step = 0; step < choices.steps.size(); ++step) {
    if (!has_rivals(program.steps()[step], symbols)) continue;
    const Choice choice = choices.steps[step];
    winners.store(keys[step], fmt::format("{:d} {} {}", choice.library, choice.variant,
                                          str(signature_of(program, step, symbols, choice))));
  }
  const auto [branches, overlap, carveout] = choices.arrangement;
  winners.store(keys.back(), fmt::format("{:d} {:d} {:d}", branches, overlap, carveout));
  winners.store(key_of_sizes(symbols), "tuned");
}

}  // namespace hotloop::cuda
