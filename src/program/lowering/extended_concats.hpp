// A densely connected network joins [a, b], then [a, b, c], and so on. These can share one buffer,
// into which each part is written once.
#pragma once

#include <unordered_map>

#include "program/lowering/roles.hpp"

namespace hotloop::lowering {

/// For each stored Concat, the longest one that starts with all its parts, if there is another.
std::unordered_map<ir::Value, ir::Value, ir::ValueHash> extended_concats(const ir::Values& nodes,
                                                                         const Roles& roles);

}  // namespace hotloop::lowering
