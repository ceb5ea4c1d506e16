// From a graph of primitives to a program: the passes, then fusion, then layout.
#pragma once

#include "ir/graph.hpp"
#include "ir/target.hpp"
#include "program/program.hpp"

namespace hotloop {

/// May record guards. With HOTLOOP_DUMP set, writes each stage to that folder.
Program lower(ir::Graph graph, const Target& target);

}  // namespace hotloop
