// Arithmetic, comparisons, logic and casts.
#include <cmath>

#include "ir/rounding.hpp"
#include "onnx/ops/common.hpp"
#include "onnx/ops/families.hpp"
#include "onnx/ops/narrow.hpp"

namespace hotloop::onnx {
namespace {

using enum ScalarOp;

template <ScalarOp kOp>
Results one(const Context& node) {
  return map(kOp, {node.input(0)});
}

/// A function of the reals. Integers go through float64.
template <ScalarOp kOp>
Results real(const Context& node) {
  const Value x = node.input(0);
  return cast(map(kOp, {as_real(x)}), x.dtype());
}

/// Rounding to a whole number, which a half's own rounding could tip.
template <ScalarOp kOp>
Results whole(const Context& node) {
  const Value x = node.input(0);
  return is_float(x.dtype()) ? map(kOp, {pinned(x)}) : x;
}

template <ScalarOp kOp>
Results two(const Context& node) {
  return binary(kOp, node.input(0), node.input(1));
}

template <ScalarOp kOp>
Results swapped(const Context& node) {
  return binary(kOp, node.input(1), node.input(0));
}

Value fold(ScalarOp combine, const Context& node) {
  Value result = widened(node.input(0));
  for (const Value& x : node.inputs(1)) result = binary(combine, result, widened(x));
  return result;
}

template <ScalarOp kOp>
Results many(const Context& node) {
  return cast(fold(kOp, node), node.input(0).dtype());
}

Results mean(const Context& node) {
  return cast(fold(Add, node) / static_cast<double>(node.input_count()), node.input(0).dtype());
}

/// The operation that computed `x`, before any rounding to a half and widening again.
Value unrounded(Value x) {
  const auto is_rounding = [](const Value& y) {
    const auto* op = y.as<ir::Map>();
    return op != nullptr && op->op == Cast && is_float(y.operand(0).dtype()) &&
           y.dtype() != y.operand(0).dtype() && widened(y).dtype() == widened(y.operand(0)).dtype();
  };
  while (is_rounding(x)) x = x.operand(0);
  return x;
}

/// A log-softmax that is spelled out gets the precision of LogSoftmax.
Results logarithm(const Context& node) {
  const Value total = unrounded(node.input(0));
  const auto* reduction = total.as<ir::Reduce>();
  if (reduction == nullptr || reduction->combine != Add) return real<Log>(node);
  const Value terms = unrounded(total.operand(0));
  if (terms.as<ir::Map>() == nullptr || terms.as<ir::Map>()->op != Exp) return real<Log>(node);
  const Axes axes(reduction->axes.begin(), reduction->axes.end());
  return cast(log_of_exponentials(terms.operand(0), axes), node.input(0).dtype());
}

Results reciprocal(const Context& node) { return 1 / node.input(0); }

Results sign(const Context& node) {
  const Value x = node.input(0);
  const Value capped = select(less(0, x), 1, x);
  return is_unsigned_integer(x.dtype()) ? capped : select(less(x, 0), -1, capped);
}

Results pow(const Context& node) {
  const Value base = node.input(0);
  const Value exponent = node.input(1);
  if (is_integer(base.dtype()) && is_integer(exponent.dtype())) {
    const DType wide = base.dtype() == exponent.dtype() ? base.dtype() : DType::Int64;
    return cast(binary(Power, cast(base, wide), cast(exponent, wide)), base.dtype());
  }
  // float32 would make a large odd exponent even, and so lose the sign of a negative base.
  const auto known = uniform_value(exponent);
  const bool fits_float =
      known ? std::abs(known->to_double()) <= 0x1p24 : size_of(exponent.dtype()) < sizeof(float);
  const Value x =
      is_integer(exponent.dtype()) && !fits_float ? cast(base, DType::Float64) : as_real(base);
  const Value y =
      known ? power(x, known->to_double()) : binary(Power, x, cast(exponent, x.dtype()));
  return broadcast_to(cast(y, base.dtype()), broadcast_shapes(x.shape(), exponent.shape()));
}

Results mod(const Context& node) {
  if (node.flag("fmod")) return two<Remainder>(node);
  return floor_mod(node.input(0), node.input(1));
}

Results bit_shift(const Context& node) {
  const bool left = node.choice("direction", {"LEFT", "RIGHT"}) == 0;
  return left ? two<ShiftLeft>(node) : two<ShiftRight>(node);
}

Results clip(const Context& node) {
  Value x = node.input(0);
  if (node.has("min")) x = maximum(x, node.real("min"));
  if (node.has("max")) x = minimum(x, node.real("max"));
  if (node.has_input(1)) x = maximum(x, reshape(node.input(1), {}));
  if (node.has_input(2)) x = minimum(x, reshape(node.input(2), {}));
  return x;
}

Value tested(const Context& node) {
  const Value x = node.input(0);
  return is_narrow(x.dtype()) ? convert(x, DType::Float32) : x;
}

Results is_not_a_number(const Context& node) { return is_nan(tested(node)); }

Results is_infinite(const Context& node) {
  const Value x = tested(node);
  Value found = full(x.shape(), DType::Bool, 0);
  if (node.flag("detect_positive", true)) found = found | equal(x, kInfinity);
  if (node.flag("detect_negative", true)) found = found | equal(x, -kInfinity);
  return found;
}

Results choose(const Context& node) { return where(node.input(0), node.input(1), node.input(2)); }

Value converted(const Context& node, DType dtype) {
  const size_t rounding = node.choice("round_mode", {"up", "down", "nearest"});
  const Value x = node.input(0);
  const Value y =
      convert(x, dtype, {node.flag("saturate", true), static_cast<Narrowing::Rounding>(rounding)});
  return is_float(x.dtype()) ? pinned(y) : y;
}

Results cast_to(const Context& node) { return converted(node, node.dtype("to")); }
Results cast_like(const Context& node) { return converted(node, node.input(1).dtype()); }

Results bit_cast(const Context& node) {
  const Value x = node.input(0);
  const DType dtype = node.dtype("to");
  require(bit_width(x.dtype()) == bit_width(dtype), "{} and {} differ in width", name_of(x.dtype()),
          name_of(dtype));
  return dtype == DType::Bool ? cast(bitcast(x, DType::UInt8), dtype) : bitcast(x, dtype);
}

Results affine(const Context& node) {
  return node.input(0) * node.real("alpha", 1) + node.real("beta", 0);
}

Results image_scaler(const Context& node) {
  const Value x = node.input(0);
  const Value scaled = x * node.real("scale", 1);
  Values biases;
  for (const double bias : node.reals("bias")) biases.push_back(ir::full({1}, x.dtype(), bias));
  return biases.empty() ? scaled : scaled + along(concat(biases, 0), 1, x.rank());
}

constexpr Operator kOperators[] = {
    {"Abs", 6, one<Abs>},
    {"Acos", 7, real<Acos>},
    {"Acosh", 9, real<Acosh>},
    {"Add", 7, two<Add>},
    {"Affine", 1, affine, "alpha beta"},
    {"And", 7, two<And>},
    {"Asin", 7, real<Asin>},
    {"Asinh", 9, real<Asinh>},
    {"Atan", 7, real<Atan>},
    {"Atanh", 9, real<Atanh>},
    {"BitCast", 26, bit_cast, "to"},
    {"BitShift", 11, bit_shift, "direction"},
    {"BitwiseAnd", 18, two<And>},
    {"BitwiseNot", 18, one<Not>},
    {"BitwiseOr", 18, two<Or>},
    {"BitwiseXor", 18, two<Xor>},
    {"Cast", 6, cast_to, "round_mode saturate to"},
    {"CastLike", 15, cast_like, "round_mode saturate"},
    {"Ceil", 6, whole<Ceil>},
    {"Clip", 6, clip, "max min"},
    {"Cos", 7, real<Cos>},
    {"Cosh", 9, real<Cosh>},
    {"Div", 7, two<Divide>},
    {"Equal", 7, two<Equal>},
    {"Erf", 9, real<Erf>},
    {"Exp", 6, real<Exp>},
    {"Expm1", 29, real<Expm1>},
    {"Floor", 6, whole<Floor>},
    {"Greater", 7, swapped<Less>},
    {"GreaterOrEqual", 12, swapped<LessEqual>},
    {"ImageScaler", 1, image_scaler, "bias scale"},
    {"IsInf", 10, is_infinite, "detect_negative detect_positive"},
    {"IsNaN", 9, is_not_a_number},
    {"Less", 7, two<Less>},
    {"LessOrEqual", 12, two<LessEqual>},
    {"Log", 6, logarithm},
    {"Log1p", 29, real<Log1p>},
    {"Max", 6, many<Max>},
    {"Mean", 6, mean},
    {"Min", 6, many<Min>},
    {"Mod", 10, mod, "fmod"},
    {"Mul", 7, two<Multiply>},
    {"Neg", 6, one<Negate>},
    {"Not", 1, one<Not>},
    {"Or", 7, two<Or>},
    {"Pow", 7, pow},
    {"Reciprocal", 6, reciprocal},
    {"Round", 11, whole<Round>},
    {"Sigmoid", 6, real<Sigmoid>},
    {"Sign", 9, sign},
    {"Sin", 7, real<Sin>},
    {"Sinh", 9, real<Sinh>},
    {"Sqrt", 6, real<Sqrt>},
    {"Sub", 7, two<Subtract>},
    {"Sum", 6, many<Add>},
    {"Tan", 7, real<Tan>},
    {"Tanh", 6, real<Tanh>},
    {"Where", 9, choose},
    {"Xor", 7, two<Xor>},
};

}  // namespace

Family elementwise_operators() { return kOperators; }

}  // namespace hotloop::onnx
