// The part of a recurrence's kernel that follows from the model.
#pragma once

#include "cuda/emit/code.hpp"
#include "program/cell.hpp"

namespace hotloop::cuda {

/// Writes the members that recurrence.cuh asks of a Problem: its loads, its step and its stores.
void write_cell(Code& code, const Cell& cell);

}  // namespace hotloop::cuda
