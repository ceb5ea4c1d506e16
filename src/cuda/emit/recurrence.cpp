// Recurrences, on the kernel of recurrence.cuh.
#include <algorithm>

#include "base/fail.hpp"
#include "cuda/emit/emitters.hpp"
#include "cuda/emit/vector_emitter.hpp"
#include "ir/shape.hpp"
#include "program/cell.hpp"

namespace hotloop::cuda {
namespace {

using Kind = Instruction::Kind;

constexpr int kParts = 8;
constexpr int kMostBlocks = 8;

/// What a thread needs beside its weights and sums.
constexpr int kOtherRegisters = 32;

/// With more weights than this in a block, another block saves more time than talking to it costs.
constexpr int64_t kComfortableWeights = 16 << 10;

struct Form {
  int blocks;  ///< Of a cluster.
  int rows;    ///< That a cluster works on.
  auto operator<=>(const Form&) const = default;
};

class CellWriter {
 public:
  CellWriter(const Cell& cell, const Program& program) : code(program), cell_(cell) {
    for (size_t position = 0; position < cell.kernel.instructions.size(); ++position) {
      const Instruction& load = cell.kernel.instructions[position];
      if (load.kind == Kind::Load && load.operands.empty() &&
          std::ranges::count(cell.states, position, &Cell::State::load) == 0) {
        inputs_.push_back(position);
      }
    }
    for (const Cell::State& state : cell.states) states_.push_back(state.load);
  }

  void write() {
    code.line(fmt::format("Index rows() const {{ return {}; }}", code.index(cell_.rows())));
    code.line(fmt::format("Index trips() const {{ return {}; }}", code.index(cell_.trips())));
    write_loads("State", "initial", states_);
    write_loads("Inputs", "load", inputs_);
    code.line(fmt::format("static float fed(const State& state) {{ return state.at{}; }}",
                          states_[cell_.fed]));
    write_weights();
    write_step();
    VectorEmitter last = open("void keep", ", const State& state");
    for (const Cell::State& state : cell_.states) {
      last.set(state.next.value, {fmt::format("state.at{}", state.load)});
      last.store(state.next);
    }
    code.close();
  }

  Code code;

 private:
  VectorEmitter open(std::string_view method, std::string_view more_parameters) {
    code.open(fmt::format("{}(Index i0, Index i1, Index i2{}) const", method, more_parameters));
    return {code, cell_.kernel, ir::axes_of(cell_.kernel.outer), 1};
  }

  void write_loads(std::string_view type, std::string_view method,
                   const std::vector<size_t>& loads) {
    code.open(fmt::format("struct {}", type));
    for (const size_t load : loads) {
      code.line(fmt::format("{} at{};", type_name(cell_.kernel.instructions[load].dtype), load));
    }
    code.close(";");
    VectorEmitter emitter = open(fmt::format("{} {}", type, method), "");
    std::string values;
    for (const size_t load : loads) values += emitter.value(load)[0] + ", ";
    code.line(fmt::format("return {{{}}};", values));
    code.close();
  }

  void write_weights() {
    code.open("const float* weights(int gate, Index i1) const");
    for (size_t gate = 0; gate < cell_.gates.size(); ++gate) {
      const View& view = cell_.gates[gate].weights;
      const std::string offset =
          code.index(view.offset + ir::Dim::axis(1, cell_.units()) * view.strides[0]);
      const std::string condition =
          gate + 1 < cell_.gates.size() ? fmt::format("if (gate == {}) ", gate) : "";
      code.line(fmt::format("{}return {} + {};", condition,
                            code.pointer(view.buffer, DType::Float32), offset));
    }
    code.close();
  }

  void write_step() {
    VectorEmitter emitter =
        open("void step",
             ", const Inputs& inputs, const float (&sums)[kGates], bool writes, State& state");
    code.line("const State before = state;");
    for (const size_t load : inputs_) emitter.set(load, {fmt::format("inputs.at{}", load)});
    for (const size_t load : states_) emitter.set(load, {fmt::format("before.at{}", load)});
    for (size_t gate = 0; gate < cell_.gates.size(); ++gate) {
      emitter.set(cell_.gates[gate].product, {fmt::format("sums[{}]", gate)});
    }
    for (const Cell::State& state : cell_.states) {
      code.line(fmt::format("state.at{} = {};", state.load, emitter.value(state.next.value)[0]));
    }
    code.line("if (!writes) return;");
    for (const Store& store : cell_.kernel.stores) emitter.store(store);
    code.close();
  }

  const Cell& cell_;
  std::vector<size_t> inputs_;
  std::vector<size_t> states_;
};

class Recurrence final : public StepKernels {
 public:
  Recurrence(Cell cell, const EmitContext& context) : cell_(std::move(cell)), context_(context) {}

  const Cell& cell() const { return cell_; }
  bool is_possible() const { return fits({context_.device.clusters ? kMostBlocks : 1, 1}); }

  size_t variants(Symbols symbols) const override { return candidates(symbols).size(); }

