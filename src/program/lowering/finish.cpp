#include "program/lowering/finish.hpp"

#include <algorithm>
#include <cstring>

#include "base/interrupt.hpp"
#include "base/share_out.hpp"
#include "ir/build.hpp"
#include "ir/evaluate.hpp"
#include "program/lowering/keep_floats.hpp"
#include "program/lowering/shorten_quantizers.hpp"

namespace hotloop::lowering {

using namespace ir;

namespace {

Shape indices_of(Kernel& kernel) {
  Shape indices;
  for_each_index(kernel, [&](const Dim& index) { indices.push_back(index); });
  return indices;
}

/// The offset of the largest access of one kind, constants aside.
template <class Access>
std::optional<Dim> largest(const std::vector<Access>& accesses, Dim Access::*offset,
                           const std::vector<Storage>& storages) {
  std::optional<Dim> found;
  int64_t most = 0;
  for (const Access& access : accesses) {
    if constexpr (std::is_same_v<Access, Instruction>) {
      if (access.kind != Instruction::Kind::Load) continue;
    }
    const Storage& storage = storages[access.buffer];
    if (storage.kind == Buffer::Kind::Constant || storage.count.hint() <= most) continue;
    most = storage.count.hint();
    found = access.*offset;
  }
  return found;
}

bool can_collapse(const Shape& indices, size_t slow, size_t fast, const Dim& fast_size) {
  return std::ranges::all_of(indices, [&](const Dim& index) {
    const std::optional<Dim> slow_stride = stride_along(index, slow);
    const std::optional<Dim> fast_stride = stride_along(index, fast);
    return slow_stride && fast_stride && slow_stride->same(*fast_stride * fast_size);
  });
}

/// Splits axes to remove divisions, sorts them by stride, and joins those that move as one.
void arrange_axes(Kernel& kernel, const std::vector<Storage>& storages) {
  Shape domain = kernel.outer;
  domain.insert(domain.end(), kernel.inner.begin(), kernel.inner.end());
  std::vector<bool> is_inner(domain.size(), true);
  std::fill_n(is_inner.begin(), kernel.outer.size(), false);
  std::vector<size_t> parents;
  const Shape old_axes = split_axes(domain, indices_of(kernel), &parents);
  if (!parents.empty()) replace_axes(kernel, old_axes);
  for (const size_t parent : parents) is_inner.push_back(is_inner[parent]);

  const std::optional<Dim> guide =
      kernel.inner.empty() ? largest(kernel.stores, &Store::offset, storages)
                           : largest(kernel.instructions, &Instruction::index, storages);
  const std::vector<size_t> order = order_by_stride(guide.value_or(0), domain);
  const Shape indices = indices_of(kernel);
  const bool reduces = !kernel.inner.empty();
  kernel.outer.clear();
  kernel.inner.clear();
  Shape axes(domain.size(), 0);
  for (const bool inner : {false, true}) {
    Shape& sizes = inner ? kernel.inner : kernel.outer;
    std::optional<size_t> previous;
    for (const size_t axis : order) {
      if (is_inner[axis] != inner || domain[axis].is(1)) continue;
      if (previous && can_collapse(indices, *previous, axis, domain[axis])) {
        axes[*previous] = 0;
        sizes.back() = sizes.back() * domain[axis];
      } else {
        sizes.push_back(domain[axis]);
      }
      axes[axis] = Dim::axis(kernel.outer.size() + kernel.inner.size() - 1, sizes.back());
      previous = axis;
    }
  }
  if (reduces && kernel.inner.empty()) kernel.inner = {1};
  replace_axes(kernel, axes);
}

/// Computes the transposed product if that makes the stores contiguous along the columns.
void orient(MatMulStep& product, const std::vector<Storage>& storages) {
  if (product.prologue || storages[product.a.buffer].dtype != storages[product.b.buffer].dtype)
    return;
  Kernel& epilogue = product.epilogue;
  const size_t columns = epilogue.outer.size() - 1;
  const Dim offset = largest(epilogue.stores, &Store::offset, storages).value_or(0);
  if (!stride_along(offset, columns - 1).value_or(0).is(1) || product.columns.is(1)) return;
  std::swap(product.a, product.b);
  std::swap(product.rows, product.columns);
  std::swap(epilogue.outer[columns - 1], epilogue.outer[columns]);
  Shape axes = axes_of(epilogue.outer);
  std::swap(axes[columns - 1], axes[columns]);
  replace_axes(epilogue, axes);
}

Tensor packed(const Storage& storage) {
  const Tensor dense =
      evaluate({transpose(storage.contents, Axes(storage.order.begin(), storage.order.end()))})[0];
  const int64_t count = storage.count.constant();
  if (dense.count() == count) return dense;
  Tensor padded = Tensor::empty(storage.dtype, {count});
  const int64_t rows = dense.count() / dense.shape().back();
  const size_t from_pitch = dense.bytes() / rows;
  const size_t to_pitch = padded.bytes() / rows;
  std::memset(padded.data(), 0, padded.bytes());
  for (int64_t row = 0; row < rows; ++row) {
    std::memcpy(static_cast<char*>(padded.data()) + row * to_pitch,
                static_cast<const char*>(dense.data()) + row * from_pitch, from_pitch);
  }
  return padded;
}

/// The operation that gives a coordinate of the store, if one does.
std::optional<size_t> gathered_by(const LogicalStore& store) {
  std::optional<size_t> operation;
  for (const Dim& coordinate : store.coordinates) {
    coordinate.visit([&](const Atom& atom) {
      if (atom.kind == AtomKind::Gathered) operation = atom.id;
    });
  }
  return operation;
}

class Finisher {
 public:
  explicit Finisher(const std::vector<Storage>& storages) : storages_(storages) {
    for (const Storage& storage : storages)
      needed_.push_back(storage.kind == Buffer::Kind::Output ||
                        storage.kind == Buffer::Kind::State);
  }

