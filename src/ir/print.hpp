// Graphs as text, a node a line.
#pragma once

#include <string>

#include "ir/graph.hpp"
#include "ir/symbols.hpp"

namespace hotloop::ir {

/// The primitive and all its attributes, but for a constant's elements.
std::string str(const Primitive& primitive);

std::string str(const Graph& graph);

/// Each symbol's value in the call being compiled, and then the guards.
std::string str(const SymbolTable& symbols);

}  // namespace hotloop::ir
