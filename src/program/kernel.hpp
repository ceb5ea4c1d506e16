// A fused kernel: straight-line scalar code, run at every point of a domain.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/dim.hpp"
#include "ir/scalar_op.hpp"

namespace hotloop {

using BufferId = size_t;

struct Instruction {
  enum class Kind : uint8_t {
    Literal,  ///< `bits`.
    Index,    ///< `index`, as an int64.
    Load,     ///< The element of `buffer` at offset `index`.
    Product,  ///< In an epilogue, the float32 or int32 sum at this point. With `bits` of 1, the
              ///< twin's.
    Map,      ///< `op` of the operands.
    Reduce,   ///< The operand combined by `op` over the inner axes.
  };

  Kind kind;
  DType dtype;
  ir::ScalarOp op = ir::ScalarOp::Add;

  /// The positions of earlier instructions. Gathered coordinate `i` in a Load's or an Index's
  /// `index` is the value of operand `i`.
  std::vector<size_t> operands;

  ir::Dim index;
  BufferId buffer = 0;
  uint64_t bits = 0;
};

struct Store {
  BufferId buffer;
  ir::Dim offset;
  size_t value;  ///< The position of an instruction.
  /// The instruction that gives the offset's one gathered coordinate, if it has that.
  std::optional<size_t> gathered = {};
};

/// Axis ids count through the outer axes and then the inner ones; within each list, the last axis
/// is the one best walked fastest. The points of the outer axes are independent. An instruction
/// after a Reduce may use its result along the inner axes again, as softmax does. A store whose
/// offset mentions no inner axis happens once for each outer point. A kernel never loads an element
/// that it stores.
struct Kernel {
  ir::Shape outer;
  ir::Shape inner;
  std::vector<Instruction> instructions;
  std::vector<Store> stores;
};

/// Calls `visit` on every offset and index expression of the kernel.
void for_each_index(Kernel& kernel, const auto& visit) {
  for (Instruction& instruction : kernel.instructions) {
    if (instruction.index.is_indexed()) visit(instruction.index);
  }
  for (Store& store : kernel.stores) visit(store.offset);
}

/// Puts these expressions in the place of its axes.
inline void replace_axes(Kernel& kernel, const std::vector<ir::Dim>& axes) {
  for_each_index(kernel, [&](ir::Dim& index) { index = index.substitute(axes); });
}

}  // namespace hotloop
