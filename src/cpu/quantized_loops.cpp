#include "cpu/quantized_loops.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <vector>

#include "cpu/widest.hpp"

namespace hotloop::cpu {
namespace {

constexpr int64_t kBlockRows = 2;
constexpr int64_t kBlockColumns = 4;  // With more, some of the sums are kept in memory.
constexpr int64_t kDepthMultiple = 32;

template <int64_t kRows>
void multiply_block(int32_t* result, int64_t pitch, int64_t columns, const int16_t* a,
                    const int16_t* b, int64_t depth) {
  std::array<std::array<int32_t, kBlockColumns>, kRows> sums{};
  for (int64_t k = 0; k < depth / kDepthMultiple * kDepthMultiple; ++k) {
#pragma GCC unroll 2
    for (int64_t row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
      for (int64_t column = 0; column < kBlockColumns; ++column) {
        sums[row][column] += a[row * depth + k] * b[column * depth + k];
      }
    }
  }
  for (int64_t row = 0; row < kRows; ++row) {
    for (int64_t column = 0; column < kBlockColumns; ++column) {
      int32_t& total = result[row * pitch + std::min(column, columns - 1)];
      if (column < columns)
        total = static_cast<int32_t>(static_cast<uint32_t>(total) + sums[row][column]);
    }
  }
}

template <class Byte>
void widen(int16_t* __restrict to, int64_t padded, const Byte* __restrict from, int64_t pitch,
           int64_t rows, int64_t depth) {
  for (int64_t row = 0; row < rows; ++row) {
    std::copy_n(from + row * pitch, depth, to + row * padded);
    std::fill(to + row * padded + depth, to + (row + 1) * padded, 0);
  }
}

void multiply_in_panels(const ByteProduct* product) {
  constexpr int64_t kPanelDepth = 2048;                 // No sum of this many can overflow.
  constexpr int64_t kPanelElements = 64 * kPanelDepth;  // Of `a`, which stay in L2.
  const auto& [result, a, b, result_pitch, a_pitch, b_pitch, rows, columns, depth] = *product;
  thread_local std::vector<int16_t> scratch(kPanelElements + kBlockColumns * kPanelDepth + 32);
  int16_t* const left = scratch.data() + -reinterpret_cast<uintptr_t>(scratch.data()) % 64 / 2;
  int16_t* const right = left + kPanelElements;
  for (int64_t row = 0; row < rows; ++row) std::fill_n(result + row * result_pitch, columns, 0);
  for (int64_t k = 0; k < depth; k += kPanelDepth) {
    const int64_t length = std::min(depth - k, kPanelDepth);
    const int64_t padded = (length + kDepthMultiple - 1) / kDepthMultiple * kDepthMultiple;
    const int64_t panel_rows = kPanelElements / padded / kBlockRows * kBlockRows;
    for (int64_t first = 0; first < rows; first += panel_rows) {
      const int64_t count = std::min(rows - first, panel_rows);
      widen(left, padded, a + first * a_pitch + k, a_pitch, count, length);
      for (int64_t column = 0; column < columns; column += kBlockColumns) {
        const int64_t across = std::min(columns - column, kBlockColumns);
        widen(right, padded, b + column * b_pitch + k, b_pitch, across, length);
        int32_t* const corner = result + first * result_pitch + column;
        int64_t row = 0;
        for (; row + kBlockRows <= count; row += kBlockRows) {
          multiply_block<kBlockRows>(corner + row * result_pitch, result_pitch, across,
                                     left + row * padded, right, padded);
        }
        for (; row < count; ++row) {
          multiply_block<1>(corner + row * result_pitch, result_pitch, across, left + row * padded,
                            right, padded);
        }
      }
    }
  }
}

using Floats = float __attribute__((vector_size(4 * kPackedLanes)));
using Integers = int32_t __attribute__((vector_size(4 * kPackedLanes)));

/// Gives each lane the entry of `table` for its block, if `kRun` lanes share one.
template <int kRun>
void spread(Floats& lanes, const float* table) {
  std::memcpy(&lanes, table, sizeof(lanes));
  lanes = __builtin_shufflevector(lanes, lanes, 0, 1 / kRun, 2 / kRun, 3 / kRun, 4 / kRun, 5 / kRun,
                                  6 / kRun, 7 / kRun);
}

/// Writes the column to `out` if `kUnpacks`, and otherwise its product with `row`.
template <int kBits, bool kUnpacks>
void decode(const PackedColumn* column, const float* row, float* out) {
  constexpr int64_t kInAWord = 32 / kBits;
  constexpr int64_t kAtOnce = kInAWord * kPackedLanes;
  const int block_shift = std::countr_zero(static_cast<uint64_t>(column->block));
  const int64_t run = column->block / kInAWord;
  const auto by_lane = [&](Floats& lanes, const float* table) {
    if (run == 1) return spread<1>(lanes, table);
    if (run == 2) return spread<2>(lanes, table);
    return run == 4 ? spread<4>(lanes, table) : spread<kPackedLanes>(lanes, table);
  };
  Floats total{};
  for (int64_t k = 0; k < column->depth; k += kAtOnce) {
    Integers words{};
    if (k + kAtOnce <= column->depth) {
      std::memcpy(&words, column->codes + k / 8 * kBits, sizeof(words));
    } else {
      std::memcpy(&words, column->codes + k / 8 * kBits, sizeof(words) / 2);
    }
    Floats scales;
    Floats zeros;
    by_lane(scales, column->scales + (k >> block_shift));
    by_lane(zeros, column->zeros + (k >> block_shift));
    std::array<Floats, 2> sums{};
#pragma GCC unroll 16
    for (int64_t code = 0; code < kInAWord; ++code) {
      Floats weights =
          __builtin_convertvector(words >> code * kBits & ((1 << kBits) - 1), Floats) - zeros;
      if constexpr (kUnpacks) {
        weights *= scales;
        std::memcpy(out + k + code * kPackedLanes, &weights, sizeof(weights));
      } else {
        Floats elements;
        std::memcpy(&elements, row + k + code * kPackedLanes, sizeof(elements));
        sums[code % 2] += weights * elements;
      }
    }
    total += (sums[0] + sums[1]) * scales;
  }
  if constexpr (!kUnpacks) {
    *out = ((total[0] + total[4]) + (total[1] + total[5])) +
           ((total[2] + total[6]) + (total[3] + total[7]));
  }
}

template <bool kUnpacks>
void decode_any(const PackedColumn& column, const float* row, float* out) {
  static const std::array kLoops = {widest<&decode<2, kUnpacks>>(), widest<&decode<4, kUnpacks>>(),
                                    widest<&decode<8, kUnpacks>>()};
  kLoops[column.bits / 4](&column, row, out);
}

}  // namespace

void multiply_widened(const ByteProduct& product) { widest<&multiply_in_panels>()(&product); }

int64_t interleaved_depth(int64_t depth, int64_t bits) {
  const int64_t at_once = 32 / bits * kPackedLanes;
  return (depth + at_once - 1) / at_once * at_once;
}

void interleave(float* to, const float* row, int64_t depth, int64_t bits) {
  const int64_t in_a_word = 32 / bits;
  for (int64_t first = 0; first < depth; first += in_a_word * kPackedLanes) {
    for (int64_t code = 0; code < in_a_word; ++code) {
      for (int64_t lane = 0; lane < kPackedLanes; ++lane) {
        const int64_t k = first + lane * in_a_word + code;
        *to++ = k < depth ? row[k] : 0;
      }
    }
  }
}

float dot(const PackedColumn& column, const float* interleaved) {
  float result = 0;
  decode_any<false>(column, interleaved, &result);
  return result;
}

void unpack(float* interleaved, const PackedColumn& column) {
  decode_any<true>(column, nullptr, interleaved);
}

}  // namespace hotloop::cpu
