// The parts that attention operators share. Heads are [batch, heads, sequence, width].
#pragma once

#include "ir/composites.hpp"
#include "onnx/ops/common.hpp"

namespace hotloop::onnx {

/// From [batch, sequence, heads * width]. A tensor that has four axes already is returned.
Value split_heads(const Value& x, const Dim& heads);
Value merge_heads(const Value& x);

/// `x` with each head repeated, so that there are `heads` in all.
Value shared_by(const Value& x, const Dim& heads);

/// Whether there is no past, or an empty one of unknown width. A state starts with that if its
/// model declares the width as free.
bool is_no_past(const Value& past);

/// `x` after `past` along the sequence. There may be no past.
Value appended(const Value& past, const Value& x);

/// The queries' products with the keys, times `scale` or, if that is 0, by 1 / sqrt(width).
Value scaled_scores(const Value& queries, const Value& keys, double scale);

/// What to add to scores so that only the `allowed` ones count.
Value additive(const Value& allowed, DType dtype);

/// Squeezes scores into the range that the node's "softcap" gives, if it has one.
Value soft_capped(const Value& scores, const Context& node);

/// The values' sums, weighted by `probabilities`, in the values' type.
Value weighted_values(const Value& probabilities, const Value& values);

/// The whole of attention, in the values' type. The scale is as for `scaled_scores`.
Value attended(const Value& queries, const Value& keys, const Value& values, double scale,
               const ir::AttentionMask& mask);

/// Rotates `heads` by the rows at `positions` of the node's two tables from input `first` on.
Value rotated_by_tables(const Context& node, size_t first, const Value& heads,
                        const Value& positions, const Dim& pairs, bool interleaved);

/// Turns pairs of the first elements of each head: neighbours, or the two halves. The cosines and
/// sines have an entry for each pair, and broadcast over the other axes.
Value rotated(const Value& x, const Value& cosines, const Value& sines, bool interleaved);

}  // namespace hotloop::onnx
