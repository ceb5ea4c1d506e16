#include "cpu/row_product.hpp"

#include <array>

#include "cpu/widest.hpp"

namespace hotloop::cpu {
namespace {

constexpr int64_t kLanes = 64;
constexpr int64_t kLine = 16;

/// The processor's own prefetching stops at the end of each page.
constexpr int64_t kAhead = 1024;

void stream_columns(float* result, const float* row, const float* weights, int64_t columns,
                    int64_t depth) {
  for (int64_t column = 0; column < columns; ++column, weights += depth) {
    std::array<float, kLanes> sums{};
    int64_t done = 0;
    for (; done + kLanes <= depth; done += kLanes) {
      for (int64_t line = 0; line < kLanes; line += kLine)
        __builtin_prefetch(weights + done + line + kAhead);
#pragma omp simd
      for (int64_t i = 0; i < kLanes; ++i) sums[i] += row[done + i] * weights[done + i];
    }
    float total = 0;
#pragma omp simd reduction(+ : total)
    for (int64_t i = 0; i < kLanes; ++i) total += sums[i];
#pragma omp simd reduction(+ : total)
    for (int64_t i = done; i < depth; ++i) total += row[i] * weights[i];
    result[column] = total;
  }
}

}  // namespace

void multiply_row(float* result, const float* row, const float* weights, int64_t columns,
                  int64_t depth) {
  widest<&stream_columns>()(result, row, weights, columns, depth);
}

}  // namespace hotloop::cpu
