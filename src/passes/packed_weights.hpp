// Packs the quantised weights of a matmul whose other operand is a float.
#pragma once

#include "ir/composites.hpp"
#include "passes/coded.hpp"

namespace hotloop::passes {

/// `weights` are [depth, columns]. Nothing unless they are constant bytes, in blocks that suit.
std::optional<ir::PackedWeights> as_packed(const Coded& weights);

}  // namespace hotloop::passes
