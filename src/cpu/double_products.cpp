// MatMulStep on float64, which oneDNN does not have.
#include <algorithm>
#include <cstring>

#include "cpu/product_step.hpp"
#include "cpu/threads.hpp"
#include "cpu/widest.hpp"

namespace hotloop::cpu {
namespace {

/// Six rows of two vectors each leave four of AVX2's registers for the operands.
constexpr int64_t kTileRows = 6;

struct Avx2 {
  using Vector [[gnu::vector_size(32)]] = double;
};

struct Avx512 {
  using Vector [[gnu::vector_size(64)]] = double;
};

template <class Isa>
constexpr int64_t kPanelColumns = 2 * sizeof(typename Isa::Vector) / sizeof(double);

/// Some columns of one product.
struct Panel {
  const double* a;
  int64_t row_stride;
  int64_t depth_stride;
  const double* packed;  ///< [depth, kPanelColumns]
  double* result;
  int64_t result_pitch;
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

template <class Isa>
void multiply_panel(const Panel* given) {
  using Vector = typename Isa::Vector;
  const Panel panel = *given;
  for (int64_t first = 0; first < panel.rows; first += kTileRows) {
    const int64_t count = std::min(kTileRows, panel.rows - first);
    const double* rows[kTileRows];
    for (int64_t i = 0; i < kTileRows; ++i)
      rows[i] = panel.a + (first + std::min(i, count - 1)) * panel.row_stride;
    Vector low[kTileRows] = {};
    Vector high[kTileRows] = {};
#pragma GCC unroll 1  // Unrolled, it keeps a sum in memory.
    for (int64_t k = 0; k < panel.depth; ++k) {
      Vector left;
      Vector right;
      std::memcpy(&left, panel.packed + k * kPanelColumns<Isa>, sizeof(Vector));
      std::memcpy(&right, panel.packed + k * kPanelColumns<Isa> + kPanelColumns<Isa> / 2,
                  sizeof(Vector));
      for (int64_t i = 0; i < kTileRows; ++i) {
        low[i] += rows[i][k * panel.depth_stride] * left;
        high[i] += rows[i][k * panel.depth_stride] * right;
      }
    }
    for (int64_t i = 0; i < kTileRows; ++i) {
      const Vector sums[] = {low[i], high[i]};
      double* target = panel.result + (first + std::min(i, count - 1)) * panel.result_pitch;
      std::memcpy(target, sums, panel.columns * sizeof(double));
    }
  }
}

}  // namespace

BoundStep bind_double_matmul(const MatMulStep& step, const BindContext& context) {
  const Batch a(step.a, step.batch, context);
  const Batch b(step.b, step.batch, context);
  const int64_t rows = context(step.rows);
  const int64_t columns = context(step.columns);
  const int64_t depth = context(step.depth);
  const int64_t items = count_of(a.sizes);
  const int threads = threads_for(static_cast<double>(items * rows * columns) * depth, context);
  const int64_t width = has_avx512() ? kPanelColumns<Avx512> : kPanelColumns<Avx2>;
  const auto multiply =
      has_avx512() ? widest<multiply_panel<Avx512>>() : widest<multiply_panel<Avx2>>();
  const int64_t panels = (columns + width - 1) / width;

  return bind_product(step.epilogue, depth, context, [&](BoundStep& bound) -> Producer {
    const size_t place = bound.reserve(threads * depth * width * sizeof(double));
    return [=](const Frame& frame, float* product) {
      in_parallel(items * panels, threads, [&](int thread, int64_t first, int64_t end) {
        double* packed =
            reinterpret_cast<double*>(frame.workspace + place) + thread * depth * width;
        for (int64_t task = first; task < end; ++task) {
          const int64_t item = task / panels;
          const int64_t column = task % panels * width;
          const int64_t count = std::min(width, columns - column);
          const double* source = b.at<double>(frame, item) + column * b.row_stride();
          for (int64_t k = 0; k < depth; ++k) {
            for (int64_t i = 0; i < width; ++i)
              packed[k * width + i] =
                  i < count ? source[i * b.row_stride() + k * b.strides.back()] : 0;
          }
          const Panel panel{a.at<double>(frame, item),
                            a.row_stride(),
                            a.strides.back(),
                            packed,
                            reinterpret_cast<double*>(product) + item * rows * columns + column,
                            columns,
                            rows,
                            count,
                            depth};
          multiply(&panel);
        }
      });
    };
  });
}

}  // namespace hotloop::cpu
