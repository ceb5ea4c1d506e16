// Matrix products, and the determinant.
#include <cmath>

#include "onnx/ops/activation.hpp"
#include "onnx/ops/common.hpp"
#include "onnx/ops/families.hpp"

namespace hotloop::onnx {
namespace {

Value scaled(const Value& x, double factor) { return factor == 1 ? x : x * factor; }

Value transposed_if(bool transposed, const Value& x) {
  return transposed && x.rank() > 1 ? swap_axes(x, -2, -1) : x;
}

Results mat_mul(const Context& node) {
  return cast(matmul(node.input(0), node.input(1)), node.input(0).dtype());
}

Results gemm(const Context& node) {
  const Value a = transposed_if(node.flag("transA"), node.input(0));
  const Value b = transposed_if(node.flag("transB"), input_of_rank(node, 1, 2));
  const double alpha = node.real("alpha", 1);
  const double beta = node.real("beta", 1);
  Value y = matmul(a, b);
  if (alpha != std::trunc(alpha) || beta != std::trunc(beta)) y = as_real(y);
  y = scaled(y, alpha);
  if (node.has_input(2) && beta != 0) {
    y = y + broadcast_to(scaled(cast(node.input(2), y.dtype()), beta), y.shape());
  }
  const auto parameter = [&](std::string_view name) {
    return node.has(name) ? std::optional(node.real(name)) : std::nullopt;
  };
  const auto second =
      parameter(node.has("activation_gamma") ? "activation_gamma" : "activation_beta");
  return cast(fused_activation(node, y, parameter("activation_alpha"), second), a.dtype());
}

Results fused_mat_mul(const Context& node) {
  const auto operand = [&](size_t index, const char* batch_last, const char* transposed) {
    const Value x = node.input(index);
    require(
        !node.flag(batch_last) || (x.rank() > 2 && node.input(0).rank() == node.input(1).rank()),
        "with \"{}\", both inputs must have the same axes, and at least 3", batch_last);
    return transposed_if(node.flag(transposed), node.flag(batch_last) ? move_axis(x, 0, -2) : x);
  };
  const Value y = matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB"));
  return cast(scaled(y, node.real("alpha", 1)), node.input(0).dtype());
}

/// Each row meets only the weights that it selects, read in place by a reduction.
Results grouped_mat_mul(const Context& node) {
  const Value x = input_of_rank(node, 0, 2);
  const Value weights = transposed_if(!node.flag("transB"), input_of_rank(node, 1, 3));
  const Value groups = checked_indices(input_of_rank(node, 2, 2), weights.size(0));
  const Value rows = reshape(x, {x.size(0), 1, 1, x.size(1)});
  Value y = squeeze(sum(widened(rows) * widened(gather(weights, 0, groups)), {-1}), -1);
  if (node.has_input(3)) {
    const Value bias = input_of_rank(node, 3, 2);
    require(bias.size(0) == weights.size(0), "the bias must have a row for each group");
    y = plus_optional(y, gather(bias, 0, groups));
  }
  return cast(y, x.dtype());
}

/// Gaussian elimination. Each step takes out the first column, and the row where it is largest.
Results det(const Context& node) {
  Value rest = widened(node.input(0));
  require(rest.size(-1) == rest.size(-2), "the matrices must be square");
  const Shape batch = head(rest.shape(), rest.rank() - 2);
  Value product = full(join(batch, {1, 1}), rest.dtype(), 1);
  for (int64_t size = rest.size(-1).specialize(); size > 0; --size) {
    const Value best = arg_extreme(ScalarOp::Max, abs(slice(rest, -1, 0, 1)), -2);
    const Value row = take_along(rest, -2, broadcast_to(best, join(batch, {1, size})));
    const Value pivot = slice(row, -1, 0, 1);
    product = product * where(equal(best & 1, 0), pivot, -pivot);
    if (size == 1) break;
    const Value kept = arange(size - 1, 1);
    const Value skipping = where(less(kept, best), kept, kept + 1);
    const Value others =
        take_along(rest, -2, broadcast_to(skipping, join(batch, {size - 1, size})));
    const Value factors = slice(others, -1, 0, 1) / select(equal(pivot, 0), 1, pivot);
    rest = slice(others - factors * row, -1, 1, size - 1);
  }
  return cast(reshape(product, batch), node.input(0).dtype());
}

constexpr Operator kOperators[] = {
    {"Det", 11, det},
    {"Gemm", 7, gemm, "alpha beta transA transB"},
    {"GroupedMatMul", 29, grouped_mat_mul, "transB"},
    {"MatMul", 1, mat_mul},
    {.name = "FusedGemm",
     .since = 1,
     .build = gemm,
     .attributes =
         "activation activation_alpha activation_beta activation_gamma alpha beta transA transB",
     .domain = kMicrosoftDomain,
     .unsupported_variant = unsupported_activation},
    {"FusedMatMul", 1, fused_mat_mul, "alpha transA transB transBatchA transBatchB",
     kMicrosoftDomain},
    {"TransposeMatMul", 1, fused_mat_mul, "alpha transA transB", kMicrosoftDomain},
};

}  // namespace

Family matrix_operators() { return kOperators; }

}  // namespace hotloop::onnx
