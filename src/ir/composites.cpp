#include "ir/composites.hpp"

#include <bit>
#include <cmath>
#include <numeric>

#include "base/dtype.hpp"
#include "base/fail.hpp"
#include "ir/match.hpp"

namespace hotloop::ir {
namespace {

/// Kernels read a column's codes this many bits at a time.
constexpr int64_t kPieceBits = 128;

Value positions_along(const Shape& shape, size_t axis) { return iota(shape, axes_of(shape)[axis]); }

Value decomposed_attention(const Value& x) {
  const AttentionMask mask = AttentionMask::of(x);
  const Value scores =
      matmul(x.operand(0), swap_axes(x.operand(1), -1, -2)) * x.as<Attention>()->scale;
  const Value weights = cast(softmax(mask.applied_to(scores), -1), x.operand(2).dtype());
  return matmul(weights, mask.visible(x.operand(2)));
}

/// Each element of the result looks up whether a row covers it.
Value decomposed_append(const Value& x) {
  const auto& [axis, wraps, clears, in_place] = *x.as<Append>();
  const Value& rows = x.operand(1);
  const Value length = scalar(x.shape()[axis]);
  Value row = positions_along(x.shape(), axis) - first_along(x.operand(2), {axis});
  if (wraps) row = where(less(row, 0), row + length, row);
  const Value nearest = clamp(row, 0, scalar(rows.shape()[axis] - 1));
  Shape at = axes_of(x.shape());
  at[axis] = Dim::gathered(0, rows.shape()[axis]);
  Value rest = extended(x.operand(0), axis, x.shape()[axis]);
  if (clears) rest = where(less(row, 0), rest, scalar(x.dtype(), 0));
  return where(equal(row, nearest), reindex(rows, x.shape(), at, {nearest}), rest);
}

}  // namespace

PackedWeights PackedWeights::of(const Value& product) {
  const auto [bits, block] = *product.as<PackedMatMul>();
  const bool has_zeros = product.node().operands.size() > 3;
  return {product.operand(1), product.operand(2), has_zeros ? product.operand(3) : Value(), bits,
          block};
}

bool PackedWeights::suits(int64_t bits, int64_t block) {
  return (bits == 2 || bits == 4 || bits == 8) && block >= 16 && block <= 1024 &&
         std::has_single_bit(static_cast<uint64_t>(block));
}

Value PackedWeights::unpacked(DType dtype) const {
  const int64_t in_a_word = 8 * static_cast<int64_t>(size_of(codes.dtype())) / bits;
  const Shape shape = {codes.size(0), codes.size(1) * in_a_word};
  const Shape at = axes_of(shape);
  const auto each = [&](const Value& x, int64_t run) {
    return reindex(x, shape, {at[0], floor_div(at[1], run)});
  };
  const auto real = [](const Value& x) { return cast(x, DType::Float32); };
  const Value shifts = cast(iota(shape, mod(at[1], in_a_word) * bits), codes.dtype());
  const Value code =
      binary(ScalarOp::ShiftRight, each(codes, in_a_word), shifts) & ((1 << bits) - 1);
  const Value zero = zeros ? real(each(zeros, block)) : scalar(DType::Float32, 1 << (bits - 1));
  return cast((real(code) - zero) * real(each(scales, block)), dtype);
}

Value packed_matmul(const Value& x, PackedWeights weights) {
  auto& [codes, scales, zeros, bits, block] = weights;
  const Dim depth = round_up(scales.size(1) * block, std::lcm(block, kPieceBits / bits));
  Shape shape = x.shape();
  shape.pop_back();
  const Dim rows = count_of(shape);
  Values operands = {extended(reshape(x, {rows, x.size(-1).specialize()}), 1, depth),
                     extended(codes, 1, floor_div(depth * bits, 8)),
                     extended(scales, 1, floor_div(depth, block))};
  if (zeros) operands.push_back(extended(zeros, 1, floor_div(depth, block)));
  shape.push_back(codes.size(0));
  return reshape(make_node(PackedMatMul{bits, block}, std::move(operands),
                           {{DType::Float32, {rows, codes.size(0)}}}),
                 shape);
}

AttentionMask AttentionMask::of(const Value& attention) {
  const auto [scale, has_bias, has_ends] = *attention.as<Attention>();
  return {has_bias ? attention.operand(3) : Value(),
          has_ends ? attention.node().operands.back() : Value()};
}

Value AttentionMask::applied_to(const Value& scores) const {
  const Value biased = bias ? scores + cast(bias, scores.dtype()) : scores;
  if (!ends) return biased;
  return where(less(positions_along({scores.size(-1)}, 0), ends), biased,
               scalar(scores.dtype(), -HUGE_VAL));
}

Value AttentionMask::visible(const Value& values) const {
  if (!ends) return values;
  return where(less(positions_along({values.size(-2), 1}, 0), reduce(ScalarOp::Max, ends, {-2})),
               values, scalar(values.dtype(), 0));
}

Value attention(const Value& queries, const Value& keys, const Value& values, double scale,
                const AttentionMask& mask) {
  const size_t last = queries.rank() - 1;
  if (keys.dtype() != queries.dtype() || values.dtype() != queries.dtype() ||
      keys.size(-1) != queries.size(-1) || values.size(-2) != keys.size(-2)) {
    fail<ModelError>("queries of {} {} do not suit keys of {} {} and values of {} {}",
                     name_of(queries.dtype()), hint_str(queries.shape()), name_of(keys.dtype()),
                     hint_str(keys.shape()), name_of(values.dtype()), hint_str(values.shape()));
  }
  const DType dtype = widened(queries).dtype();
  const Shape key_shape = resized(queries.shape(), last - 1, keys.size(-2));
  Values operands = {queries, broadcast_to(keys, key_shape),
                     broadcast_to(values, resized(key_shape, last, values.size(-1)))};
  if (mask.bias) {
    operands.push_back(
        broadcast_to(cast(mask.bias, dtype), resized(queries.shape(), last, keys.size(-2))));
  }
  if (mask.ends) operands.push_back(broadcast_to(mask.ends, resized(queries.shape(), last, 1)));
  return make_node(Attention{scale, static_cast<bool>(mask.bias), static_cast<bool>(mask.ends)},
                   std::move(operands), {{dtype, resized(queries.shape(), last, values.size(-1))}});
}

Value append(const Append& how, const Value& base, const Value& rows, const Value& starts,
             const Dim& length) {
  if (base.dtype() != rows.dtype() || base.rank() != rows.rank() ||
      resized(rows.shape(), how.axis, base.shape()[how.axis]) != base.shape()) {
    fail<ModelError>("new entries of {} {} do not fit a cache of {} {}", name_of(rows.dtype()),
                     hint_str(rows.shape()), name_of(base.dtype()), hint_str(base.shape()));
  }
  return make_node(how, {base, rows, broadcast_to(starts, rows.shape())},
                   {{base.dtype(), resized(base.shape(), how.axis, length)}});
}

Value extended(const Value& x, size_t axis, const Dim& size) {
  if (x.shape()[axis].same(size)) return x;
  const Shape shape = resized(x.shape(), axis, size);
  return reindex_or_fill(x, shape, axes_of(shape), scalar(x.dtype(), 0));
}

Value decomposed(const Value& x) {
  if (x.as<Attention>() != nullptr) return decomposed_attention(x);
  if (x.as<Append>() != nullptr) return decomposed_append(x);
  const Value& rows = x.operand(0);
  return matmul(rows, swap_axes(PackedWeights::of(x).unpacked(rows.dtype()), 0, 1));
}

}  // namespace hotloop::ir
