// Operators on quantised tensors. Products are exact in int32; the rest go through float32.
#include "onnx/ops/families.hpp"
#include "onnx/ops/narrow.hpp"
#include "onnx/ops/quantization.hpp"
#include "onnx/ops/window.hpp"

namespace hotloop::onnx {
namespace {

Value real(const Value& x) { return convert(x, DType::Float32); }

/// A parameter with one element as a scalar, so that it adds no axis to a result.
Value parameter(const Context& node, size_t index) {
  const Value x = node.input(index);
  return count_of(x.shape()) == 1 ? reshape(x, {}) : x;
}

/// A parameter of a product's left operand, where a vector has an entry for each row.
Value row_parameter(const Context& node, size_t index) {
  const Value x = parameter(node, index);
  return x.rank() == 1 ? unsqueeze(x, 1) : x;
}

/// Unlike a scale, it may be left out.
Value zero_point_at(const Context& node, size_t index, decltype(&parameter) read = parameter) {
  return node.has_input(index) ? read(node, index) : Value();
}

/// Of the codes at input `first`, which their scale and zero point follow.
Value real_input(const Context& node, size_t first) {
  return dequantize(node.input(first), parameter(node, first + 1), zero_point_at(node, first + 2));
}

/// With the scale at input `first` and the zero point after it. Without a zero point, the codes
/// have the type `fallback`.
Value coded_output(const Context& node, size_t first, const Value& y, DType fallback) {
  const Value zero_point = zero_point_at(node, first + 1);
  return encode_steps(y / real(parameter(node, first)), zero_point,
                      zero_point ? zero_point.dtype() : fallback);
}

/// As `coded_output` for `sums * scale`, with the two scales divided first.
Value requantized(const Context& node, size_t first, const Value& sums, const Value& scale) {
  const Value zero_point = zero_point_at(node, first + 1);
  return encode_steps(real(sums) * (scale / real(parameter(node, first))), zero_point,
                      zero_point ? zero_point.dtype() : node.input(0).dtype());
}

Value channels_first(const Context& node, const Value& x) {
  return node.flag("channels_last") ? move_axis(x, -1, 1) : x;
}

Value channels_restored(const Context& node, const Value& x) {
  return node.flag("channels_last") ? move_axis(x, 1, -1) : x;
}

Value integer_product(const Context& node, size_t a_zero, size_t b, size_t b_zero) {
  return matmul(centered(node.input(0), zero_point_at(node, a_zero, row_parameter)),
                centered(node.input(b), zero_point_at(node, b_zero)));
}

Value integer_convolution(const Context& node, size_t x_zero, size_t w, size_t w_zero) {
  const Value weights = node.input(w);
  return convolve(node, centered(channels_first(node, node.input(0)), zero_point_at(node, x_zero)),
                  centered(weights, along(node.optional_input(w_zero), 0, weights.rank())));
}

Results mat_mul_integer(const Context& node) { return integer_product(node, 2, 1, 3); }
Results conv_integer(const Context& node) { return integer_convolution(node, 2, 1, 3); }

Results qlinear_mat_mul(const Context& node) {
  return requantized(node, 6, integer_product(node, 2, 3, 5),
                     real(row_parameter(node, 1)) * real(parameter(node, 4)));
}

Results qlinear_conv(const Context& node) {
  Value sums = integer_convolution(node, 2, 3, 5);
  sums = plus_optional(sums, along(node.optional_input(8), 1, sums.rank()));
  const Value scale = real(parameter(node, 1)) * real(along(node.input(4), 1, sums.rank()));
  return channels_restored(node, requantized(node, 6, sums, scale));
}

Results mat_mul_integer_to_float(const Context& node) {
  const Value scale = real(row_parameter(node, 2)) * real(parameter(node, 3));
  return cast(plus_optional(real(integer_product(node, 4, 1, 5)) * scale, node.optional_input(6)),
              node.input(2).dtype());
}

Results dynamic_quantize_mat_mul(const Context& node) {
  const auto [codes, scale, zero_point] = quantize_dynamically(node.input(0));
  const Value sums =
      matmul(centered(codes, zero_point), centered(node.input(1), zero_point_at(node, 3)));
  return plus_optional(real(sums) * (scale * parameter(node, 2)), node.optional_input(4));
}

Results qgemm(const Context& node) {
  const auto operand = [&](size_t index, const char* transposed) {
    const Value x = input_of_rank(node, index, 2);
    return centered(node.flag(transposed) ? swap_axes(x, 0, 1) : x, zero_point_at(node, index + 2));
  };
  const Value sums =
      plus_optional(matmul(operand(0, "transA"), operand(3, "transB")), node.optional_input(6));
  const Value scale = node.real("alpha", 1) * parameter(node, 1) * parameter(node, 4);
  return node.has_input(7) ? requantized(node, 7, sums, scale) : real(sums) * scale;
}

template <ScalarOp kOp>
Results qlinear_binary(const Context& node) {
  return coded_output(node, 6, binary(kOp, real_input(node, 0), real_input(node, 3)),
                      node.input(0).dtype());
}

template <Value (*kFormula)(const Context& node, const Value& x)>
Results qlinear_unary(const Context& node) {
  const Value y = kFormula(node, channels_first(node, real_input(node, 0)));
  return coded_output(node, 3, channels_restored(node, y), node.input(0).dtype());
}

Value logistic(const Context& /*node*/, const Value& x) { return sigmoid(x); }

Value leaky_relu(const Context& node, const Value& x) {
  return where(less(x, 0), node.real("alpha", 0.01) * x, x);
}

Value global_average(const Context& /*node*/, const Value& x) {
  return mean(x, axis_range(2, x.rank()));
}

Value reduce_mean(const Context& node, const Value& x) {
  Axes axes = listed_axes(node, node.input_count(), x.rank());
  if (axes.empty()) axes = axis_range(0, x.rank());
  return node.flag("keepdims", true) ? mean(x, axes) : drop_axes(mean(x, axes), axes);
}

Value softmax_of_version(const Context& node, const Value& x) {
  const int64_t axis = axis_of(node, x.rank(), -1);
  return node.integer("opset") < 13 ? reshape(softmax(merge_from(x, axis), -1), x.shape())
                                    : softmax(x, axis);
}

Results qlinear_concat(const Context& node) {
  Values parts;
  for (size_t first = 2; first < node.input_count(); first += 3) {
    parts.push_back(real_input(node, first));
  }
  return coded_output(node, 0, concat(parts, node.integer("axis")), node.input(2).dtype());
}

Results qlinear_where(const Context& node) {
  return coded_output(node, 7, where(node.input(0), real_input(node, 1), real_input(node, 4)),
                      node.input(1).dtype());
}

Results embed_layer_normalization(const Context& node) {
  const Value words = input_of_rank(node, 0, 2);
  const Dim width = input_of_rank(node, 2, 2).size(1);
  const auto real_at = [&](size_t index, const Value& codes) {
    require(codes.size(-1) == width, "input {} must be {} wide", index, width.hint());
    return dequantize(codes, reshape(node.input(index + 6), {}),
                      reshape(node.input(index + 11), {}));
  };
  const auto look_up = [&](size_t index, const Value& ids) {
    const Value table = input_of_rank(node, index, 2);
    return real_at(index, gather(table, 0, checked_indices(ids, table.size(0))));
  };
  const auto like_words = [&](size_t index) {
    require(node.input(index).shape() == words.shape(), "input {} must have the words' shape",
            index);
    return node.input(index);
  };
  Value total = look_up(2, words) + look_up(3, arange(words.size(1)));
  if (node.has_input(1)) total = total + look_up(4, like_words(1));
  const Value centered = total - mean(total, {-1});
  const Value y = centered / sqrt(mean(square(centered), {-1}) + node.real("epsilon", 1e-12));
  const Value lengths = node.has_input(7)
                            ? squeeze(sum(cast(equal(like_words(7), 1), DType::Int32), {1}), 1)
                            : ir::full({words.size(0)}, DType::Int32, 0);
  return {y * real_at(5, input_of_rank(node, 5, 1)) + real_at(6, input_of_rank(node, 6, 1)),
          lengths};
}

constexpr std::string_view kConv = "auto_pad dilations group kernel_shape pads strides";

constexpr Operator kOperators[] = {
    {"ConvInteger", 10, conv_integer, kConv},
    {"MatMulInteger", 10, mat_mul_integer},
    {"QLinearConv", 10, qlinear_conv, kConv},
    {"QLinearMatMul", 10, qlinear_mat_mul},
    {"DynamicQuantizeMatMul", 1, dynamic_quantize_mat_mul, "", kMicrosoftDomain},
    {"MatMulIntegerToFloat", 1, mat_mul_integer_to_float, "", kMicrosoftDomain},
    {"QEmbedLayerNormalization", 1, embed_layer_normalization, "epsilon", kMicrosoftDomain},
    {"QGemm", 1, qgemm, "alpha transA transB", kMicrosoftDomain},
    {"QLinearAdd", 1, qlinear_binary<ScalarOp::Add>, "", kMicrosoftDomain},
    {"QLinearAveragePool", 1, qlinear_unary<average_windows>,
     "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides",
     kMicrosoftDomain},
    {"QLinearConcat", 1, qlinear_concat, "axis", kMicrosoftDomain},
    {"QLinearConv", 1, qlinear_conv,
     "auto_pad channels_last dilations group kernel_shape pads strides", kMicrosoftDomain},
    {"QLinearGlobalAveragePool", 1, qlinear_unary<global_average>, "channels_last",
     kMicrosoftDomain},
    {"QLinearLeakyRelu", 1, qlinear_unary<leaky_relu>, "alpha", kMicrosoftDomain},
    {"QLinearMul", 1, qlinear_binary<ScalarOp::Multiply>, "", kMicrosoftDomain},
    {"QLinearReduceMean", 1, qlinear_unary<reduce_mean>, "axes keepdims", kMicrosoftDomain},
    {"QLinearSigmoid", 1, qlinear_unary<logistic>, "", kMicrosoftDomain},
    {"QLinearSoftmax", 1, qlinear_unary<softmax_of_version>, "axis opset", kMicrosoftDomain},
    {"QLinearWhere", 1, qlinear_where, "", kMicrosoftDomain},
};

}  // namespace

Family quantized_operators() { return kOperators; }

}  // namespace hotloop::onnx
