// Host loops for every scalar operation and dtype, shared by the evaluator and the CPU back end.
#pragma once

#include <cstdint>

#include "ir/dim.hpp"
#include "ir/scalar_op.hpp"

namespace hotloop::ir {

/// Applies an operation to dense operands, of which the unused ones may be null. The result may be
/// an operand of the same element size. CheckIndex's loop throws its InputError.
using MapLoop = void (*)(void* result, const void* a, const void* b, const void* c, int64_t count);

/// `operand` is the dtype of the last operand.
MapLoop map_loop(ScalarOp op, DType result, DType operand);

/// The int64 loop of a FloorDiv, Mod, Min or Max atom.
MapLoop index_loop(AtomKind kind);

/// Combines along each row of a dense [rows, length] source, whose rows are not empty.
using RowLoop = void (*)(void* result, const void* source, int64_t rows, int64_t length);

/// Gives one element for each row. Both of these add floats in double.
RowLoop reduce_loop(ScalarOp combine, DType dtype);

/// Gives the running totals along the middle axis of a dense [rows, length, width] source.
using PrefixLoop = void (*)(void* result, const void* source, int64_t rows, int64_t length,
                            int64_t width);
PrefixLoop prefix_loop(ScalarOp combine, DType dtype);

}  // namespace hotloop::ir
