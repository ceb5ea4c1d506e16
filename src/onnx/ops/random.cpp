// Random operators. Each element is a hash of its position, so drawing is pointwise and fuses.
#include <bit>
#include <numbers>

#include "onnx/ops/common.hpp"
#include "onnx/ops/families.hpp"

namespace hotloop::onnx {
namespace {

Value word(uint64_t bits) { return ir::scalar(ir::Scalar{DType::UInt64, bits}); }

/// The output function of the SplitMix64 generator.
Value scrambled(Value x) {
  const auto folded = [&](int shift) { return binary(ScalarOp::Xor, x, shift_right(x, shift)); };
  x = folded(30) * word(0xbf58476d1ce4e5b9);
  x = folded(27) * word(0x94d049bb133111eb);
  return folded(31);
}

/// New numbers in [0, 1): float64 if `dtype` is, and otherwise float32.
Value uniform(const Context& node, const Shape& shape, DType dtype) {
  const uint64_t seed = node.node().type == "Dropout"
                            ? static_cast<uint64_t>(node.integer("seed", 0))
                            : std::bit_cast<uint64_t>(node.real("seed", 0));
  const Value key = scrambled(node.entropy() + word(seed));
  const Value position = cast(iota(shape, flatten_index(axes_of(shape), shape)), DType::UInt64);
  const Value bits = scrambled(key + position * word(0x9e3779b97f4a7c15));
  if (dtype == DType::Float64) return cast(shift_right(bits, 64 - 53), dtype) * 0x1p-53;
  return cast(cast(shift_right(bits, 64 - 24), DType::Int32), DType::Float32) * 0x1p-24;
}

/// Of the node's input if it has one, unless attributes say otherwise.
ir::Type drawn_type(const Context& node) {
  if (node.has_input(0)) return {node.dtype("dtype", node.input(0).dtype()), node.input(0).shape()};
  return {node.dtype("dtype", DType::Float32), checked_sizes(ir::shape_of(node.integers("shape")))};
}

Results random_uniform(const Context& node) {
  const auto [dtype, shape] = drawn_type(node);
  const double low = node.real("low", 0);
  return cast(low + (node.real("high", 1) - low) * uniform(node, shape, dtype), dtype);
}

/// Box and Muller's transform.
Results random_normal(const Context& node) {
  const auto [dtype, shape] = drawn_type(node);
  const Value radius = sqrt(-2 * log(1 - uniform(node, shape, dtype)));
  const Value cosine = map(ScalarOp::Cos, {2 * std::numbers::pi * uniform(node, shape, dtype)});
  return cast(node.real("mean", 0) + node.real("scale", 1) * radius * cosine, dtype);
}

Results bernoulli(const Context& node) {
  const Value chances = as_real(node.input(0));
  return cast(less(uniform(node, chances.shape(), chances.dtype()), chances),
              drawn_type(node).dtype);
}

/// A sample is the number of classes whose running total of weights its draw is not below.
Results multinomial(const Context& node) {
  const Value logits = unsqueeze(as_real(input_of_rank(node, 0, 2)), 1);
  const Dim& classes = logits.size(2);
  require(classes > 0, "there must be at least one class");
  const Value totals = prefix(ScalarOp::Add, softmax(logits, 2), 2);
  const Value draws =
      uniform(node, {logits.size(0), positive(node, "sample_size", 1), 1}, totals.dtype()) *
      slice(totals, 2, classes - 1, 1);
  const Value passed = less_equal(slice(totals, 2, 0, classes - 1), draws);
  return squeeze(sum(cast(passed, node.dtype("dtype", DType::Int32)), {2}), 2);
}

Results dropout(const Context& node) {
  const Value x = node.input(0);
  if (node.opset() < 12 || !node.has_input(2) || node.dim_of(node.input(2)) == 0) {
    return {x, full(x.shape(), node.opset() < 10 ? x.dtype() : DType::Bool, 1)};
  }
  const Value wide = as_real(x);
  const Value ratio = node.has_input(1) ? cast(reshape(node.input(1), {}), wide.dtype())
                                        : ir::scalar(wide.dtype(), 0.5);
  const Value kept = less_equal(ratio, uniform(node, x.shape(), wide.dtype()));
  return {cast(select(kept, wide / (1 - ratio), 0), x.dtype()), kept};
}

constexpr Operator drawing(std::string_view name, int64_t since, Results (*build)(const Context&),
                           std::string_view attributes) {
  return {.name = name, .since = since, .build = build, .attributes = attributes, .draws = true};
}

constexpr Operator kOperators[] = {
    drawing("Bernoulli", 15, bernoulli, "dtype seed"),
    {"Dropout", 7, dropout, "ratio"},
    drawing("Dropout", 12, dropout, "seed"),
    drawing("Multinomial", 7, multinomial, "dtype sample_size seed"),
    drawing("RandomNormal", 1, random_normal, "dtype mean scale seed shape"),
    drawing("RandomNormalLike", 1, random_normal, "dtype mean scale seed"),
    drawing("RandomUniform", 1, random_uniform, "dtype high low seed shape"),
    drawing("RandomUniformLike", 1, random_uniform, "dtype high low seed"),
};

}  // namespace

Family random_operators() { return kOperators; }

}  // namespace hotloop::onnx
