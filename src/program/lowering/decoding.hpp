// Joins the short steps of a decoder's layer, for a target on which each launch costs more than the
// work in it.
#pragma once

#include "program/program.hpp"

namespace hotloop::lowering {

/// Makes twins of neighbouring products that have the same prologue. Gives attention, as its
/// prologues, the kernels just before it that make its queries and extend its cache in place.
void join_decoding_steps(Program& program);

}  // namespace hotloop::lowering
