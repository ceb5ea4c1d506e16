#include "program/verify.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "ir/shape.hpp"
#include "program/costs.hpp"

namespace hotloop {
namespace {

using ir::AtomKind;

class StepRules {
 public:
  StepRules(const Program& program, const Step& step) : program_(program), step_(step) {}

  /// `is_filled` says which buffers hold something, and is brought up to date.
  void check_buffers(std::vector<bool>& is_filled) const {
    const auto [reads, writes] = accesses_of(step_);
    for (const BufferId id : writes) {
      const Buffer::Kind kind = buffer(id).kind;
      require(kind != Buffer::Kind::Input && kind != Buffer::Kind::Constant,
              "inputs and constants are not written");
    }
    for (const BufferId id : reads) {
      require(buffer(id).count.hint() == 0 || is_filled[id],
              "a buffer is written before it is read");
    }
    for (const BufferId id : writes) is_filled[id] = true;
  }

  void check_code(const Kernel& kernel) const {
    const bool runs =
        ir::count_of(kernel.outer).hint() > 0 && ir::count_of(kernel.inner).hint() > 0;
    for (size_t position = 0; position < kernel.instructions.size(); ++position) {
      const Instruction& instruction = kernel.instructions[position];
      for (const size_t operand : instruction.operands) {
        require(operand < position, "an operand comes before its user");
      }
      require(instruction.kind != Instruction::Kind::Product ||
                  !std::holds_alternative<Kernel>(step_.work),
              "only an epilogue has a product");
      if (instruction.kind == Instruction::Kind::Load) {
        check_access(instruction.buffer, instruction.dtype, instruction.index, runs);
      }
    }
    for (const Store& store : kernel.stores) {
      require(store.value < kernel.instructions.size(), "a store's value exists");
      check_access(store.buffer, kernel.instructions[store.value].dtype, store.offset, runs);
    }
  }

 private:
  void require(bool holds, const char* rule) const {
    if (holds) return;
    fail<Error>("internal error: in the {} step of {}, expected that {}; please report this",
                kind_of(step_), summary_of(step_.origins), rule);
  }

  const Buffer& buffer(BufferId id) const {
    require(id < program_.buffers.size(), "a buffer exists");
    return program_.buffers[id];
  }

  void check_access(BufferId id, DType dtype, const ir::Dim& offset, bool runs) const {
    require(size_of(buffer(id).dtype) == size_of(dtype), "an access is as wide as an element");
    // What data or a loop's counter decides may never happen.
    if (!runs || offset.mentions(AtomKind::Gathered) || offset.mentions(AtomKind::Iteration))
      return;
    for (const bool last : {false, true}) {
      const auto corner = [&](const ir::Atom& atom) -> std::optional<ir::Dim> {
        if (atom.kind != AtomKind::Axis) return std::nullopt;
        return last ? atom.operands[0].hint() - 1 : 0;
      };
      const int64_t place = offset.substitute(corner).hint();
      require(place >= 0 && place < buffer(id).count.hint(), "an offset lies in its buffer");
    }
  }

  const Program& program_;
  const Step& step_;
};

}  // namespace

void verify(const Program& program) {
  std::vector<bool> is_filled;
  for (const Buffer& buffer : program.buffers) {
    is_filled.push_back(buffer.kind != Buffer::Kind::Output &&
                        buffer.kind != Buffer::Kind::Temporary);
  }
  const auto check = [&](const Step& step) {
    const StepRules rules(program, step);
    rules.check_buffers(is_filled);
    if (const Kernel* kernel = kernel_of(step)) rules.check_code(*kernel);
  };
  for (const Step* step : all_steps(program)) {
    if (std::holds_alternative<LoopStep>(step->work)) continue;
    if (const auto* attention = std::get_if<AttentionStep>(&step->work)) {
      for (const Kernel& kernel : attention->prologues) check({kernel, step->origins});
    }
    check(*step);
  }
  for (const Port& output : program.outputs) {
    ensure(is_filled.at(output.buffer) || ir::count_of(output.shape).hint() == 0,
           "every output is written");
  }
}

}  // namespace hotloop
