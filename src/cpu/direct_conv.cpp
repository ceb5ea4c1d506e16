#include "cpu/direct_conv.hpp"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "cpu/threads.hpp"
#include "cpu/widest.hpp"

namespace hotloop::cpu {
namespace {

/// A tile's sums take two registers for each pixel.
struct Avx2 {
  using Vector [[gnu::vector_size(32)]] = float;
  static constexpr int64_t kPixels = 6;
};

struct Avx512 {
  using Vector [[gnu::vector_size(64)]] = float;
  static constexpr int64_t kPixels = 8;
};

/// One panel of filters serves a strip of pixels while it is in the cache.
constexpr int64_t kStripPixels = 96;

/// Where an output pixel's first tap lies, which may be in the padding.
struct Window {
  const float* image;
  int64_t y;
  int64_t x;
};

template <class Isa>
constexpr int64_t kPanel = 2 * sizeof(typename Isa::Vector) / sizeof(float);
template <class Isa>
using Panel = std::array<float, kPanel<Isa>>;
template <class Isa>
using Tile = std::array<Panel<Isa>, Isa::kPixels>;

template <class Isa>
void multiply_tile(Tile<Isa>* tile, const ConvShape* sizes, const Window* windows,
                   const float* zeros, const float* weights, const float* bias) {
  using Vector = typename Isa::Vector;
  constexpr int64_t kLanes = kPanel<Isa> / 2;
  const ConvShape& shape = *sizes;
  Vector low[Isa::kPixels];
  Vector high[Isa::kPixels];
  for (int64_t i = 0; i < Isa::kPixels; ++i) {
    std::memcpy(&low[i], bias, sizeof(Vector));
    std::memcpy(&high[i], bias + kLanes, sizeof(Vector));
  }
  const auto [height, width] = shape.input;
  for (int64_t down = 0; down < shape.taps[0]; ++down) {
    for (int64_t across = 0; across < shape.taps[1]; ++across) {
      const float* pixels[Isa::kPixels];
      for (int64_t i = 0; i < Isa::kPixels; ++i) {
        const int64_t y = windows[i].y + down * shape.dilations[0];
        const int64_t x = windows[i].x + across * shape.dilations[1];
        const bool inside = y >= 0 && y < height && x >= 0 && x < width;
        pixels[i] = inside ? windows[i].image + (y * width + x) * shape.channels : zeros;
      }
#pragma GCC unroll 1  // Unrolled, it keeps a sum in memory.
      for (int64_t channel = 0; channel < shape.channels; ++channel, weights += kPanel<Isa>) {
        Vector first;
        Vector second;
        std::memcpy(&first, weights, sizeof(Vector));
        std::memcpy(&second, weights + kLanes, sizeof(Vector));
        for (int64_t i = 0; i < Isa::kPixels; ++i) {
          low[i] += first * pixels[i][channel];
          high[i] += second * pixels[i][channel];
        }
      }
    }
  }
  for (int64_t i = 0; i < Isa::kPixels; ++i) {
    std::memcpy((*tile)[i].data(), &low[i], sizeof(Vector));
    std::memcpy((*tile)[i].data() + kLanes, &high[i], sizeof(Vector));
  }
}

int64_t pixels_of(const ConvShape& shape) {
  return shape.batch * shape.output[0] * shape.output[1];
}

/// Past the last pixel, its window is repeated.
std::array<Window, kStripPixels> windows_from(int64_t first, const ConvShape& shape,
                                              const float* image) {
  std::array<Window, kStripPixels> windows{};
  for (int64_t i = 0; i < kStripPixels; ++i) {
    const int64_t pixel = std::min(first + i, pixels_of(shape) - 1);
    const int64_t row = pixel / shape.output[1];
    windows[i] = {image + row / shape.output[0] * shape.input[0] * shape.input[1] * shape.channels,
                  row % shape.output[0] * shape.strides[0] - shape.before[0],
                  pixel % shape.output[1] * shape.strides[1] - shape.before[1]};
  }
  return windows;
}

template <class Isa>
void convolve(decltype(&multiply_tile<Isa>) multiply, const ConvShape& shape, float* result,
              const float* image, const float* weights, const float* bias, int threads) {
  const std::vector<float> zeros(shape.channels);
  const int64_t depth = shape.taps[0] * shape.taps[1] * shape.channels;
  const int64_t panels = (shape.filters + kPanel<Isa> - 1) / kPanel<Isa>;
  const int64_t strips = (pixels_of(shape) + kStripPixels - 1) / kStripPixels;

  // Threads take equal numbers of these, so a short last strip must not fall to one alone.
  const bool by_panel = strips < int64_t{4} * threads;
  in_parallel(strips * panels, threads, [&](int, int64_t first, int64_t end) {
    std::array<Window, kStripPixels> windows{};
    for (int64_t part = first, known = -1; part < end; ++part) {
      const int64_t start = (by_panel ? part % strips : part / panels) * kStripPixels;
      const int64_t filter = (by_panel ? part / strips : part % panels) * kPanel<Isa>;
      if (std::exchange(known, start) != start) windows = windows_from(start, shape, image);
      const int64_t pixels = std::min(kStripPixels, pixels_of(shape) - start);
      const int64_t filters = std::min(kPanel<Isa>, shape.filters - filter);
      Panel<Isa> shifts{};
      if (bias != nullptr) std::copy_n(bias + filter, filters, shifts.begin());
      for (int64_t at = 0; at < pixels; at += Isa::kPixels) {
        Tile<Isa> tile;
        multiply(&tile, &shape, &windows[at], zeros.data(), weights + filter * depth,
                 shifts.data());
        for (int64_t i = 0; i < std::min(Isa::kPixels, pixels - at); ++i) {
          std::copy_n(tile[i].begin(), filters, result + (start + at + i) * shape.filters + filter);
        }
      }
    }
  });
}

}  // namespace

bool suits_direct_conv(const ConvShape& shape) {
  constexpr int64_t kWidestImage = 4096;
  if (!has_avx2() || shape.groups != 1 || shape.taps[0] * shape.taps[1] == 1) return false;
  if (has_avx512()) return shape.output[0] == 1 || shape.output[1] > kWidestImage;
  return shape.channels >= 16 && shape.filters >= kPanel<Avx2> &&
         pixels_of(shape) >= 4 * Avx2::kPixels;
}

int64_t direct_conv_panel() { return has_avx512() ? kPanel<Avx512> : kPanel<Avx2>; }

void direct_conv(const ConvShape& shape, float* result, const float* image, const float* weights,
                 const float* bias, int threads) {
  if (has_avx512()) {
    convolve<Avx512>(for_avx512<multiply_tile<Avx512>>, shape, result, image, weights, bias,
                     threads);
  } else {
    convolve<Avx2>(for_avx2<multiply_tile<Avx2>>, shape, result, image, weights, bias, threads);
  }
}

}  // namespace hotloop::cpu
