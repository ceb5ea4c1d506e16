// The primitives that stand for several simpler ones. The evaluator computes them in that simpler
// form, and so does a back end that has no step for one.
#pragma once

#include "ir/build.hpp"

namespace hotloop::ir {

/// Weight (column, k) is `(code - zero) * scale`, with one scale and zero for each `block` of k.
struct PackedWeights {
  /// [columns, words], unsigned. Each word holds codes of `bits`, the first in its lowest bits.
  Value codes;
  Value scales;  ///< [columns, blocks], float.
  Value zeros;   ///< The same shape, uint8 or float. Without them, zero is the middle code.
  int64_t bits;
  int64_t block;

  /// Of a PackedMatMul.
  static PackedWeights of(const Value& product);

  /// Whether PackedMatMul takes codes and blocks of these sizes.
  static bool suits(int64_t bits, int64_t block);

  /// The weights as [columns, depth].
  Value unpacked(DType dtype) const;
};

/// [..., depth] times the weights, whose codes are bytes that hold whole blocks. It gives float32.
Value packed_matmul(const Value& x, PackedWeights weights);

/// Which keys a query sees. Either part may be absent, and both broadcast.
struct AttentionMask {
  Value bias;  ///< Added to the scores.
  Value ends;  ///< [batch..., query rows, 1], int64: the keys from there on are not seen.

  /// Of an Attention.
  static AttentionMask of(const Value& attention);

  /// The scores with the bias added, and minus infinity past the ends.
  Value applied_to(const Value& scores) const;

  /// The values, with zeros for those that no query sees, since 0 times NaN would be NaN.
  Value visible(const Value& values) const;
};

/// See Attention. The operands have one batch and one dtype. Halves give float32.
Value attention(const Value& queries, const Value& keys, const Value& values, double scale,
                const AttentionMask& mask);

/// See Append. The starts broadcast, and `length` is the result's size along the axis.
Value append(const Append& how, const Value& base, const Value& rows, const Value& starts,
             const Dim& length);

/// `x` with zeros after it, up to `size` along `axis`.
Value extended(const Value& x, size_t axis, const Dim& size);

/// A PackedMatMul, an Attention or an Append in simpler primitives.
Value decomposed(const Value& x);

}  // namespace hotloop::ir
