// Recognises a loop as a recurrence: each iteration multiplies one state by fixed weights, and
// then treats every unit of every row on its own. LSTM, GRU and their spelled-out forms are such.
#pragma once

#include <optional>
#include <vector>

#include "program/program.hpp"

namespace hotloop {

struct Cell {
  /// A [units, units] block of some weights, which the fed state is multiplied by.
  struct Gate {
    View weights;
    size_t product;  ///< The instruction that stands for the result.
  };

  struct State {
    size_t load;  ///< The instruction that reads it.
    Store next;

    /// The step before the loop that fills it with one value, if the cell starts from that value
    /// itself. Its load is then a Literal.
    const Kernel* fill = nullptr;
  };

  /// The whole iteration. Its axes are the row, the unit and the iteration. It stores no state, and
  /// its loads other than the states' read what the loop never writes.
  Kernel kernel;

  std::vector<Gate> gates;
  std::vector<State> states;
  size_t fed = 0;      ///< The state that is multiplied.
  bool exact = false;  ///< As in MatMulStep, of any of its products.

  const ir::Dim& rows() const { return kernel.outer[0]; }
  int64_t units() const { return kernel.outer[1].constant(); }
  const ir::Dim& trips() const { return kernel.outer[2]; }
};

inline bool is_fill(const Kernel& kernel) {
  return kernel.instructions.size() == 1 && kernel.stores.size() == 1 &&
         kernel.instructions[0].kind == Instruction::Kind::Literal;
}

std::optional<Cell> as_cell(const LoopStep& loop, const Program& program);

}  // namespace hotloop
