#include "cuda/emit/cell_writer.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "cuda/emit/vector_emitter.hpp"
#include "ir/shape.hpp"

namespace hotloop::cuda {
namespace {

using Kind = Instruction::Kind;

class CellWriter {
 public:
  CellWriter(Code& code, const Cell& cell) : code_(code), cell_(cell) {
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
    code_.line(fmt::format("Index rows() const {{ return {}; }}", code_.index(cell_.rows())));
    code_.line(fmt::format("Index trips() const {{ return {}; }}", code_.index(cell_.trips())));
    write_loads("State", "initial", states_);
    write_loads("Inputs", "load", inputs_);
    code_.line(fmt::format("static float fed(const State& state) {{ return state.at{}; }}",
                           states_[cell_.fed]));
    write_weights();
    write_step();
    VectorEmitter last = open("void keep", ", const State& state");
    for (const Cell::State& state : cell_.states) {
      last.set(state.next.value, {fmt::format("state.at{}", state.load)});
      last.store(state.next);
    }
    code_.close();
  }

 private:
  VectorEmitter open(std::string_view method, std::string_view more_parameters) {
    code_.open(fmt::format("{}(Index i0, Index i1, Index i2{}) const", method, more_parameters));
    return {code_, cell_.kernel, ir::axes_of(cell_.kernel.outer), 1};
  }

  void write_loads(std::string_view type, std::string_view method,
                   const std::vector<size_t>& loads) {
    code_.open(fmt::format("struct {}", type));
    for (const size_t load : loads) {
      code_.line(fmt::format("{} at{};", type_name(cell_.kernel.instructions[load].dtype), load));
    }
    code_.close(";");
    VectorEmitter emitter = open(fmt::format("{} {}", type, method), "");
    std::string values;
    for (const size_t load : loads) values += emitter.value(load)[0] + ", ";
    code_.line(fmt::format("return {{{}}};", values));
    code_.close();
  }

  void write_weights() {
    code_.open("const float* weights(int gate, Index i1) const");
    for (size_t gate = 0; gate < cell_.gates.size(); ++gate) {
      const View& view = cell_.gates[gate].weights;
      const std::string offset =
          code_.index(view.offset + ir::Dim::axis(1, cell_.units()) * view.strides[0]);
      const std::string condition =
          gate + 1 < cell_.gates.size() ? fmt::format("if (gate == {}) ", gate) : "";
      code_.line(fmt::format("{}return {} + {};", condition,
                             code_.pointer(view.buffer, DType::Float32), offset));
    }
    code_.close();
  }

  void write_step() {
    VectorEmitter emitter =
        open("void step",
             ", const Inputs& inputs, const float (&sums)[kGates], bool writes, State& state");
    code_.line("const State before = state;");
    for (const size_t load : inputs_) emitter.set(load, {fmt::format("inputs.at{}", load)});
    for (const size_t load : states_) emitter.set(load, {fmt::format("before.at{}", load)});
    for (size_t gate = 0; gate < cell_.gates.size(); ++gate) {
      emitter.set(cell_.gates[gate].product, {fmt::format("sums[{}]", gate)});
    }
    for (const Cell::State& state : cell_.states) {
      code_.line(fmt::format("state.at{} = {};", state.load, emitter.value(state.next.value)[0]));
    }
    code_.line("if (!writes) return;");
    for (const Store& store : cell_.kernel.stores) emitter.store(store);
    code_.close();
  }

  Code& code_;
  const Cell& cell_;
  std::vector<size_t> inputs_;
  std::vector<size_t> states_;
};

}  // namespace

void write_cell(Code& code, const Cell& cell) { CellWriter(code, cell).write(); }

}  // namespace hotloop::cuda
