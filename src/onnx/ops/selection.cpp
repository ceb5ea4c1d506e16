#include "onnx/ops/selection.hpp"

#include <bit>
#include <cmath>

#include "onnx/ops/tables.hpp"

namespace hotloop::onnx {
namespace {

/// A row must be this many times as long as the count, for blocks to save more than they cost.
constexpr int64_t kLeastSurplus = 16;

/// Fewer elements than this are sorted in about the time that a few more kernels take to start.
constexpr int64_t kFewestElements = 4096;

/// A row whose length follows data is padded to a block for each of up to this many results, so
/// that one program serves it however short or long it is.
constexpr int64_t kMostPadded = 4096;

/// The best element of each block, along the last axis. Min would let a NaN hide the numbers beside
/// it, so the smallest floats are found by their order keys.
Value best_of_blocks(const Value& blocks, bool largest) {
  Value x = widened(blocks);
  if (!largest && is_float(x.dtype())) {
    const Value keys = order_keys(x);
    x = where(is_nan(x), ir::scalar(identity_of(ScalarOp::Min, keys.dtype())), keys);
  }
  return squeeze(reduce(largest ? ScalarOp::Max : ScalarOp::Min, x, {-1}), -1);
}

/// Cuts the last axis into blocks. Each of the best `count` elements is in one of the `count`
/// blocks whose own best are the best, or else in the remainder, so only those are sorted.
Value top_by_blocks(const Value& x, const Dim& count, int64_t width, bool largest) {
  const Dim& length = x.size(-1);
  const Dim blocks = floor_div(length, width);
  const Value whole =
      reshape(slice(x, -1, 0, blocks * width), join(with(x.shape(), -1, blocks), {width}));
  const Value best = slice(arg_sort(best_of_blocks(whole, largest), -1, largest), -1, 0, count);

  // In the order of their positions, so that ties fall as they would in the whole row.
  const Value starts = take_along(best, -1, arg_sort(best, -1, false)) * ir::scalar(Dim(width));
  const Dim picked = count * width;
  const Shape shape = with(x.shape(), -1, picked + mod(length, width));
  Shape at = axes_of(shape);
  const Dim place = at.back();
  at.back() = min(floor_div(place, width), count - 1);
  const Value positions = where(less(iota(shape, place), ir::scalar(picked)),
                                reindex(starts, shape, at) + iota(shape, mod(place, width)),
                                iota(shape, place - picked + blocks * width));
  const Value order = arg_sort(take_along(x, -1, positions), -1, largest);
  return take_along(positions, -1, slice(order, -1, 0, count));
}

/// The width of the blocks, if they are worth it.
std::optional<int64_t> block_width(const Value& x, int64_t axis, const Dim& count) {
  const Dim& length = x.size(axis);
  if (count.is(0)) return std::nullopt;
  if (follows_data(length))
    return proven_at_most(count, kMostPadded) ? std::optional(kLeastSurplus) : std::nullopt;
  if (!at_most(kFewestElements, count_of(x.shape())) || !at_most(kLeastSurplus * count, length))
    return std::nullopt;

  // With this width, there are about as many blocks to sort as elements in the chosen ones.
  const double surplus = static_cast<double>(length.hint()) / static_cast<double>(count.hint());
  const auto width =
      static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::sqrt(surplus))));
  return at_most(count * width, length) ? std::optional(width) : std::nullopt;
}

/// Nothing comes after it in the order. As ties keep their order, it can pad a row.
Value last_in_order(DType dtype, bool largest) {
  if (!largest && is_float(dtype)) return ir::scalar(dtype, NAN);
  return ir::scalar(identity_of(largest ? ScalarOp::Max : ScalarOp::Min, dtype));
}

/// Fills the last axis up to `count` whole blocks or more.
Value padded_to_blocks(const Value& x, const Dim& count, int64_t width, bool largest) {
  const Value last = last_in_order(x.dtype(), largest);
  const Dim& length = x.size(-1);
  return pad_axis(x, -1, 0, width * max(ceil_div(length, width), count) - length, last);
}

}  // namespace

Value top_positions(const Value& x, int64_t axis, const Dim& count, bool largest) {
  if (has_count({count, x.size(axis)})) {
    const Value whole = filled(x, axis, last_in_order(x.dtype(), largest));
    const Dim most = min(capacity_of(count), whole.size(axis));
    return slice(top_positions(whole, axis, most, largest), axis, 0, count);
  }
  if (const std::optional<int64_t> width = block_width(x, axis, count)) {
    Value rows = move_axis(x, axis, -1);
    if (follows_data(rows.size(-1))) rows = padded_to_blocks(rows, count, *width, largest);
    return move_axis(top_by_blocks(rows, count, *width, largest), -1, axis);
  }
  if (count.is(1) && largest) return arg_extreme(ScalarOp::Max, x, axis);
  return slice(arg_sort(x, axis, largest), axis, 0, count);
}

}  // namespace hotloop::onnx
