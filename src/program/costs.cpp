#include "program/costs.hpp"

#include <fmt/format.h>
#include <algorithm>
#include <map>

#include "base/overloaded.hpp"
#include "program/cell.hpp"

namespace hotloop {
namespace {

/// Adds up the work of a step, and of the steps inside it.
class Tally {
 public:
  Tally(const Program& program, std::span<const int64_t> symbols)
      : program_(program), symbols_(symbols) {}

  void add(const Step& step) {
    for (const std::string& origin : step.origins) {
      if (std::ranges::count(cost_.origins, origin) == 0) cost_.origins.push_back(origin);
    }
    if (const Kernel* kernel = kernel_of(step)) add_accesses(*kernel);
    std::visit([this](const auto& work) { this->add_work(work); }, step.work);
  }

  StepCost total() && {
    for (const auto& [id, elements] : touched_) {
      const Buffer& buffer = program_.buffers[id];
      cost_.bytes +=
          std::min(elements, size(buffer.count)) * static_cast<double>(size_of(buffer.dtype));
    }
    return std::move(cost_);
  }

 private:
  double size(const ir::Dim& dim) const {
    return static_cast<double>(std::max<int64_t>(dim.evaluate({symbols_}), 0));
  }

  double count(std::span<const ir::Dim> shape) const {
    double product = 1;
    for (const ir::Dim& dim : shape) product *= size(dim);
    return product;
  }

  void touch(BufferId buffer, double elements) { touched_[buffer] += repeats_ * elements; }
  void multiply(double terms) { cost_.flops += 2 * repeats_ * terms; }

  void name_operands(const View& a, const View& b, int64_t packed_bits = 0) {
    const auto name = [&](const View& view) {
      return std::string(name_of(program_.buffers[view.buffer].dtype));
    };
    cost_.operands =
        name(a) + " x " + (packed_bits != 0 ? fmt::format("packed uint{}", packed_bits) : name(b));
    const auto reason = program_.float_reasons.find(cost_.origins.empty() ? "" : cost_.origins[0]);
    if (reason != program_.float_reasons.end() && packed_bits == 0)
      cost_.float_reason = reason->second;
  }

  void add_accesses(const Kernel& kernel) {
    const double points = count(kernel.outer) * count(kernel.inner);
    for (const Instruction& instruction : kernel.instructions) {
      if (instruction.kind == Instruction::Kind::Load) touch(instruction.buffer, points);
    }
    cost_.operations += repeats_ * points * static_cast<double>(kernel.instructions.size());
    for (const Store& store : kernel.stores) touch(store.buffer, points);
  }

  void add_work(const Kernel& /*kernel*/) {}

  void add_work(const MatMulStep& step) {
    const double depths = count(step.batch) * size(step.depth);
    touch(step.a.buffer, depths * size(step.rows));
    const auto multiply_by = [&](const auto& side) {
      touch(side.b.buffer, depths * size(step.columns));
      if (side.packing) touch(side.packing->scales, depths * size(step.columns));
      multiply(depths * size(step.rows) * size(step.columns));
    };
    multiply_by(step);
    if (step.twin) multiply_by(*step.twin);
    name_operands(step.a, step.b, step.packing ? step.packing->bits : 0);
  }

  void add_work(const ConvStep& step) {
    const int64_t weights =
        step.filters * step.taps[0] * step.taps[1] * (step.channels / step.groups);
    touch(step.image.buffer,
          size(step.batch) * count(step.input_size) * static_cast<double>(step.channels));
    touch(step.weights.buffer, static_cast<double>(weights));
    name_operands(step.image, step.weights);
    multiply(size(step.batch) * count(step.output_size) * static_cast<double>(weights));
  }

  void add_work(const AttentionStep& step) {
    const double widths = count(step.batch) * static_cast<double>(step.width);
    const double scores = size(step.query_rows) * size(step.key_rows);
    touch(step.queries.buffer, widths * size(step.query_rows));
    touch(step.keys.buffer, widths * size(step.key_rows));
    touch(step.values.buffer, widths * size(step.key_rows));
    if (step.bias) touch(step.bias->buffer, count(step.batch) * scores);
    name_operands(step.queries, step.keys);
    multiply(2 * widths * scores);
  }