  /// Walks backwards, so that it knows what is read before it meets the writer.
  std::vector<Step> finish(std::vector<LogicalStep>& logicals) {
    std::vector<Step> steps;
    for (auto logical = logicals.rbegin(); logical != logicals.rend(); ++logical) {
      allow_interrupt();
      Step& step = logical->step;
      if (auto* loop = std::get_if<LoopStep>(&step.work)) {
        keep_states(logical->body);
        loop->body = finish(logical->body);
      }
      if (Kernel* kernel = kernel_of(step)) *kernel = addressed(logical->logical);
      if (const auto& prologue = logical->prologue)
        std::get<MatMulStep>(step.work).prologue = as_prologue(*prologue);
      const Accesses accesses = accesses_of(step);
      if (std::ranges::none_of(accesses.writes, [&](BufferId id) { return needed_[id]; })) continue;
      for (const BufferId id : accesses.reads) needed_[id] = true;
      if (auto* kernel = std::get_if<Kernel>(&step.work)) arrange_axes(*kernel, storages_);
      if (auto* product = std::get_if<MatMulStep>(&step.work)) orient(*product, storages_);
      steps.push_back(std::move(step));
    }
    std::ranges::reverse(steps);
    return steps;
  }

  Buffer buffer(BufferId id) const {
    const Storage& storage = storages_[id];
    if (!needed_[id] && storage.kind != Buffer::Kind::Input) {
      return {Buffer::Kind::Temporary, storage.dtype, 0};
    }
    return {storage.kind, storage.dtype, storage.count,
            storage.contents ? packed(storage) : Tensor()};
  }

 private:
  /// Its one store is kept, though the buffer may be needed by nothing.
  Kernel as_prologue(const LogicalKernel& logical) {
    const BufferId result = logical.stores[0].storage;
    const bool is_needed = needed_[result];
    needed_[result] = true;
    Kernel kernel = addressed(logical);
    needed_[result] = is_needed;
    arrange_axes(kernel, storages_);
    return kernel;
  }

  /// A state is read earlier in the body than it is written.
  void keep_states(const std::vector<LogicalStep>& body) {
    for (const LogicalStep& step : body) {
      for (const LogicalStore& store : step.logical.stores) {
        if (store.coverage == LogicalStore::Coverage::NextState) needed_[store.storage] = true;
      }
    }
  }

  Kernel addressed(const LogicalKernel& logical) const {
    const std::vector<Operation>& operations = logical.operations();
    std::vector<bool> live(operations.size());
    for (const LogicalStore& store : logical.stores) {
      if (!needed_[store.storage]) continue;
      live[store.value] = true;
      if (const std::optional<size_t> gathered = gathered_by(store)) live[*gathered] = true;
    }
    for (size_t position = operations.size(); position-- > 0;) {
      if (!live[position]) continue;
      for (const size_t operand : operations[position].instruction.operands) live[operand] = true;
    }

    Kernel kernel{logical.outer, logical.inner};
    std::vector<size_t> moved(operations.size());
    for (size_t position = 0; position < operations.size(); ++position) {
      if (!live[position]) continue;
      Instruction instruction = operations[position].instruction;
      if (instruction.kind == Instruction::Kind::Load) {
        instruction.index =
            offset_at(operations[position].coordinates, storages_[instruction.buffer].strides);
      }
      if (instruction.index.mentions(AtomKind::Gathered)) {
        instruction.index =
            instruction.index.substitute([&](const Atom& leaf) -> std::optional<Dim> {
              if (leaf.kind != AtomKind::Gathered) return std::nullopt;
              const auto operand = std::ranges::find(instruction.operands, leaf.id);
              return Dim::gathered(operand - instruction.operands.begin(), leaf.operands[0]);
            });
      }
      for (size_t& operand : instruction.operands) operand = moved[operand];
      moved[position] = kernel.instructions.size();
      kernel.instructions.push_back(std::move(instruction));
    }
    for (const LogicalStore& store : logical.stores) {
      if (!needed_[store.storage]) continue;
      Store& made = kernel.stores.emplace_back(
          Store{store.storage, offset_at(store.coordinates, storages_[store.storage].strides),
                moved[store.value]});
      if (const std::optional<size_t> gathered = gathered_by(store)) {
        made.gathered = moved[*gathered];
        made.offset = made.offset.substitute([](const Atom& leaf) -> std::optional<Dim> {
          if (leaf.kind != AtomKind::Gathered) return std::nullopt;
          return Dim::gathered(0, leaf.operands[0]);
        });
      }
    }
    keep_floats(kernel);
    shorten_quantizers(kernel);
    return kernel;
  }

  const std::vector<Storage>& storages_;
  std::vector<bool> needed_;
};

}  // namespace

void finish(std::vector<LogicalStep> steps, std::vector<Storage> storages, size_t threads,
            Program& program) {
  Finisher finisher(storages);
  program.steps = finisher.finish(steps);
  program.buffers.resize(storages.size());
  share_out(storages.size(), threads, [&](BufferId id) {
    allow_interrupt();
    program.buffers[id] = finisher.buffer(id);
    storages[id].contents = {};
  });
}

}  // namespace hotloop::lowering
