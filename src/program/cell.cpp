#include "program/cell.hpp"

#include <algorithm>
#include <map>

#include "ir/shape.hpp"

namespace hotloop {

using ir::AtomKind;
using ir::Dim;
using ir::Shape;
using Kind = Instruction::Kind;

namespace {

constexpr size_t kIterationAxis = 2;

size_t count_uses(const std::vector<Step>& steps, BufferId buffer, const LoopStep& except) {
  size_t uses = 0;
  for (const Step& step : steps) {
    if (const auto* loop = std::get_if<LoopStep>(&step.work)) {
      uses += loop == &except ? 0 : count_uses(loop->body, buffer, except);
    } else {
      uses += std::ranges::count(accesses_of(step).reads, buffer);
    }
  }
  return uses;
}

const Kernel* fill_of(BufferId buffer, const Program& program) {
  for (const Step& step : program.steps) {
    const auto* kernel = std::get_if<Kernel>(&step.work);
    if (kernel != nullptr && is_fill(*kernel) && kernel->stores[0].buffer == buffer) return kernel;
  }
  return nullptr;
}

/// Writes the steps of an iteration as one kernel. A step that works on [rows, units] is taken
/// whole; a wider one is taken again for each block of columns that a later step reads.
class CellBuilder {
 public:
  CellBuilder(const LoopStep& loop, const Program& program, const MatMulStep& first)
      : loop_(loop), program_(program), first_(first) {
    cell_.kernel.outer = {first.rows, first.depth, loop.trips};
    axes_ = ir::axes_of(cell_.kernel.outer);
  }

  std::optional<Cell> build() {
    for (const Step& step : loop_.body) {
      if (!take(step)) return std::nullopt;
    }
    return find_states() && fits_ && !cell_.gates.empty() ? std::optional(std::move(cell_))
                                                          : std::nullopt;
  }

 private:
  /// A step at the columns from `column` on, and where its instructions went.
  struct Instance {
    const Step* step;
    Shape axes;
    int64_t column;
    std::map<size_t, size_t> moved;
  };

  struct Written {
    const Step* step;
    const Store* store;
  };

  Dim located(const Dim& index, const Shape& axes) const {
    return index.substitute([&](const ir::Atom& leaf) -> std::optional<Dim> {
      if (leaf.kind == AtomKind::Axis) return axes[leaf.id];
      if (leaf.kind == AtomKind::Iteration && leaf.id == loop_.iteration)
        return axes_[kIterationAxis];
      return std::nullopt;
    });
  }

  /// The number of columns that the step gives for each row, or 0 if it is not made of rows.
  int64_t width_of(const Kernel& kernel) const {
    const Dim width = exact_div(ir::count_of(kernel.outer), cell_.rows()).value_or(0);
    return width.is_constant() ? width.constant() : 0;
  }

  Instance& instance(const Step& step, int64_t column) {
    const Kernel& kernel = *kernel_of(step);
    const Dim position = axes_[0] * width_of(kernel) + axes_[1] + column;
    return instances_
        .try_emplace({&step, column},
                     Instance{&step, ir::unflatten_index(position, kernel.outer), column})
        .first->second;
  }

  bool take(const Step& step) {
    const Kernel* kernel = kernel_of(step);
    if (kernel == nullptr || !kernel->inner.empty() || width_of(*kernel) < cell_.units())
      return false;
    if (const auto* product = std::get_if<MatMulStep>(&step.work)) {
      if (product->packing || product->prologue || !product->batch.empty() ||
          !product->rows.same(first_.rows) || !product->depth.same(first_.depth) ||
          product->a.buffer != first_.a.buffer || !product->a.offset.same(first_.a.offset) ||
          !ir::same(product->a.strides, first_.a.strides) ||
          product->b.offset.mentions(AtomKind::Iteration) ||
          program_.buffers[product->b.buffer].kind != Buffer::Kind::Constant) {
        return false;
      }
      cell_.exact |= product->exact;
    } else if (!std::holds_alternative<Kernel>(step.work)) {
      return false;
    }
    for (const Store& store : kernel->stores) {
      if (!store.offset.mentions(AtomKind::Iteration, loop_.iteration) &&
          program_.buffers[store.buffer].kind == Buffer::Kind::Temporary &&
          count_uses(program_.steps, store.buffer, loop_) == 0) {
        if (!scratch_.try_emplace(store.buffer, Written{&step, &store}).second) return false;
      } else if (width_of(*kernel) == cell_.units()) {
        Instance& whole = instance(step, 0);
        cell_.kernel.stores.push_back(
            {store.buffer, located(store.offset, whole.axes), copy(whole, store.value)});
      } else {
        return false;
      }
    }
    return true;
  }

