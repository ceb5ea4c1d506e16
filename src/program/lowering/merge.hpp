// Fusion across memory: a kernel joins the one that wrote its input, if each point reads only what
// the same point wrote.
#pragma once

#include "program/lowering/logical_kernel.hpp"

namespace hotloop::lowering {

/// Adds `consumer` to `producer` and returns true, or changes nothing. Everything else that the
/// consumer reads must be ready before the producer runs.
bool merge_into(LogicalStep& producer, const LogicalKernel& consumer,
                const std::vector<Storage>& storages);

/// Adds `guest` to a kernel of the same domain that it does not depend on, where that saves a pass
/// over memory, or a launch for very little work. Returns whether it did.
bool merge_beside(LogicalStep& host, const LogicalKernel& guest,
                  const std::vector<Storage>& storages);

}  // namespace hotloop::lowering
