#include "tests/support/every_backend.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>

#include "base/dtype.hpp"
#include "cpu/backend.hpp"
#include "cuda/backend.hpp"
#include "ir/evaluate.hpp"
#include "program/lower.hpp"

namespace hotloop::test {

Leaves::Leaves(const Sizes& hints) {
  for (const int64_t hint : hints) sizes_.push_back(table_.size(0, sizes_.size(), hint));
}

ir::Value Leaves::input(const ir::Shape& shape, DType dtype) {
  if (is_float(dtype)) return input(shape, dtype, {-1, 1});
  if (is_signed_integer(dtype)) return input(shape, dtype, {-9, 9});
  return input(shape, dtype, {0, dtype == DType::Bool ? 1.0 : 9.0});
}

ir::Value Leaves::input(const ir::Shape& shape, DType dtype, Range range) {
  makers_.emplace_back([this, dtype, range](Sizes sizes) {
    constexpr std::array<float, 5> kEdges = {INFINITY, -INFINITY, NAN, 0.0F, -0.0F};
    Tensor tensor = random_tensor(dtype, std::move(sizes), range, random_);
    if (edge_rarity_ == 0 || dtype != DType::Float32) return tensor;
    for (float& element : tensor.elements<float>()) {
      if (random_.one_in(edge_rarity_)) element = kEdges[random_.between(0, kEdges.size() - 1)];
    }
    return tensor;
  });
  types_.push_back({dtype, shape});
  return ir::input(types_.size() - 1, types_.back());
}

ir::Value Leaves::input(const Tensor& fixed) {
  const ir::Value value = input(ir::shape_of(fixed.shape()), fixed.dtype());
  makers_.back() = [fixed](const Sizes&) { return fixed; };
  return value;
}

ir::Value Leaves::weights(const Sizes& shape, DType dtype) {
  double terms = 1;
  for (size_t axis = 1; axis < shape.size(); ++axis) terms *= static_cast<double>(shape[axis]);
  const double limit = is_float(dtype) ? std::sqrt(3 / std::max(terms, 3.0)) : 3;
  return ir::constant(random_tensor(dtype, shape, {-limit, limit}, random_));
}

std::vector<int64_t> Leaves::symbols_for(const Sizes& sizes) const {
  std::vector<int64_t> symbols;
  for (const ir::SymbolSource& source : table_.sources()) {
    symbols.push_back(source.kind == ir::SymbolSource::Kind::Size ? sizes.at(source.position) : 0);
  }
  return symbols;
}

std::vector<Tensor> Leaves::make_inputs(const Sizes& sizes) {
  const std::vector<int64_t> symbols = symbols_for(sizes);
  std::vector<Tensor> inputs;
  for (const ir::Type& type : types_) {
    inputs.push_back(makers_[inputs.size()](ir::evaluate(type.shape, {symbols})));
  }
  return inputs;
}

void PrintTo(const Device& device, std::ostream* stream) { *stream << device.name; }

std::vector<Device> all_devices() {
  return {{"cpu", {"cpu", Precision::FP32, 1}},
          {"cpu_threads", {"cpu", Precision::FP32, 3}},
          {"cuda_fp32", {"cuda", Precision::FP32}},
          {"cuda_tf32", {"cuda", Precision::TF32}},
          {"cuda_fp16", {"cuda", Precision::FP16}}};
}

void EveryBackend::SetUp() {
  const Options& options = GetParam().options;
  if (options.device == "cpu") {
    backend_ = cpu::make_backend(options, counters_);
  } else if (const std::string reason = cuda::why_unusable(0); reason.empty()) {
    backend_ = cuda::make_backend(0, options, counters_);
  } else if (std::getenv("HOTLOOP_REQUIRE_GPU") != nullptr) {
    FAIL() << reason;
  } else {
    GTEST_SKIP() << reason;
  }
}

/// The least precise type in a graph sets its tolerance.
double EveryBackend::tolerance(const ir::Graph& graph, DType result) const {
  const Precision precision = GetParam().options.precision;
  double tolerance = result == DType::Float64 ? 1e-12 : 0;
  for (const ir::Value& value : ir::nodes_of(graph.outputs)) {
    const auto loosen = [&](bool applies, double to) {
      if (applies) tolerance = std::max(tolerance, to);
    };
    const bool multiplies = value.as<ir::MatMul>() != nullptr || value.as<ir::Conv>() != nullptr ||
                            value.as<ir::PackedMatMul>() != nullptr ||
                            value.as<ir::Attention>() != nullptr;
    if (value.dtype() == DType::Float32) {
      loosen(true, 1e-5);
      loosen(precision == Precision::TF32 && multiplies, 5e-3);
      loosen(precision == Precision::FP16, multiplies ? 1e-2 : 4e-3);
    }
    loosen(value.dtype() == DType::Float16, 2e-3);
    loosen(value.dtype() == DType::BFloat16, 1.6e-2);
  }
  return tolerance;
}

void EveryBackend::check(const Build& build, const std::vector<Sizes>& sizes, double least_scale) {
  std::unique_ptr<Leaves> leaves;
  ir::Graph graph;
  Program program;
  std::unique_ptr<Executable> executable;
  for (const Sizes& each : sizes) {
    SCOPED_TRACE("at sizes " + ir::str(ir::shape_of(each)));
    if (!leaves || !leaves->admits(each)) {
      executable.reset();
      leaves = std::make_unique<Leaves>(each);
      graph.outputs = build(*leaves);
      graph.inputs = leaves->input_types();
      program = lower(graph, backend_->target());
      executable = backend_->compile(program);
    }
    const std::vector<int64_t> symbols = leaves->symbols_for(each);
    const std::vector<Tensor> inputs = leaves->make_inputs(each);
    const std::vector<Tensor> expected = ir::evaluate(graph.outputs, inputs, symbols);
    const std::vector<Tensor> actual = executable->run({symbols, inputs});
    ASSERT_EQ(actual.size(), expected.size());
    for (size_t i = 0; i < actual.size(); ++i) {
      ASSERT_TRUE(agree(actual[i], expected[i], tolerance(graph, expected[i].dtype()), least_scale))
          << "in output " << i << " of\n"
          << str(program);
    }
  }
}

}  // namespace hotloop::test
