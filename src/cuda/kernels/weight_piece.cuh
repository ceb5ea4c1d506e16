// A piece of a column of weights: the 16 bytes that one thread takes at a time.
#pragma once

#include "prelude.cuh"

/// `kBlock` is 0 for plain weights, whose type is the Element's. Otherwise they are packed codes.
template <class Problem>
struct WeightPiece {
  using Index = typename Problem::Index;
  using T = typename Problem::Element;
  using Words = Pack<unsigned, 4>;

  static constexpr int kBits = Problem::kBits;
  static constexpr int kBlock = Problem::kBlock;
  static constexpr int kWeights = 128 / kBits;
  static constexpr int kRun = lesser(kWeights, 8);  ///< The weights that are decoded at a time.
  static constexpr int kScales = kBlock == 0 ? 1 : greater(kWeights / greater(kBlock, 1), 1);
  static constexpr bool kWholeZeros = scalar::kSame<typename Problem::Zero, unsigned char>;

  /// Two codes of 4 bits become two halves at once, if they lie 16 bits apart.
  static constexpr bool kIsInterleaved = kBits == 4 && scalar::kSame<T, Half> && kWholeZeros;

  struct Scaling {
    typename Problem::Scale scales[kScales];
    typename Problem::Zero zeros[kScales];

    void load(const Problem& problem, bool of_twin, Index column, int piece) {
      if constexpr (kBlock != 0) {
        const Index first = column * (Problem::kDepth / kBlock) + piece * kWeights / kBlock;
#pragma unroll
        for (int at = 0; at < kScales; ++at) {
          scales[at] = problem.scales(of_twin)[first + at];
          if constexpr (Problem::kHasZeros) {
            zeros[at] = problem.zeros(of_twin)[first + at];
          } else {
            zeros[at] = 1 << (kBits - 1);
          }
        }
      }
    }
  };

  Words words;
  Scaling scaling;

  static constexpr int block_of(int run) { return run * kRun * kScales / kWeights; }

  float scale(int run) const {
    return kBlock == 0 ? 1 : scalar::cast<float>(scaling.scales[block_of(run)]);
  }

  /// Weight `at` of a run, before its scale is applied.
  float unscaled(int run, int at) const {
    const int position = run * kRun + at;
    if constexpr (kBlock == 0) {
      return scalar::cast<float>(scalar::bitcast<Pack<T, kWeights>>(words).lane[position]);
    } else {
      const unsigned code =
          words.lane[position * kBits / 32] >> position * kBits % 32 & ((1 << kBits) - 1);
      const float shifted = scalar::bitcast<float>(0x4b000000U | code);  // 2^23 + code
      const float zero = scalar::cast<float>(scaling.zeros[block_of(run)]);
      return kWholeZeros ? shifted - (0x1p23F + zero) : shifted - 0x1p23F - zero;
    }
  }

  /// A run as four pairs of halves, in the order that `like_pairs` gives the other operand.
  Words pairs(int run) const {
    if constexpr (kBlock == 0) {
      return words;
    } else if constexpr (kIsInterleaved) {
      // A code in the low bits of the half 1024 reads as 1024 + code, and in the next four bits as
      // 1024 + 16 code.
      constexpr unsigned kBoth = 0x10001;
      const unsigned zero = scaling.zeros[block_of(run)];
      const unsigned factor = scalar::cast<Half>(scaling.scales[block_of(run)]).bits * kBoth;
      Words result;
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        const unsigned codes = words.lane[run] >> at / 2 * 8;
        const unsigned centered = at % 2 == 0
                                      ? fma_halves(mask_and_set(codes, 0x000f000f, 0x64006400),
                                                   0x3c003c00, (0xe400 + zero) * kBoth)
                                      : fma_halves(mask_and_set(codes, 0x00f000f0, 0x64006400),
                                                   0x2c002c00, (0xd400 + 16 * zero) * kBoth);
        result.lane[at] = fma_halves(centered, factor, 0x80008000);
      }
      return result;
    } else {
      Pack<T, kRun> halves;
#pragma unroll
      for (int at = 0; at < kRun; ++at)
        halves.lane[at] = scalar::cast<T>(unscaled(run, at) * scale(run));
      return scalar::bitcast<Words>(halves);
    }
  }

  /// A run as halves, in the order of the depth.
  Words in_order(int run) const {
    const Words halves = pairs(run);
    if constexpr (!kIsInterleaved) return halves;
    const auto& [a, b, c, d] = halves.lane;
    return {{permute_bytes(a, b, 0x5410), permute_bytes(c, d, 0x5410), permute_bytes(a, b, 0x7632),
             permute_bytes(c, d, 0x7632)}};
  }

  static Words like_pairs(const Words& halves) {
    if constexpr (!kIsInterleaved) return halves;
    const auto& [a, b, c, d] = halves.lane;
    return {{permute_bytes(a, c, 0x5410), permute_bytes(a, c, 0x7632), permute_bytes(b, d, 0x5410),
             permute_bytes(b, d, 0x7632)}};
  }
};
