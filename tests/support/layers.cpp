#include "tests/support/layers.hpp"

#include <cmath>
#include <limits>
#include <numeric>

namespace hotloop::test {

using namespace ir;

Window window_over(const Value& image, const Sliding& sliding) {
  Window window;
  for (size_t axis = 2; axis < image.rank(); ++axis) {
    window.taps.emplace_back(sliding.taps);
    window.strides.push_back(sliding.stride);
    window.dilations.push_back(sliding.dilation);
    window.pads.emplace_back(sliding.pad);
    window.sizes.push_back(window_count(image.shape()[axis] + 2 * sliding.pad, sliding.taps,
                                        sliding.stride, sliding.dilation));
  }
  return window;
}

Value relu(const Value& x) { return maximum(x, 0); }

Value gelu(const Value& x) { return x * 0.5 * (map(ScalarOp::Erf, {x / std::sqrt(2.0)}) + 1); }

Value normalized(const Value& x, const Axes& axes) {
  const Value centred = x - mean(x, axes);
  return centred / sqrt(mean(centred * centred, axes) + 0.01);
}

Value pool(ScalarOp combine, const Value& image, const Sliding& sliding) {
  const Value windows =
      unfold(image, window_over(image, sliding), scalar(identity_of(combine, image.dtype())));
  Axes taps(image.rank() - 2);
  std::iota(taps.begin(), taps.end(), image.rank());
  Value pooled = reduce(combine, windows, taps);
  while (pooled.rank() > image.rank()) pooled = squeeze(pooled, -1);
  return pooled;
}

Value convolution(Leaves& leaves, const Value& image, int64_t filters, const Sliding& sliding,
                  int64_t groups) {
  Sizes weight_shape = {filters, image.size(1).constant() / groups};
  weight_shape.resize(image.rank(), sliding.taps);
  Sizes bias_shape = {filters};
  bias_shape.resize(image.rank() - 1, 1);
  const Value sums =
      conv(image, leaves.weights(weight_shape, image.dtype()), window_over(image, sliding), groups);
  return cast(sums + leaves.weights(bias_shape, sums.dtype()), image.dtype());
}

Value linear(Leaves& leaves, const Value& x, int64_t columns) {
  const Value weights = leaves.weights({columns, x.size(-1).constant()}, x.dtype());
  const Value sums = matmul(x, swap_axes(weights, 0, 1));
  return cast(sums + leaves.weights({columns}, sums.dtype()), x.dtype());
}

Value dense_block(Leaves& leaves, const Value& image, int layers) {
  Values seen = {image};
  for (int layer = 0; layer < layers; ++layer) {
    seen.push_back(relu(convolution(leaves, concat(seen, 1), 16, {3, 1})));
  }
  return seen.back();
}

Value rolled(const Value& x, int64_t axis, int64_t shift, bool negates) {
  const Value end = slice(x, axis, shift, x.size(axis) - shift);
  return concat({negates ? cast(-widened(end), x.dtype()) : end, slice(x, axis, 0, shift)}, axis);
}

Value masked_attention(Leaves& leaves, Masking masking) {
  const Dim& batch = leaves.size(0);
  const Dim& tokens = leaves.size(1);
  const bool joins = masking == Masking::JoinedHeads;
  const auto heads = [&] {
    return leaves.input(joins ? Shape{batch * 2, tokens, 16} : Shape{batch, 2, tokens, 16});
  };
  const Value queries = heads();
  const Value product = matmul(queries, swap_axes(heads(), -1, -2));
  const Value positions = leaves.input({2, tokens, tokens});
  const Value padding = cast(leaves.input({batch, 1, 1, tokens}, DType::Bool), DType::Float32) * 20;
  // About half of the queries see nothing.
  const Value sees = leaves.input({batch, 1, tokens, 1}, DType::Bool) &
                     leaves.input({batch, 1, 1, tokens}, DType::Bool);
  const Value lowest = scalar(DType::Float32, std::numeric_limits<float>::lowest());
  const auto scores = [&]() -> Value {
    switch (masking) {
      case Masking::TwoSums: return positions + product - padding;
      case Masking::Selection: return where(sees, product / 4, lowest);
      case Masking::SelectionThenSum: return where(sees, lowest, product + positions) - padding;
      case Masking::SumThenScale: return (product + positions) * 0.25 - padding;
      case Masking::ScaledHeads: return product * leaves.input({2, 1, 1}) + positions;
      case Masking::ZeroedNans: return product + where(sees, scalar(DType::Float32, 0), lowest * 2);
      default: return reshape(product, {batch, 2, tokens, tokens}) - padding;
    }
  };
  Value weights = softmax(scores(), -1);
  if (masking == Masking::ZeroedNans)
    weights = where(~equal(weights, weights), scalar(DType::Float32, 0), weights);
  return matmul(reshape(weights, product.shape()), heads());
}

}  // namespace hotloop::test