  size_t copy(Instance& from, size_t position) {
    if (const auto found = from.moved.find(position); found != from.moved.end())
      return found->second;
    Instruction instruction = kernel_of(*from.step)->instructions[position];
    for (size_t& operand : instruction.operands) operand = copy(from, operand);
    instruction.index = located(instruction.index, from.axes);
    if (instruction.kind == Kind::Load) {
      if (const auto written = scratch_.find(instruction.buffer); written != scratch_.end()) {
        return from.moved[position] = forward(written->second, instruction.index);
      }
    }
    std::vector<Instruction>& instructions = cell_.kernel.instructions;
    if (instruction.kind == Kind::Product) {
      View weights = std::get<MatMulStep>(from.step->work).b;
      weights.offset = weights.offset + weights.strides[0] * from.column;
      cell_.gates.push_back({std::move(weights), instructions.size()});
    }
    instructions.push_back(std::move(instruction));
    return from.moved[position] = instructions.size() - 1;
  }

  /// The value that an earlier step stored at `offset`, which must be in this row and unit.
  size_t forward(const Written& written, const Dim& offset) {
    const Dim column = offset - located(written.store->offset, instance(*written.step, 0).axes);
    const int64_t last = width_of(*kernel_of(*written.step)) - cell_.units();
    const bool in_row = column.is_constant() && column.constant() >= 0 && column.constant() <= last;
    Instance& source = instance(*written.step, in_row ? column.constant() : 0);
    fits_ = fits_ && located(written.store->offset, source.axes).same(offset);
    return copy(source, written.store->value);
  }

  /// Whether `load` reads, in each iteration, what `store` wrote at the same point in the one
  /// before.
  bool carries(const Dim& store, const Dim& load) const {
    const auto in = [&](const Dim& offset, int64_t iteration) {
      return offset.substitute(Shape{axes_[0], axes_[1], iteration});
    };
    return in(store, 0).same(in(load, 1)) && in(store, 1).same(in(load, 0)) &&
           in(load, 2).same(in(load, 0));
  }

  /// The value that the products multiply. A state whose rows are not aligned reaches them through
  /// a padded copy.
  size_t load_fed(DType dtype) {
    const Dim offset =
        located(first_.a.offset, {}) + ir::offset_at(std::span(axes_).first(2), first_.a.strides);
    if (const auto padded = scratch_.find(first_.a.buffer); padded != scratch_.end())
      return forward(padded->second, offset);
    cell_.kernel.instructions.push_back(
        {.kind = Kind::Load, .dtype = dtype, .index = offset, .buffer = first_.a.buffer});
    return cell_.kernel.instructions.size() - 1;
  }

  bool find_states() {
    std::vector<Instruction>& instructions = cell_.kernel.instructions;
    std::vector<Store>& stores = cell_.kernel.stores;
    const DType dtype = program_.buffers[first_.a.buffer].dtype;
    const size_t fed = load_fed(dtype);
    for (size_t position = 0; position < instructions.size(); ++position) {
      const Instruction& load = instructions[position];
      if (load.kind != Kind::Load) continue;
      const auto store = std::ranges::find(stores, load.buffer, &Store::buffer);
      if (store == stores.end()) continue;
      if (std::ranges::count(stores, load.buffer, &Store::buffer) > 1 ||
          !carries(store->offset, load.index))
        return false;
      cell_.states.push_back({position, *store});
    }
    if (cell_.states.empty() || cell_.states.back().load != fed) return false;
    cell_.fed = cell_.states.size() - 1;
    for (Cell::State& state : cell_.states) {
      state.fill = proven_at_most(1, loop_.trips) ? fill_of(state.next.buffer, program_) : nullptr;
      if (state.fill != nullptr) instructions[state.load] = state.fill->instructions[0];
      std::erase_if(stores, [&](const Store& store) { return store.buffer == state.next.buffer; });
    }
    return dtype == DType::Float32;
  }

  const LoopStep& loop_;
  const Program& program_;
  const MatMulStep& first_;
  Cell cell_;
  Shape axes_;
  std::map<BufferId, Written> scratch_;
  std::map<std::pair<const Step*, int64_t>, Instance> instances_;
  bool fits_ = true;
};

}  // namespace

std::optional<Cell> as_cell(const LoopStep& loop, const Program& program) {
  for (const Step& step : loop.body) {
    const auto* product = std::get_if<MatMulStep>(&step.work);
    if (product == nullptr) continue;
    if (!product->depth.is_constant() || loop.trips.is(1) || !product->batch.empty())
      return std::nullopt;
    return CellBuilder(loop, program, *product).build();
  }
  return std::nullopt;
}

}  // namespace hotloop
