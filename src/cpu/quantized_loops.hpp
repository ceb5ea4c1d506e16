// The inner loops of quantised products. Each runs on the calling thread.
#pragma once

#include <cstdint>

namespace hotloop::cpu {

/// Every matrix runs along its rows, which lie `pitch` elements apart.
struct ByteProduct {
  int32_t* result;   ///< [rows, columns]
  const uint8_t* a;  ///< [rows, depth]
  const int8_t* b;   ///< [columns, depth]
  int64_t result_pitch;
  int64_t a_pitch;
  int64_t b_pitch;
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

/// Widens both operands to 16 bits. Without VNNI, the instruction for bytes saturates.
void multiply_widened(const ByteProduct& product);

/// One column of ir::PackedWeights. The loops decode the same code of 8 words at once, so they see
/// the depth in another order, the one that `interleave` gives.
struct PackedColumn {
  const uint8_t* codes;
  const float* scales;  ///< There are kPackedLanes more floats after these, and after the zeros.
  const float* zeros;
  int64_t depth;
  int64_t bits;
  int64_t block;
};

inline constexpr int64_t kPackedLanes = 8;

/// The depth, rounded up to what the loops take at once.
int64_t interleaved_depth(int64_t depth, int64_t bits);

void interleave(float* to, const float* row, int64_t depth, int64_t bits);

float dot(const PackedColumn& column, const float* interleaved);

void unpack(float* interleaved, const PackedColumn& column);

}  // namespace hotloop::cpu
