// The operators that quantise and dequantise.
#include "onnx/ops/quantization.hpp"

#include "onnx/ops/families.hpp"
#include "onnx/ops/narrow.hpp"

namespace hotloop::onnx {
namespace {

/// A scale or zero point for the whole of `x`, for each slice along "axis", or for blocks of them.
Value spread(const Context& node, const Value& given, const Value& x) {
  if (node.integer("block_size", 0) == 0) {
    if (count_of(given.shape()) == 1) return reshape(given, {});
    const int64_t axis = axis_of(node, x.rank(), 1);
    return along(reshape(given, {x.size(axis)}), axis, x.rank());
  }
  const int64_t axis = axis_of(node, x.rank(), 1);
  const Dim block = positive(node, "block_size");
  const Shape blocks = with(x.shape(), axis, ceil_div(x.size(axis), block));
  return repeat(broadcast_to(given, blocks), axis, block, x.size(axis));
}

/// A type attribute, in which 0 stands for the default.
DType dtype_or(const Context& node, std::string_view name, DType fallback) {
  return node.integer(name, 0) == 0 ? fallback : node.dtype(name);
}

Results quantize_linear(const Context& node) {
  const Value x = node.input(0);
  const Value scale = spread(node, node.input(1), x);
  const Value zero_point = node.has_input(2) ? spread(node, node.input(2), x) : Value();
  const DType dtype =
      dtype_or(node, "output_dtype", zero_point ? zero_point.dtype() : DType::UInt8);
  const DType precision =
      dtype_or(node, "precision", is_float(scale.dtype()) ? scale.dtype() : DType::Float32);
  const Value steps = convert(x, precision) / convert(scale, precision);
  return encode_steps(widened(steps), zero_point, dtype, node.flag("saturate", true));
}

Results dequantize_linear(const Context& node) {
  const Value x = node.input(0);
  // Converted before they are spread, so that the passes can see one value for each block.
  const auto parameter = [&](size_t index, bool as_float) {
    const Value given = node.input(index);
    return spread(node, as_float ? convert(given, DType::Float32) : given, x);
  };
  const Value zero_point = node.has_input(2) ? parameter(2, size_of(x.dtype()) <= 2) : Value();
  return convert(dequantize(x, parameter(1, true), zero_point),
                 dtype_or(node, "output_dtype", node.input(1).dtype()));
}

Results dynamic_quantize_linear(const Context& node) {
  const auto [codes, scale, zero_point] = quantize_dynamically(node.input(0));
  return {codes, scale, zero_point};
}

constexpr Operator kOperators[] = {
    {"DequantizeLinear", 10, dequantize_linear, "axis block_size output_dtype"},
    {"DynamicQuantizeLinear", 11, dynamic_quantize_linear},
    {"QuantizeLinear", 10, quantize_linear, "axis block_size output_dtype precision saturate"},
    {"DequantizeLinear", 1, dequantize_linear, "axis", kMicrosoftDomain},
    {"QuantizeLinear", 1, quantize_linear, "axis", kMicrosoftDomain},
};

}  // namespace

Value centered(const Value& codes, const Value& zero_point) {
  const DType dtype = is_integral(codes.dtype()) ? DType::Int32 : DType::Float32;
  const Value wide = convert(codes, dtype);
  return zero_point ? wide - convert(zero_point, dtype) : wide;
}

Value dequantize(const Value& codes, const Value& scale, const Value& zero_point) {
  // Short codes are exact in float32, and a GPU subtracts floats faster than it converts integers.
  const auto real = [](const Value& x) { return convert(x, DType::Float32); };
  if (size_of(codes.dtype()) > 2) return real(centered(codes, zero_point)) * real(scale);
  return (zero_point ? real(codes) - real(zero_point) : real(codes)) * real(scale);
}

Value encode_steps(const Value& steps, const Value& zero_point, DType dtype, bool saturate) {
  const auto shifted = [&](const Value& x) {
    return zero_point ? x + convert(zero_point, x.dtype()) : x;
  };
  if (!is_integral(dtype)) return convert(shifted(steps), dtype, {saturate});
  const auto [lowest, highest] = integer_range(dtype);
  if (steps.dtype() != DType::Float32 || size_of(dtype) > 2) {
    return convert(clamp(shifted(rounded(steps)), lowest, highest), dtype);
  }
  // Adding 1.5 * 2^23 rounds to the nearest even whole number, and leaves that in the low bits. It
  // is several times cheaper than a rounding and a conversion. NaN becomes the lowest code.
  const auto limit = [&](double end) {
    return zero_point ? end - convert(zero_point, DType::Float32) : ir::scalar(DType::Float32, end);
  };
  const Value least = limit(lowest);
  const Value clamped = minimum(where(less(least, steps), steps, least), limit(highest));
  return convert(shifted(bitcast(clamped + 0x1.8p23, DType::Int32)), dtype);
}

Quantized quantize_dynamically(const Value& x) {
  // The rows' own extremes come first, as those merge into a norm that makes the rows.
  const Axes last = x.rank() > 1 ? Axes{-1} : Axes{};
  const Value least_in_rows = reduce(ScalarOp::Min, x, last);
  const Value most_in_rows = reduce(ScalarOp::Max, x, last);
  const Value least = reduce(ScalarOp::Min, least_in_rows, axis_range(0, x.rank()));
  const Value most = reduce(ScalarOp::Max, most_in_rows, axis_range(0, x.rank()));
  const Value lowest = minimum(reshape(least, {}), 0);
  const Value span = maximum(reshape(most, {}), 0) - lowest;
  const Value scale = select(equal(span, 0), 1, span / 255);
  const Value zero_point = encode_steps(-lowest / scale, {}, DType::UInt8);
  return {encode_steps(x / scale, zero_point, DType::UInt8), scale, zero_point};
}

Family quantization_operators() { return kOperators; }

}  // namespace hotloop::onnx
