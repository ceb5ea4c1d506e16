// One warp's product of two tiles in shared memory: on tensor cores where they take the type, and
// with plain multiplications where they do not or when fp32 is strict.
#pragma once

#include "tile.cuh"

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

/// Slabs lie `kSlabRows` apart.
template <int kSlabRows = 16, class Sum, int kSlabs, int kSums, class A, class B>
inline void multiply_on_tensor_cores(Sum (&sums)[kSlabs][kSums], const A& a, int row, const B& b,
                                     int column) {
#pragma unroll
  for (int depth = 0; depth < A::kDepth; depth += 2 * B::kChunk) {
    unsigned left[kSlabs][4];
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab)
      a.template load<false>(left[slab], row + slab * kSlabRows, depth);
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

/// A warp's operands for 32 bytes of depth, which can be read while others are multiplied.
template <int kSlabs, int kSums>
struct Fragments {
  unsigned left[kSlabs][4];
  unsigned right[kSums / 8][4];

  template <class A, class B>
  void load(const A& a, int row, const B& b, int column, int depth) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab)
      a.template load<false>(left[slab], row + slab * 16, depth);
#pragma unroll
    for (int pair = 0; pair < kSums / 8; ++pair)
      b.template load<true>(right[pair], column + pair * 16, depth);
  }

  template <class Types, class Sum>
  void add_to(Types types, Sum (&sums)[kSlabs][kSums]) const {
#pragma unroll
    for (int at = 0; at < kSums; at += 4) {
      const unsigned words[2] = {right[at / 8][at % 8 / 2], right[at / 8][at % 8 / 2 + 1]};
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab)
        mma(types, reinterpret_cast<Sum(&)[4]>(sums[slab][at]), left[slab], words);
    }
  }
};

template <class Sum, int kSlabs, int kSums, class A, class B>
inline void multiply_plainly(Sum (&sums)[kSlabs][kSums], const A& a, int row, const B& b,
                             int column) {
  const int group = own_lane() / 4;
  const int member = own_lane() % 4;
#pragma unroll A::kPlainUnrolling
  for (int depth = 0; depth < A::kDepth; ++depth) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      const Sum left[2] = {scalar::cast<Sum>(a.at(row + slab * 16 + group, depth)),
                           scalar::cast<Sum>(a.at(row + slab * 16 + 8 + group, depth))};
#pragma unroll
      for (int at = 0; at < kSums; ++at) {
        sums[slab][at] += left[at % 4 / 2] *
                          scalar::cast<Sum>(b.at(column + at / 4 * 8 + 2 * member + at % 2, depth));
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
