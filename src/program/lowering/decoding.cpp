#include "program/lowering/decoding.hpp"

#include <algorithm>

#include "ir/shape.hpp"

namespace hotloop::lowering {
namespace {

using Kind = Instruction::Kind;

bool contains(const std::vector<BufferId>& buffers, BufferId id) {
  return std::ranges::count(buffers, id) > 0;
}

/// One epilogue for both products. Nothing if the second reads what the first stores elsewhere
/// than at its own point.
std::optional<Kernel> joined_epilogues(Kernel first, const Kernel& second) {
  std::vector<size_t> moved;
  for (Instruction instruction : second.instructions) {
    for (size_t& operand : instruction.operands) operand = moved[operand];
    if (instruction.kind == Kind::Product) instruction.bits = 1;
    const auto store = std::ranges::find(first.stores, instruction.buffer, &Store::buffer);
    if (instruction.kind != Kind::Load || store == first.stores.end()) {
      moved.push_back(first.instructions.size());
      first.instructions.push_back(std::move(instruction));
    } else if (instruction.operands.empty() && instruction.index.same(store->offset)) {
      moved.push_back(store->value);
    } else {
      return std::nullopt;
    }
  }
  for (Store store : second.stores) {
    store.value = moved[store.value];
    if (store.gathered) store.gathered = moved[*store.gathered];
    first.stores.push_back(std::move(store));
  }
  return first;
}

class Joiner {
 public:
  explicit Joiner(Program& program) : program_(program), readers_(program.buffers.size()) {
    for (const Step& step : program.steps) {
      for (const BufferId id : accesses_of(step).reads) ++readers_[id];
    }
  }

  /// Moves the work of `earlier` into the step that follows it, if that can be done.
  bool join(const Step& earlier, Step& step) {
    if (auto* attention = std::get_if<AttentionStep>(&step.work)) {
      const auto* kernel = std::get_if<Kernel>(&earlier.work);
      return kernel != nullptr && add_prologue(*kernel, *attention);
    }
    const auto* first = std::get_if<MatMulStep>(&earlier.work);
    auto* second = std::get_if<MatMulStep>(&step.work);
    return first != nullptr && second != nullptr && are_alike(*first, *second) &&
           make_twins(*first, *second);
  }

 private:
  bool are_alike(const MatMulStep& a, const MatMulStep& b) const {
    const auto format = [&](const MatMulStep& step) {
      const Packing packing = step.packing.value_or(Packing{0, 0, step.b.buffer});
      return std::tuple(packing.bits, packing.block, packing.zeros.has_value(),
                        program_.buffers[packing.scales].dtype,
                        program_.buffers[packing.zeros.value_or(packing.scales)].dtype);
    };
    return a.prologue && b.prologue && !a.twin && !b.twin && a.a.buffer == b.a.buffer &&
           a.columns.same(b.columns) && ir::same(a.b.strides, b.b.strides) &&
           format(a) == format(b);
  }

  bool make_twins(MatMulStep first, MatMulStep& second) {
    std::optional<Kernel> epilogue = joined_epilogues(first.epilogue, second.epilogue);
    if (!epilogue) return false;
    for (const BufferId id : accesses_of({second.epilogue}).reads) {
      Buffer& buffer = program_.buffers[id];
      if (readers_[id] > 1 || buffer.kind != Buffer::Kind::Temporary) continue;
      const auto is_there = [&](const Store& store) { return store.buffer == id; };
      if (std::erase_if(epilogue->stores, is_there) > 0) buffer.count = 0;
    }
    first.epilogue = std::move(*epilogue);
    first.twin = Twin{second.b, second.packing};
    second = std::move(first);
    return true;
  }

  bool add_prologue(const Kernel& kernel, AttentionStep& step) const {
    if (program_.buffers[step.keys.buffer].kind != Buffer::Kind::State || !kernel.inner.empty() ||
        kernel.outer.empty() || program_.is_bounded(ir::count_of(kernel.outer))) {
      return false;
    }
    const auto [reads, writes] = accesses_of({kernel});
    const std::vector operands = {step.queries.buffer, step.keys.buffer, step.values.buffer};
    const auto is_operand = [&](BufferId id) { return contains(operands, id); };
    if (!std::ranges::all_of(writes, is_operand) || std::ranges::any_of(reads, is_operand))
      return false;
    step.prologues.push_back(kernel);
    return true;
  }

  Program& program_;
  std::vector<int> readers_;  ///< The steps that read each buffer.
};

}  // namespace

void join_decoding_steps(Program& program) {
  Joiner joiner(program);
  std::vector<Step> steps;
  for (Step& step : program.steps) {
    while (!steps.empty() && joiner.join(steps.back(), step)) {
      for (const std::string& origin : steps.back().origins) {
        if (std::ranges::count(step.origins, origin) == 0) step.origins.push_back(origin);
      }
      steps.pop_back();
    }
    steps.push_back(std::move(step));
  }
  program.steps = std::move(steps);
}

}  // namespace hotloop::lowering
