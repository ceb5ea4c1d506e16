// Programs as text, for HOTLOOP_DUMP.
#include "base/fail.hpp"
#include "base/overloaded.hpp"
#include "ir/shape.hpp"
#include "program/program.hpp"

namespace hotloop {
namespace {

std::string text_of(const View& view) {
  return fmt::format("b{}+{} by {}", view.buffer, view.offset.str(), ir::str(view.strides));
}

std::string text_of(const Instruction& instruction) {
  using Kind = Instruction::Kind;
  std::string text(ir::facts_of(instruction.op).function);
  if (instruction.kind == Kind::Reduce) text = "reduce " + text;
  if (instruction.kind == Kind::Product) text = instruction.bits == 0 ? "product" : "twin product";
  if (instruction.kind == Kind::Literal) text = fmt::format("{:#x}", instruction.bits);
  if (instruction.kind == Kind::Index) text = instruction.index.str();
  if (instruction.kind == Kind::Load)
    text = fmt::format("b{}[{}]", instruction.buffer, instruction.index.str());
  for (const size_t operand : instruction.operands) text += fmt::format(" v{}", operand);
  return text;
}

std::string heading_of(const Step& step) {
  return std::visit(
      Overloaded{
          [](const Kernel& kernel) {
            return fmt::format("kernel {} {}", ir::str(kernel.outer), ir::str(kernel.inner));
          },
          [](const MatMulStep& product) {
            return fmt::format(
                "matmul {} depth {}: {}, {}{}", ir::str(product.epilogue.outer),
                product.depth.str(),
                product.prologue ? "its prologue's result" : text_of(product.a), text_of(product.b),
                product.packing ? fmt::format(" in {} bits", product.packing->bits) : "");
          },
          [](const ConvStep& conv) {
            return fmt::format("conv {} taps {}x{} channels {}: {}, {}",
                               ir::str(conv.epilogue.outer), conv.taps[0], conv.taps[1],
                               conv.channels, text_of(conv.image), text_of(conv.weights));
          },
          [](const AttentionStep& attention) {
            return fmt::format("attention {}: {}, {}, {}", ir::str(attention.epilogue.outer),
                               text_of(attention.queries), text_of(attention.keys),
                               text_of(attention.values));
          },
          [](const PrefixStep& rows) {
            return fmt::format("prefix b{} to b{}", rows.source, rows.target);
          },
          [](const SortStep& rows) {
            return fmt::format("sort b{} to b{}", rows.source, rows.target);
          },
          [](const ScatterStep& scatter) {
            return fmt::format("scatter b{} at b{} into b{}", scatter.updates, scatter.positions,
                               scatter.target);
          },
          [](const SuppressStep& step) {
            return fmt::format("suppress b{} by b{} to b{}", step.boxes, step.scores, step.target);
          },
          [](const LoopStep& loop) {
            if (loop.condition) return fmt::format("loop while b{}", *loop.condition);
            return fmt::format("loop t{} < {}", loop.iteration, loop.trips.str());
          },
      },
      step.work);
}

void print(const std::vector<Step>& steps, const std::string& indent, std::string& text) {
  for (const Step& step : steps) {
    text += indent + heading_of(step) + "\n";
    if (const auto* product = std::get_if<MatMulStep>(&step.work); product && product->prologue)
      print({Step{*product->prologue}}, indent + "  ", text);
    if (const auto* attention = std::get_if<AttentionStep>(&step.work)) {
      for (const Kernel& kernel : attention->prologues) print({Step{kernel}}, indent + "  ", text);
    }
    if (const auto* loop = std::get_if<LoopStep>(&step.work))
      print(loop->body, indent + "  ", text);
    const Kernel* kernel = kernel_of(step);
    if (kernel == nullptr) continue;
    size_t position = 0;
    for (const Instruction& instruction : kernel->instructions) {
      text += fmt::format("{}    v{}: {} = {}\n", indent, position++, name_of(instruction.dtype),
                          text_of(instruction));
    }
    for (const Store& store : kernel->stores) {
      text += fmt::format("{}    b{}[{}] = v{}\n", indent, store.buffer, store.offset.str(),
                          store.value);
    }
  }
}

}  // namespace

std::string str(const Program& program) {
  static constexpr const char* kKinds[] = {"input", "output", "constant", "temporary", "state"};
  std::string text;
  BufferId id = 0;
  for (const Buffer& buffer : program.buffers) {
    text += fmt::format("b{}: {} {} x {}\n", id++, kKinds[static_cast<size_t>(buffer.kind)],
                        name_of(buffer.dtype), buffer.count.str());
  }
  print(program.steps, "", text);
  return text;
}

}  // namespace hotloop
