// Checks a program against the contracts of program.hpp and kernel.hpp.
#pragma once

#include "program/program.hpp"

namespace hotloop {

/// Throws an Error that names the step and the broken rule. Offsets are tried at the first and the
/// last point of their domain, with the sizes of the call being compiled.
void verify(const Program& program);

}  // namespace hotloop
