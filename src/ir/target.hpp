// What the passes need to know about a back end.
#pragma once

#include <cstdint>

#include "hotloop/options.hpp"
#include "hotloop/tensor.hpp"
#include "ir/dim.hpp"

namespace hotloop {

struct Target {
  Precision precision = Precision::FP32;

  /// Matmul and convolution take half operands. Otherwise they are widened first.
  bool half_operands = false;

  /// A ConvStep of bytes may have groups, as one of floats always may.
  bool grouped_bytes = false;

  /// ConvStep suits groups of one channel or very few. Otherwise those are reductions.
  bool depthwise_conv = false;

  /// The first operand of a product of bytes may be int8. Otherwise it must be uint8.
  bool signed_bytes = false;

  /// Matmul and convolution take operands of float8_e4m3fn.
  bool float8_operands = false;

  /// The most rows of a MatMulStep with packed weights. For more, the weights are first unpacked.
  int64_t most_packed_rows = INT64_MAX;

  /// Up to this many, halves still meet weights of 4 bits packed, if the depth is a multiple of 64.
  int64_t most_rows_unpacking = 0;

  /// A MatMulStep of very few rows may have a prologue, if its first operand is at most this large.
  int64_t prologue_bytes = 0;

  /// Attention that a model spells out is faster as one AttentionStep.
  bool fuses_attention = false;

  /// Matmul and convolution operands start, and have their other strides, at multiples of this
  /// many bytes.
  int64_t operand_alignment = 1;

  /// The same for constant ones, where the padding comes to little.
  int64_t weight_alignment = 1;

  /// Convolutions of very few channels are better done with neighbouring taps as more channels.
  bool folds_taps = false;

  /// Products read some of a tensor's channels as fast as all. So a Concat that another one extends
  /// is the start of that one.
  bool extends_concats = false;

  /// A PrefixStep may run along any axis. Otherwise that axis is first made the last.
  bool wide_prefixes = false;

  /// To wait for the length of a short list costs more than to work on all that it could hold.
  bool waits_are_dear = false;

  /// Long reductions are split until there are about this many independent parts.
  int64_t parallelism = 1;

  /// The threads that read the weights and lay them out. Several leave the heap scattered, which
  /// matters little only if the weights then leave the host.
  size_t packing_threads = 1;

  bool has_few_packed_rows(const ir::Dim& rows) const {
    return most_packed_rows == INT64_MAX || rows <= most_packed_rows;
  }

  /// The type in which a step reads a product's operand of `dtype`.
  DType stored_operand(DType dtype) const {
    const bool halves = precision == Precision::FP16 && half_operands && dtype == DType::Float32;
    return halves ? DType::Float16 : dtype;
  }
};

}  // namespace hotloop
