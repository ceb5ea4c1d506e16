// When a half is rounded. Kernels compute halves in float32, and keep a result in float32 for the
// next operation unless they store it. So a square may pass 65504 on its way to a mean.
#pragma once

#include "ir/graph.hpp"

namespace hotloop::ir {

/// `x`, which every user sees rounded to its type. It is a Cast to the type that `x` already has.
/// Other types than halves are always rounded, and are returned as they are.
Value pinned(const Value& x);

}  // namespace hotloop::ir
