// Estimates a call's working memory from its graph, without the cost of compiling it.
#pragma once

#include "ir/graph.hpp"

namespace hotloop::runtime {

/// The most bytes that are alive at once in the call that the graph was imported for, in tensors
/// whose size follows the inputs'. Views and pointwise work are taken to fuse with their users.
double working_bytes(const ir::Graph& graph);

}  // namespace hotloop::runtime
