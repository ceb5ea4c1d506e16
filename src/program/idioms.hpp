// Short runs of instructions that stand for one operation.
#pragma once

#include <bit>
#include <optional>
#include <span>

#include "program/kernel.hpp"

namespace hotloop {

/// Whether `select` is `least < x ? x : least` with a literal `least`, as a quantiser writes it so
/// that NaN becomes the lowest code. Its operands 1 and 2 are then `x` and `least`.
inline bool raises_to_least(std::span<const Instruction> all, const Instruction& select) {
  if (select.op != ir::ScalarOp::Select || select.dtype != DType::Float32) return false;
  const Instruction& test = all[select.operands[0]];
  return test.kind == Instruction::Kind::Map && test.op == ir::ScalarOp::Less &&
         test.operands == std::vector{select.operands[2], select.operands[1]} &&
         all[select.operands[2]].kind == Instruction::Kind::Literal;
}

/// The position of `x`, if `sum` is `erf(x) + 1` in float32, as GELU has it.
inline std::optional<size_t> argument_of_one_plus_erf(std::span<const Instruction> all,
                                                      const Instruction& sum) {
  if (sum.op != ir::ScalarOp::Add || sum.dtype != DType::Float32) return std::nullopt;
  for (const size_t side : {0, 1}) {
    const Instruction& erf = all[sum.operands[side]];
    const Instruction& one = all[sum.operands[1 - side]];
    if (erf.kind == Instruction::Kind::Map && erf.op == ir::ScalarOp::Erf &&
        one.kind == Instruction::Kind::Literal && one.bits == std::bit_cast<uint32_t>(1.0F)) {
      return erf.operands[0];
    }
  }
  return std::nullopt;
}

}  // namespace hotloop
