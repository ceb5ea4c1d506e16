// MatMul, Conv and Attention by their definitions: floats in float64, and integers in uint64, which
// wraps as every narrower type would.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/dtype.hpp"
#include "ir/evaluate_parts.hpp"

namespace hotloop::ir::plain {
namespace {

int64_t size_from_end(const Tensor& tensor, size_t distance) {
  return tensor.shape()[tensor.shape().size() - distance];
}

/// Calls `accumulate(sums, a, b)` with widened operands and sums that start at zero.
template <class Accumulate>
void sum_products(const Tensor& a, const Tensor& b, const Tensor& result, Accumulate accumulate) {
  const auto run = [&]<class T>(DType wide, T zero) {
    const Tensor sums = Tensor::empty(wide, result.shape());
    std::ranges::fill(sums.elements<T>(), zero);
    accumulate(sums.elements<T>().data(), converted(a, wide).elements<const T>().data(),
               converted(b, wide).elements<const T>().data());
    convert(sums, result);
  };
  if (is_float(result.dtype())) return run(DType::Float64, 0.0);
  run(DType::UInt64, uint64_t{0});
}

template <class T>
void add_scaled(T* sums, T factor, const T* row, int64_t count) {
  for (int64_t i = 0; i < count; ++i) sums[i] += factor * row[i];
}

/// For one tap, the position in the image under each output pixel, or -1 in the padding.
std::vector<int64_t> positions_under(const Conv& conv, int64_t tap, std::span<const int64_t> taps,
                                     std::span<const int64_t> image,
                                     std::span<const int64_t> output, Symbols symbols) {
  std::vector<int64_t> offsets(taps.size());
  for (size_t axis = taps.size(); axis-- > 0; tap /= taps[axis]) {
    offsets[axis] = tap % taps[axis] * conv.dilations[axis] - conv.pads[axis].evaluate({symbols});
  }
  std::vector<int64_t> positions = {0};
  for (size_t axis = 0; axis < taps.size(); ++axis) {
    std::vector<int64_t> finer;
    for (const int64_t position : positions) {
      for (int64_t i = 0; i < output[axis]; ++i) {
        const int64_t at = i * conv.strides[axis] + offsets[axis];
        const bool inside = position >= 0 && at >= 0 && at < image[axis];
        finer.push_back(inside ? position * image[axis] + at : -1);
      }
    }
    positions = std::move(finer);
  }
  return positions;
}

std::span<const int64_t> spatial(const Tensor& tensor) {
  return std::span(tensor.shape()).subspan(2);
}

int64_t spatial_count(const Tensor& tensor) {
  return std::reduce(spatial(tensor).begin(), spatial(tensor).end(), 1L, std::multiplies());
}

}  // namespace

void matmul(const Tensor& a, const Tensor& b, const Tensor& result) {
  const int64_t rows = size_from_end(result, 2);
  const int64_t columns = size_from_end(result, 1);
  const int64_t depth = size_from_end(a, 1);
  sum_products(a, b, result, [&](auto* sums, const auto* left, const auto* right) {
    for (int64_t row = 0; row < result.count() / columns; ++row) {
      const auto* matrix = right + row / rows * depth * columns;
      for (int64_t k = 0; k < depth; ++k) {
        add_scaled(sums + row * columns, left[row * depth + k], matrix + k * columns, columns);
      }
    }
  });
}

void conv(const Conv& conv, const Tensor& image, const Tensor& weights, Symbols symbols,
          const Tensor& result) {
  const int64_t channels = image.shape()[1];
  const int64_t group_channels = weights.shape()[1];
  const int64_t filters = result.shape()[1];
  const int64_t group_filters = filters / conv.groups;
  const int64_t taps = spatial_count(weights);
  const int64_t image_pixels = spatial_count(image);
  const int64_t pixels = spatial_count(result);
  sum_products(image, weights, result, [&]<class T>(T* sums, const T* x, const T* w) {
    std::vector<T> window(pixels);
    for (int64_t tap = 0; tap < taps; ++tap) {
      const std::vector<int64_t> positions =
          positions_under(conv, tap, spatial(weights), spatial(image), spatial(result), symbols);
      for (int64_t plane = 0; plane < image.shape()[0] * channels; ++plane) {
        std::ranges::transform(positions, window.begin(), [&](int64_t position) {
          return position < 0 ? T{0} : x[plane * image_pixels + position];
        });
        const int64_t first = plane % channels / group_channels * group_filters;
        for (int64_t filter = first; filter < first + group_filters; ++filter) {
          add_scaled(sums + (plane / channels * filters + filter) * pixels,
                     w[(filter * group_channels + plane % group_channels) * taps + tap],
                     window.data(), pixels);
        }
      }
    }
  });
}

void attention(const Attention& attention, std::span<const Tensor> operands, const Tensor& result) {
  std::vector<Tensor> wide;
  for (const Tensor& operand : operands) wide.push_back(converted(operand, DType::Float64));
  const auto at = [&](size_t operand, int64_t row) {
    return wide[operand].elements<const double>().data() + row * size_from_end(wide[operand], 1);
  };
  const int64_t query_rows = size_from_end(operands[0], 2);
  const int64_t key_rows = size_from_end(operands[1], 2);
  const int64_t depth = size_from_end(operands[0], 1);
  const int64_t width = size_from_end(result, 1);

  const Tensor sums = Tensor::empty(DType::Float64, result.shape());
  std::ranges::fill(sums.elements<double>(), 0);
  std::vector<double> weights;
  for (int64_t row = 0; row < result.count() / width; ++row) {
    const int64_t first_key = row / query_rows * key_rows;
    const auto all = static_cast<double>(key_rows);
    weights.resize(static_cast<size_t>(
        attention.has_ends ? std::clamp(*at(wide.size() - 1, row), 0.0, all) : all));
    double highest = -HUGE_VAL;
    for (int64_t key = 0; key < std::ssize(weights); ++key) {
      const double* query = at(0, row);
      const double dot = std::inner_product(query, query + depth, at(1, first_key + key), 0.0);
      weights[key] = attention.scale * dot + (attention.has_bias ? at(3, row)[key] : 0);
      highest = std::max(highest, weights[key]);
    }
    double total = 0;
    for (double& weight : weights) total += weight = std::exp(weight - highest);
    if (weights.empty()) std::fill_n(&sums.elements<double>()[row * width], width, NAN);
    for (int64_t key = 0; key < std::ssize(weights); ++key) {
      add_scaled(&sums.elements<double>()[row * width], weights[key] / total,
                 at(2, first_key + key), width);
    }
  }
  convert(sums, result);
}

}  // namespace hotloop::ir::plain
