#include "program/program.hpp"

#include <algorithm>
#include <utility>

#include "base/overloaded.hpp"

namespace hotloop {
namespace {

void collect(const Step& step, Accesses& accesses) {
  const auto read = [&](std::initializer_list<BufferId> buffers) {
    accesses.reads.insert(accesses.reads.end(), buffers);
  };
  const auto read_loads = [&](const Kernel& kernel) {
    for (const Instruction& instruction : kernel.instructions) {
      if (instruction.kind == Instruction::Kind::Load) read({instruction.buffer});
    }
  };
  const auto run = [&](const Kernel& kernel) {
    read_loads(kernel);
    for (const Store& store : kernel.stores) accesses.writes.push_back(store.buffer);
  };
  const auto read_weights = [&](const auto& side) {
    read({side.b.buffer});
    if (const auto& packing = side.packing)
      read({packing->scales, packing->zeros.value_or(packing->scales)});
  };
  if (const Kernel* kernel = kernel_of(step)) run(*kernel);
  std::visit(Overloaded{
                 [](const Kernel&) {},
                 [&](const MatMulStep& product) {
                   read_weights(product);
                   if (product.twin) read_weights(*product.twin);
                   if (product.prologue) {
                     read_loads(*product.prologue);
                   } else {
                     read({product.a.buffer});
                   }
                 },
                 [&](const ConvStep& conv) {
                   read({conv.image.buffer, conv.weights.buffer});
                 },
                 [&](const AttentionStep& attention) {
                   read({attention.queries.buffer, attention.keys.buffer, attention.values.buffer});
                   std::ranges::for_each(attention.prologues, run);
                   if (attention.bias) read({attention.bias->buffer});
                   if (attention.ends) read({attention.ends->buffer});
                 },
                 [&](const ScatterStep& scatter) {
                   read({scatter.positions, scatter.updates, scatter.target});
                   accesses.writes.push_back(scatter.target);
                 },
                 [&](const SuppressStep& step) {
                   read({step.boxes, step.scores, step.overlap, step.least.value_or(step.overlap)});
                   accesses.writes.push_back(step.target);
                 },
                 [&](const LoopStep& loop) {
                   for (const Step& inner : loop.body) collect(inner, accesses);
                 },
                 [&](const auto& rows) {
                   read({rows.source});
                   accesses.writes.push_back(rows.target);
                 },
             },
             step.work);
}

void append_steps(const std::vector<Step>& steps, std::vector<const Step*>& list) {
  for (const Step& step : steps) {
    list.push_back(&step);
    if (const auto* loop = std::get_if<LoopStep>(&step.work)) append_steps(loop->body, list);
  }
}

}  // namespace

std::vector<const Step*> all_steps(const Program& program) {
  std::vector<const Step*> list;
  append_steps(program.steps, list);
  return list;
}

Accesses accesses_of(const Step& step) {
  Accesses accesses;
  collect(step, accesses);
  for (std::vector<BufferId>* buffers : {&accesses.reads, &accesses.writes}) {
    std::ranges::sort(*buffers);
    buffers->erase(std::unique(buffers->begin(), buffers->end()), buffers->end());
  }
  return accesses;
}

double width_of(const Program& program) {
  std::vector<size_t> chains(program.buffers.size());  // The longest that ends in each.
  size_t steps = 0;
  size_t longest = 0;
  for (const Step* step : all_steps(program)) {
    if (std::holds_alternative<LoopStep>(step->work)) continue;
    const auto [reads, writes] = accesses_of(*step);
    const auto is_constant = [&](BufferId id) {
      return program.buffers[id].kind == Buffer::Kind::Constant;
    };
    if (!reads.empty() && std::ranges::all_of(reads, is_constant)) continue;
    size_t chain = 1;
    for (const BufferId buffer : reads) chain = std::max(chain, chains[buffer] + 1);
    for (const BufferId buffer : writes) chains[buffer] = std::max(chains[buffer], chain);
    longest = std::max(longest, chain);
    ++steps;
  }
  return steps == 0 ? 1 : static_cast<double>(steps) / static_cast<double>(longest);
}

bool Program::is_bounded(const ir::Dim& dim) const {
  return std::ranges::any_of(bounds, [&](const ir::Bound& bound) {
    return dim.mentions(ir::AtomKind::Symbol, bound.symbol);
  });
}

DType product_dtype(const Kernel& epilogue) {
  const auto product =
      std::ranges::find(epilogue.instructions, Instruction::Kind::Product, &Instruction::kind);
  return product != epilogue.instructions.end() ? product->dtype : DType::Float32;
}

const Kernel* kernel_of(const Step& step) {
  return std::visit(
      [](const auto& work) -> const Kernel* {
        if constexpr (requires { work.epilogue; }) return &work.epilogue;
        if constexpr (requires { work.instructions; }) return &work;
        return nullptr;
      },
      step.work);
}

Kernel* kernel_of(Step& step) { return const_cast<Kernel*>(kernel_of(std::as_const(step))); }

}  // namespace hotloop
