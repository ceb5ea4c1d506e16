// What the passes need to know about a back end.
#pragma once

#include <cstdint>

#include "hotloop/options.hpp"

namespace hotloop {

struct Target {
  Precision precision = Precision::FP32;

  /// Matmul and convolution take half operands. Otherwise they are widened first.
  bool half_operands = false;

  /// ConvStep may have groups. Otherwise grouped convolutions are decomposed.
  bool grouped_conv = false;

  /// So may one with a group for each channel. Otherwise it is a reduction over its taps.
  bool depthwise_conv = false;

  /// float32 products are plain sums, and so exact for whole numbers that stay below 2^24.
  bool exact_products = false;

  /// AttentionStep exists.
  bool attention = false;

  /// Matmul and convolution operands start, and have their other strides, at multiples of this
  /// many bytes.
  int64_t operand_alignment = 1;

  /// The same for constant ones, where the padding comes to little.
  int64_t weight_alignment = 1;

  /// Convolutions of very few channels are better done with neighbouring taps as more channels.
  bool folds_taps = false;

  /// Long reductions are split until there are about this many independent parts.
  int64_t parallelism = 1;
};

}  // namespace hotloop
