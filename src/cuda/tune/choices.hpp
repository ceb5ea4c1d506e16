// Decides which variant runs each step: as a switch says, else as tuning found, else the usual.
#pragma once

#include <vector>

#include <mutex>
#include "cuda/replay/compiled_program.hpp"
#include "cuda/tune/winners.hpp"

namespace hotloop::cuda {

/// Safe to use from several threads at once.
class Chooser {
 public:
  Chooser(const CompiledProgram& program, Winners& winners)
      : program_(program), winners_(winners) {}

  /// Looking up each step's winner takes longer than a small call. The choices of the program's
  /// `latest` call spare that, at sizes that have not been tuned.
  Choices choose(Symbols symbols, const Choices* latest = nullptr);

  /// Makes `choose` give these, in later processes too, and for equal steps of other programs
  /// at the same symbols.
  void store(Symbols symbols, const Choices& choices);

 private:
  std::vector<Choice> usual_choices(Symbols symbols);
  void apply_winners(Symbols symbols, bool were_tuned, Choices& choices) const;

  const CompiledProgram& program_;
  Winners& winners_;

  std::mutex mutex_;
  std::vector<std::vector<Choice>> earlier_;  ///< What `usual_choices` has given, oldest first.
  double fixed_cycles_ = 0;                   ///< Of the steps that no size changes.
};

/// Stands for the device, and for the code and the sizes that a choice would run. Steps that do the
/// same work on different buffers have the same signature.
Digest signature_of(const CompiledProgram& program, size_t step, Symbols symbols,
                    Choice choice = {});

/// Such as "3", "usual" or "library 0".
std::string str(Choice choice);

}  // namespace hotloop::cuda