  std::vector<Launch> launches(Symbols symbols, size_t variant,
                               const Addresses& addresses) const override {
    const int64_t rows = cell_.rows().evaluate({symbols});
    if (rows == 0 || cell_.trips().evaluate({symbols}) <= 0) return {};
    const Form form = candidates(symbols).at(variant);
    Launch launch = forms_.get(form, [&] { return generate(form); }).launch(symbols, addresses);
    launch.grid[0] = ceil_div(rows, form.rows) * form.blocks;
    launch.cluster = form.blocks;
    launch.threads = threads(form);
    launch.shared_bytes = 2 * sizeof(float) * form.rows * (cell_.units() + 64) + 16;
    return {std::move(launch)};
  }

 private:
  int gates() const { return static_cast<int>(cell_.gates.size()); }
  int threads(Form form) const {
    return static_cast<int>(ceil_div(cell_.units(), int64_t{4} * form.blocks) * 4 * kParts);
  }

  int registers(Form form) const {
    return gates() *
               (static_cast<int>(ceil_div(cell_.units(), int64_t{4} * kParts)) * 4 + form.rows) +
           kOtherRegisters;
  }

  bool fits(Form form) const {
    return threads(form) <= 1024 && registers(form) <= 240 &&
           ceil_div(threads(form), 128) * 128 * registers(form) <= 65536;
  }

  std::vector<Form> candidates(Symbols symbols) const {
    const int most_blocks = context_.device.clusters ? kMostBlocks : 1;
    const int64_t weights = gates() * cell_.units() * cell_.units();
    Form best{1, 1};
    while (best.blocks < most_blocks &&
           (!fits(best) || weights > kComfortableWeights * best.blocks))
      best.blocks *= 2;
    const int64_t rows = cell_.rows().evaluate({symbols});
    while (best.rows < kParts &&
           ceil_div(rows, best.rows) * best.blocks > context_.device.multiprocessors &&
           fits({best.blocks, best.rows * 2})) {
      best.rows *= 2;
    }
    // Large clusters pack badly onto a full chip, and those left over would run in a second wave.
    const Form smaller{best.blocks / 2, best.rows};
    if (ceil_div(rows, best.rows) * best.blocks > context_.device.multiprocessors &&
        smaller.blocks > 0 && fits(smaller))
      best = smaller;
    std::vector<Form> forms = {best};
    for (const Form form : {Form{best.blocks * 2, best.rows}, Form{best.blocks / 2, best.rows},
                            Form{best.blocks, best.rows / 2}}) {
      if (form.blocks > 0 && form.blocks <= most_blocks && form.rows > 0 && fits(form))
        forms.push_back(form);
    }
    return forms;
  }

  Generated generate(Form form) const {
    CellWriter writer(cell_, context_.program);
    Code& code = writer.code;
    code.open("struct Problem");
    code.line("using Index = ::Index;");
    code.line(fmt::format("static constexpr int kBlocks = {}, kRows = {}, kThreads = {};",
                          form.blocks, form.rows, threads(form)));
    code.line(
        fmt::format("static constexpr int kGates = {}, kUnits = {};", gates(), cell_.units()));
    code.line("const Arguments& arguments;");
    writer.write();
    code.close(";\n");
    const std::string name = fmt::format("recurrence_{}x{}", form.blocks, form.rows);
    const bool pairs = form.rows > 1 && threads(form) <= 256 && registers(form) <= 128;
    code.open(fmt::format("HOTLOOP_KERNEL({}, {}, {})", name, threads(form), pairs ? 2 : 1));
    code.line("run_recurrence(Problem{arguments});");
    code.close();
    return code.finish(name, "recurrence.cuh");
  }

  Cell cell_;
  EmitContext context_;
  Forms<Form> forms_;
};

std::unique_ptr<Recurrence> as_recurrence(const LoopStep& step, const EmitContext& context) {
  std::optional<Cell> cell = as_cell(step, context.program);
  if (!cell) return nullptr;
  auto kernels = std::make_unique<Recurrence>(std::move(*cell), context);
  return kernels->is_possible() ? std::move(kernels) : nullptr;
}

}  // namespace

std::unique_ptr<StepKernels> emit_recurrence(const LoopStep& step, const EmitContext& context) {
  return as_recurrence(step, context);
}

bool is_done_by_recurrence(const Kernel& kernel, const EmitContext& context) {
  if (!is_fill(kernel)) return false;
  return std::ranges::any_of(context.program.steps, [&](const Step& step) {
    const auto* loop = std::get_if<LoopStep>(&step.work);
    if (loop == nullptr ||
        std::ranges::count(accesses_of(step).writes, kernel.stores[0].buffer) == 0)
      return false;
    const std::unique_ptr<Recurrence> recurrence = as_recurrence(*loop, context);
    return recurrence &&
           std::ranges::count(recurrence->cell().states, &kernel, &Cell::State::fill) != 0;
  });
}

}  // namespace hotloop::cuda
