// The loops that the tile interpreter calls. The common ones exist for each width of vector, and
// the widest that the processor has is picked at run time; the others are the evaluator's.
#pragma once

#include "ir/scalar_loops.hpp"

namespace hotloop::cpu {

/// As ir::map_loop, but each bit of `singles` marks an operand that is one element and not an
/// array. Null if there is no such loop, which cannot happen when `singles` is 0.
ir::MapLoop vector_map_loop(ir::ScalarOp op, DType result, DType operand, unsigned singles = 0);

/// The loop of `second(first(a, b), c)` in float32, for the few pairs that have one.
ir::MapLoop chained_loop(ir::ScalarOp first, ir::ScalarOp second, unsigned singles);

/// As ir::reduce_loop, for rows no longer than a tile: float32 is added in float32.
ir::RowLoop vector_reduce_loop(ir::ScalarOp combine, DType dtype);

/// As ir::prefix_loop, with the same results.
ir::PrefixLoop vector_prefix_loop(ir::ScalarOp combine, DType dtype);

}  // namespace hotloop::cpu
