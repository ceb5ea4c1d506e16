// Checks a graph against the contracts of graph.hpp. The tests do so after each pass.
#pragma once

#include <string_view>

#include "ir/graph.hpp"

namespace hotloop::ir {

/// Whether HOTLOOP_VERIFY is set to anything but 0.
bool is_verifying();

/// Throws an Error that names `stage`, the node and the broken rule. Sizes are compared by their
/// hints, so no guard is recorded.
void verify(const Graph& graph, std::string_view stage);

/// The same, and that the outputs have the types that they had `before` the stage.
void verify(const Graph& graph, const Graph& before, std::string_view stage);

}  // namespace hotloop::ir
