#include "program/lowering/keep_floats.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/dtype.hpp"
#include "program/lowering/kernel_edits.hpp"

namespace hotloop::lowering {
namespace {

using ir::ScalarOp;

bool applies(const Instruction& instruction, ScalarOp op) {
  return instruction.kind == Instruction::Kind::Map && instruction.op == op;
}

/// Writes the instructions anew, and knows for each half the float32 that it stands for, if any.
class Rewriter {
 public:
  explicit Rewriter(Kernel& kernel) : kernel_(kernel) {}

  void run() {
    const std::vector<Instruction> old = std::exchange(kernel_.instructions, {});
    for (const Instruction& instruction : old) {
      const bool is_stored = std::ranges::count(kernel_.stores, results_.size(), &Store::value) > 0;
      const Result result = rewrite(instruction);
      results_.push_back(is_stored ? Result{result.position} : result);
    }
    for_each_stored(kernel_, [&](size_t& position) { position = results_[position].position; });
  }

 private:
  struct Result {
    size_t position;
    std::optional<size_t> unrounded = {};
  };

  size_t add(Instruction instruction) {
    kernel_.instructions.push_back(std::move(instruction));
    return kernel_.instructions.size() - 1;
  }

  size_t add_float(ScalarOp op, std::vector<size_t> operands) {
    return add({Instruction::Kind::Map, DType::Float32, op, std::move(operands)});
  }

  size_t widened(const Result& half) {
    return half.unrounded ? *half.unrounded : add_float(ScalarOp::Cast, {half.position});
  }

  Result rewrite(Instruction instruction) {
    std::vector<Result> operands;
    for (size_t& operand : instruction.operands) {
      operand = operands.emplace_back(results_[operand]).position;
    }
    std::optional<size_t> unrounded;
    if (applies(instruction, ScalarOp::Cast)) {
      const Result& from = operands[0];
      const DType source = kernel_.instructions[from.position].dtype;
      if (source == instruction.dtype) return {from.position};
      if (instruction.dtype == DType::Float32 && from.unrounded) return {*from.unrounded};
      if (source == DType::Float32 && is_half(instruction.dtype)) unrounded = from.position;
    } else if (applies(instruction, ScalarOp::Select) &&
               (operands[1].unrounded || operands[2].unrounded)) {
      unrounded = add_float(ScalarOp::Select,
                            {operands[0].position, widened(operands[1]), widened(operands[2])});
    }
    return {add(std::move(instruction)), unrounded};
  }

  Kernel& kernel_;
  std::vector<Result> results_;  ///< Of the old instructions.
};

}  // namespace

void keep_floats(Kernel& kernel) {
  if (std::ranges::none_of(kernel.instructions, is_half, &Instruction::dtype)) return;
  Rewriter(kernel).run();
  drop_unused(kernel);
}

}  // namespace hotloop::lowering
