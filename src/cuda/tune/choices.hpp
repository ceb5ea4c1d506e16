// Decides which variant runs each step: as a switch says, else as tuning found, else the usual.
#pragma once

#include <vector>

#include "cuda/replay/compiled_program.hpp"

namespace hotloop::cuda {

struct Choices {
  std::vector<Choice> steps;
  Arrangement arrangement;

  bool operator==(const Choices&) const = default;
};

/// Looking up each step's winner takes longer than a small call. The choices of the program's
/// `latest` call spare that, at sizes that have not been tuned.
Choices choose(const CompiledProgram& program, Symbols symbols, const Choices* latest = nullptr);

/// Makes `choose` give these, in later processes too, and for equal steps of other programs
/// at the same symbols.
void store_choices(const CompiledProgram& program, Symbols symbols, const Choices& choices);

/// Stands for the device, and for the code and the sizes that a choice would run. Steps that do the
/// same work on different buffers have the same signature.
Digest signature_of(const CompiledProgram& program, size_t step, Symbols symbols,
                    Choice choice = {});

/// Such as "3", "usual" or "library 0".
std::string str(Choice choice);

}  // namespace hotloop::cuda
