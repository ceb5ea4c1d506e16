// One warp's product of two tiles in shared memory: on tensor cores where they take the type, and
// with plain multiplications where they do not or when fp32 is strict.
#pragma once

#include "prelude.cuh"

/// Where a line of a tile starts. One that does not exist is all zeros, and is not read.
template <class T>
struct Line {
  const T* start;
  bool exists;
};

/// Padded so that the reads of a fragment miss each other's banks.
template <class T, int kRowCount, int kDepthCount, bool kRunsAlongDepth>
struct alignas(16) Tile {
  using Element = T;
  static constexpr int kRows = kRowCount;
  static constexpr int kDepth = kDepthCount;
  static constexpr bool kAlongDepth = kRunsAlongDepth;
  static constexpr int kChunk = 16 / sizeof(T);  ///< Elements a copy.
  static constexpr int kLines = kAlongDepth ? kRows : kDepth;
  static constexpr int kLength = kAlongDepth ? kDepth : kRows;

  static constexpr int kPlainUnrolling = 4;

  T lines[kLines][kLength + (kAlongDepth ? kChunk : 8)];

  const T& at(int row, int depth) const {
    return kAlongDepth ? lines[row][depth] : lines[depth][row];
  }

  /// This lane's words of 16 rows and two chunks of depth: one left operand of `mma`, or if
  /// `kIsRight` two right ones.
  template <bool kIsRight>
  void load(unsigned (&words)[4], int row, int depth) const {
    const auto row_of = [&](int part) { return row + (kIsRight ? part / 2 : part % 2) * 8; };
    const auto depth_of = [&](int part) {
      return depth + (kIsRight ? part % 2 : part / 2) * kChunk;
    };
    const int lane = own_lane();
    if constexpr (kAlongDepth) {
      load_matrices<false>(words, &at(row_of(lane / 8) + lane % 8, depth_of(lane / 8)));
    } else if constexpr (sizeof(T) == 2) {
      load_matrices<true>(words, &at(row_of(lane / 8), depth_of(lane / 8) + lane % 8));
    } else {
#pragma unroll
      for (int part = 0; part < 4; ++part) {
        words[part] =
            scalar::bitcast<unsigned>(at(row_of(part) + lane / 4, depth_of(part) + lane % 4));
      }
    }
    if constexpr (sizeof(T) == 4) {
#pragma unroll
      for (unsigned& word : words) word = round_to_tf32(scalar::bitcast<float>(word));
    }
  }

  /// Starts the block's copy of the tile. `source(line)` gives a Line, whose elements from `length`
  /// on are taken as zeros.
  template <int kThreads, class Index, class Source>
  void fill(Index length, Source source) {
    constexpr unsigned kChunks = kLength / kChunk;
#pragma unroll
    for (unsigned start = 0; start < kLines * kChunks; start += kThreads) {
      // Spelled so that a thread's offset is plainly the same each time, where it is.
      const unsigned chunk = start % kChunks + threadIdx.x;
      const auto line = static_cast<int>(start / kChunks + chunk / kChunks);
      const auto offset = static_cast<int>(chunk % kChunks * kChunk);
      if (start + kThreads > kLines * kChunks && line >= kLines) break;
      const Line<T> from = source(line);
      const bool copies = from.exists && offset < length;
      const int count = copies ? static_cast<int>(lesser<Index>(length - offset, kChunk)) : 0;
      copy_async(&lines[line][offset], from.start + offset, count * sizeof(T));
    }
  }
};

/// The 16 rows of sums that a warp holds in registers, as the left operand of its next product.
/// A lane has neighbouring columns, which `mma` for float32 wants four apart, so the depth is in
/// the order that `column_at` gives.
template <class T, int kSums>
struct HeldTile {
  using Element = T;
  static constexpr int kDepth = 2 * kSums;
  static constexpr int kPlainUnrolling = kDepth;  ///< Registers can be named only by constants.

  const float (&sums)[kSums];

  static int column_at(int depth) {
    return sizeof(T) == 2 ? depth : (depth & ~7) | (depth & 3) << 1 | (depth & 4) >> 2;
  }

  /// All lanes call it together, each with one of its own rows, and with the same depth.
  float at(int row, int depth) const {
    const int column = column_at(depth);
    const int first = column / 8 * 4 + column % 2;
    const auto held = scalar::bitcast<unsigned>(row < 8 ? sums[first] : sums[first + 2]);
    return scalar::bitcast<float>(shuffle(held, (own_lane() & ~3) + column % 8 / 2));
  }

  template <bool kIsRight>
  void load(unsigned (&words)[4], int /*row*/, int depth) const {
    static_assert(!kIsRight);
    const float* from = &sums[depth / 2];
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      if constexpr (sizeof(T) == 2) {
        words[part] = scalar::bitcast<unsigned>(
            Pack<T, 2>{{scalar::cast<T>(from[2 * part]), scalar::cast<T>(from[2 * part + 1])}});
      } else {
        words[part] = round_to_tf32(from[part % 2 * 2 + part / 2]);
      }
    }
  }
};

template <class Sum, int kSlabs, int kSums, class A, class B>
inline void multiply_on_tensor_cores(Sum (&sums)[kSlabs][kSums], const A& a, int row, const B& b,
                                     int column) {
#pragma unroll
  for (int depth = 0; depth < A::kDepth; depth += 2 * B::kChunk) {
    unsigned left[kSlabs][4];
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab)
      a.template load<false>(left[slab], row + slab * 16, depth);
    unsigned pair[4];
#pragma unroll
    for (int at = 0; at < kSums; at += 4) {
      // Of an odd last pair, the second half comes from the padding and is not used.
      if (at % 8 == 0) b.template load<true>(pair, column + 2 * at, depth);
      const unsigned right[2] = {pair[at % 8 / 2], pair[at % 8 / 2 + 1]};
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        mma(Operands<typename A::Element, typename B::Element>{},
            reinterpret_cast<Sum(&)[4]>(sums[slab][at]), left[slab], right);
      }
    }
  }
}

template <int kSlabs, int kSums, class A, class B>
inline void multiply_plainly(float (&sums)[kSlabs][kSums], const A& a, int row, const B& b,
                             int column) {
  const int group = own_lane() / 4;
  const int member = own_lane() % 4;
#pragma unroll A::kPlainUnrolling
  for (int depth = 0; depth < A::kDepth; ++depth) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      const float left[2] = {scalar::cast<float>(a.at(row + slab * 16 + group, depth)),
                             scalar::cast<float>(a.at(row + slab * 16 + 8 + group, depth))};
#pragma unroll
      for (int at = 0; at < kSums; ++at) {
        sums[slab][at] += left[at % 4 / 2] * scalar::cast<float>(b.at(
                                                 column + at / 4 * 8 + 2 * member + at % 2, depth));
      }
    }
  }
}

/// sums += a[row on] b[column on]'. Each slab is 16 rows, and each four sums an m16n8 fragment.
template <bool kPlainly, class Sum, int kSlabs, int kSums, class A, class B>
inline void multiply_tiles(Sum (&sums)[kSlabs][kSums], const A& a, int row, const B& b,
                           int column) {
  if constexpr (kPlainly) {
    multiply_plainly(sums, a, row, b, column);
  } else {
    multiply_on_tensor_cores(sums, a, row, b, column);
  }
}