  void add_work(const ScatterStep& step) {
    touch(step.positions, size(step.count));
    for (const BufferId buffer : {step.updates, step.target}) {
      touch(buffer, size(step.count) * size(step.width));
    }
  }

  void add_work(const SuppressStep& step) {
    touch(step.scores, size(step.groups) * size(step.length));
    touch(step.target, size(step.groups) * size(step.most));
  }

  void add_work(const LoopStep& loop) {
    const double outer = repeats_;
    repeats_ *= size(loop.trips);
    for (const Step& step : loop.body) add(step);
    repeats_ = outer;
  }

  /// A prefix or a sort.
  void add_work(const auto& step) {
    for (const BufferId buffer : {step.source, step.target})
      touch(buffer, size(program_.buffers[buffer].count));
  }

  const Program& program_;
  std::span<const int64_t> symbols_;
  double repeats_ = 1;
  std::map<BufferId, double> touched_;
  StepCost cost_;
};

void add_steps(const Program& program, const std::vector<Step>& steps, int64_t runs,
               std::span<const int64_t> symbols, std::vector<StepCost>& costs) {
  for (const Step& step : steps) {
    if (const auto* loop = std::get_if<LoopStep>(&step.work)) {
      const int64_t trips = std::clamp<int64_t>(loop->trips.evaluate({symbols}), 0,
                                                INT64_MAX / std::max<int64_t>(runs, 1));
      const size_t first = costs.size();
      add_steps(program, loop->body, runs * trips, symbols, costs);
      if (!as_cell(*loop, program)) continue;
      for (StepCost& cost : std::span(costs).subspan(first)) cost.is_in_cell = true;
    } else {
      costs.emplace_back(work_of(program, step, symbols)).runs = runs;
    }
  }
}

}  // namespace

ProgramCost work_of(const Program& program, std::span<const int64_t> symbols) {
  ProgramCost cost{.weight_bytes = weight_bytes_of(program, symbols)};
  add_steps(program, program.steps, 1, symbols, cost.steps);
  return cost;
}

StepCost work_of(const Program& program, const Step& step, std::span<const int64_t> symbols) {
  Tally tally(program, symbols);
  tally.add(step);
  StepCost cost = std::move(tally).total();
  cost.name = kind_of(step);
  cost.is_convolution = std::holds_alternative<ConvStep>(step.work);
  return cost;
}

int64_t weight_bytes_of(const Program& program, std::span<const int64_t> symbols) {
  int64_t bytes = 0;
  for (const Buffer& buffer : program.buffers) {
    if (buffer.kind != Buffer::Kind::Constant) continue;
    bytes += buffer.count.evaluate({symbols}) * static_cast<int64_t>(size_of(buffer.dtype));
  }
  return bytes;
}

const char* kind_of(const Step& step) {
  return std::visit(
      Overloaded{
          [](const Kernel& kernel) { return kernel.inner.empty() ? "pointwise" : "reduction"; },
          [](const MatMulStep&) { return "matmul"; },
          [](const ConvStep&) { return "convolution"; },
          [](const AttentionStep&) { return "attention"; },
          [](const PrefixStep&) { return "prefix"; },
          [](const SortStep&) { return "sort"; },
          [](const ScatterStep&) { return "scatter"; },
          [](const SuppressStep&) { return "suppression"; },
          [](const LoopStep&) { return "recurrence"; },
      },
      step.work);
}

std::string summary_of(std::span<const std::string> origins) {
  constexpr size_t kShown = 3;
  std::string text =
      fmt::to_string(fmt::join(origins.first(std::min(origins.size(), kShown)), ", "));
  if (origins.size() > kShown) text += fmt::format(" and {} more", origins.size() - kShown);
  return text;
}

}  // namespace hotloop
