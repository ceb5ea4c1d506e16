// Operators on codes that are packed into words, least significant bit first.
#include <bit>

#include "ir/composites.hpp"
#include "ir/evaluate.hpp"
#include "ir/match.hpp"
#include "onnx/ops/families.hpp"
#include "onnx/ops/narrow.hpp"
#include "onnx/ops/quantization.hpp"
#include "onnx/ops/tables.hpp"

namespace hotloop::onnx {
namespace {

/// Cuts the last axis into `count` runs of `length`. Zeros fill the last run, or it is cut off.
Value runs(const Value& x, const Dim& count, const Dim& length) {
  const Value fitted = pad_axis(x, -1, 0, count * length - x.size(-1), zero(x.dtype()));
  return reshape(fitted, join(with(x.shape(), -1, count), {length}));
}

/// Reads the last axis, a stream of fields of `from` bits, as `count` int64 fields of `to` bits.
Value regrouped(const Value& x, int64_t from, int64_t to, const Dim& count) {
  const Value fields = cast(x, DType::Int64);
  if (from % to == 0) {
    const Value shifts = arange(from / to) * static_cast<double>(to);
    const Value parts = shift_right(unsqueeze(fields, -1), shifts) & ir::scalar((1LL << to) - 1);
    return slice(merge_from(parts, -2), -1, 0, count);
  }
  const Value bits = runs(regrouped(x, from, 1, x.size(-1) * from), count, to);
  return squeeze(sum(shift_left(bits, arange(to)), {-1}), -1);
}

/// Each group of `size` codes is one number in base `radix`, which takes `bits` bits.
struct Groups {
  int64_t radix;
  int64_t size;
  int64_t bits;

  Value place_values() const { return binary(ScalarOp::Power, ir::scalar(radix), arange(size)); }
};

Groups groups_of(const Context& node) {
  if (node.has("bits")) {
    const int64_t bits = positive(node, "bits");
    require(bits <= 8 && !node.has("radix") && !node.has("group_size"),
            "give either \"bits\", up to 8, or \"radix\" and \"group_size\"");
    return {int64_t{1} << bits, 1, bits};
  }
  const int64_t radix = node.integer("radix");
  const int64_t size = positive(node, "group_size");
  int64_t limit = 1;
  for (int64_t digit = 0; digit < size; ++digit) {
    require(radix >= 2 && radix <= 256 && limit <= INT64_MAX / radix,
            "the radix must be from 2 to 256, and a group must fit in int64");
    limit *= radix;
  }
  return {radix, size, static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(limit - 1)))};
}

Results pack(const Context& node) {
  const Groups groups = groups_of(node);
  const DType dtype = node.dtype("output_type", DType::UInt8);
  const int64_t axis = node.integer("axis", -1);
  const Value codes = cast(move_axis(node.input(0), axis, -1), DType::Int64);
  const Dim count = ceil_div(codes.size(-1), groups.size);
  const Value numbers =
      squeeze(sum(runs(codes, count, groups.size) * groups.place_values(), {-1}), -1);
  const Dim words = ceil_div(count * groups.bits, bit_width(dtype));
  return move_axis(cast(regrouped(numbers, groups.bits, bit_width(dtype), words), dtype), -1, axis);
}

Results unpack(const Context& node) {
  const Groups groups = groups_of(node);
  const int64_t axis = node.integer("axis", -1);
  const Value words = move_axis(node.input(0), axis, -1);
  const int64_t word_bits = bit_width(words.dtype());
  const Dim codes = checked_sizes({node.dim_of(node.input(1))})[0];
  const Dim count = ceil_div(codes, groups.size);
  require(words.size(-1) == ceil_div(count * groups.bits, word_bits),
          "{} words are the wrong number for {} codes", words.size(-1).hint(), codes.hint());
  const Value numbers = unsqueeze(regrouped(words, word_bits, groups.bits, count), -1);
  const Value digits =
      binary(ScalarOp::Remainder, numbers / groups.place_values(), ir::scalar(groups.radix));
  return move_axis(cast(slice(merge_from(digits, -2), -1, 0, codes), DType::UInt8), -1, axis);
}

/// Whether `groups`, which names the block of each place along the depth, is plainly a constant
/// that fills one block after another.
bool fills_blocks_in_turn(const Value& groups, const Dim& block) {
  return is_known(groups) &&
         holds_everywhere(equal(groups, arange(groups.size(0)) / ir::scalar(block)));
}

/// Rows of packed codes, with the code from place `order[k]` at place k, and any codes after those.
Value reordered(const Value& bytes, int64_t bits, const Value& order) {
  const int64_t in_a_byte = 8 / bits;
  const Value sources = runs(order, bytes.size(1), in_a_byte);
  Value result = zero(DType::UInt8);
  for (int64_t field = 0; field < in_a_byte; ++field) {
    const Value first_bit = take(sources, 1, field) * ir::scalar(bits);
    const Value shifted =
        shift_right(gather(bytes, 1, first_bit / 8), cast(first_bit & 7, DType::UInt8));
    result = result | shift_left(shifted & ((1 << bits) - 1), static_cast<double>(field * bits));
  }
  return result;
}

Results mat_mul_n_bits(const Context& node) {
  const Value x = node.input(0);
  const int64_t bits = positive(node, "bits", 4);
  require(bits <= 8, "a weight has at most 8 bits");
  const Dim depth = positive(node, "K");
  const Dim columns = positive(node, "N");
  const Dim block = positive(node, "block_size");
  const Dim blocks = ceil_div(depth, block);
  const auto codes = [&](size_t index, const Dim& stored, const Dim& count) {
    const Value bytes = reshape(node.input(index), {columns, ceil_div(stored * bits, 8)});
    return cast(regrouped(bytes, 8, bits, count), DType::Float32);
  };
  const auto table_of = [&](const Value& given) { return reshape(given, {columns, blocks}); };
  require(x.rank() > 0 && x.size(-1) == depth, "the input of shape {} must end in K, which is {}",
          hint_str(x.shape()), depth.hint());
  const Value bias = node.has_input(5) ? reshape(node.input(5), {columns}) : Value();

  // GPTQ names each weight's block. Sorting the depth by those names makes plain blocks of them.
  const Value groups =
      node.has_input(4) ? cast(reshape(node.input(4), {depth}), DType::Int64) : Value();
  const Value order = groups && is_known(groups) && !fills_blocks_in_turn(groups, block)
                          ? ir::constant(ir::evaluate({arg_sort(groups, 0, false)})[0])
                          : Value();
  if (ir::PackedWeights::suits(bits, block.constant()) && widened(x).dtype() == DType::Float32 &&
      (!groups || fills_blocks_in_turn(order ? gather(groups, 0, order) : groups, block))) {
    Value zeros = node.optional_input(3);
    if (zeros)
      zeros =
          is_float(zeros.dtype()) ? table_of(zeros) : cast(codes(3, blocks, blocks), DType::UInt8);
    const Value bytes = reshape(bitcast(node.input(1), DType::UInt8),
                                {columns, floor_div(blocks * block * bits, 8)});
    const Value y = packed_matmul(order ? gather(x, -1, order) : x,
                                  {order ? reordered(bytes, bits, order) : bytes,
                                   table_of(node.input(2)), zeros, bits, block.constant()});
    return cast(plus_optional(y, bias), x.dtype());
  }

  const auto for_each_weight = [&](const Value& by_block) {
    const Value table = cast(table_of(by_block), DType::Float32);
    return groups ? gather(table, 1, checked_indices(groups, blocks))
                  : repeat(table, 1, block, depth);
  };
  Value zero_points = ir::scalar(DType::Float32, 1 << (bits - 1));
  if (const Value given = node.optional_input(3)) {
    zero_points = for_each_weight(is_float(given.dtype()) ? given : codes(3, blocks, blocks));
  }
  const Value weights =
      dequantize(codes(1, blocks * block, depth), for_each_weight(node.input(2)), zero_points);
  const Value y = matmul(x, swap_axes(cast(weights, x.dtype()), 0, 1));
  return cast(plus_optional(y, bias), x.dtype());
}

/// bitsandbytes' formats, in which a code of 4 bits picks one of 16 levels. The first code of a
/// byte is its high half, and blocks run on from one column into the next.
Results mat_mul_bnb4(const Context& node) {
  static constexpr std::array<float, 16> kFp4 = {
      0,     1.0F / 192,  2.0F / 3,  1,  1.0F / 3,  0.5F,  1.0F / 6,  0.25F,
      -0.0F, -1.0F / 192, -2.0F / 3, -1, -1.0F / 3, -0.5F, -1.0F / 6, -0.25F};
  static constexpr std::array<float, 16> kNf4 = {-1,
                                                 -0.6961928009986877F,
                                                 -0.5250730514526367F,
                                                 -0.39491748809814453F,
                                                 -0.28444138169288635F,
                                                 -0.18477343022823334F,
                                                 -0.09105003625154495F,
                                                 0,
                                                 0.07958029955625534F,
                                                 0.16093020141124725F,
                                                 0.24611230194568634F,
                                                 0.33791524171829224F,
                                                 0.44070982933044434F,
                                                 0.5626170039176941F,
                                                 0.7229568362236023F,
                                                 1};
  const int64_t kind = node.integer("quant_type");
  require(kind == 0 || kind == 1, "\"quant_type\" must be 0 for FP4 or 1 for NF4");
  const Value x = node.input(0);
  const Shape shape = {positive(node, "N"), positive(node, "K")};
  const Dim count = count_of(shape);
  const Dim block = positive(node, "block_size");
  const Value bytes = reshape(bitcast(node.input(1), DType::UInt8), {ceil_div(count, 2), 1});
  const Value halves = ir::concat({shift_right(bytes, 4), bytes & 15}, 1);
  const Value codes = cast(slice(merge_from(halves, 0), 0, 0, count), DType::Int64);
  const Value levels =
      ir::constant(Tensor::borrow(DType::Float32, {16}, (kind == 0 ? kFp4 : kNf4).data()));
  const Value scales = cast(reshape(node.input(2), {ceil_div(count, block)}), DType::Float32);
  const Value weights =
      cast(reshape(gather(levels, 0, codes) * repeat(scales, 0, block, count), shape), x.dtype());
  return cast(matmul(x, node.flag("transB", true) ? swap_axes(weights, 0, 1) : weights), x.dtype());
}

/// The gathers come first, so that the table stays as small as it is in the file.
Results gather_block_quantized(const Context& node) {
  const Value data = node.input(0);
  const Value scales = node.input(2);
  const auto axis =
      static_cast<int64_t>(ir::normalize_axis(node.integer("gather_axis", 0), data.rank()));
  const auto blocked =
      static_cast<int64_t>(ir::normalize_axis(node.integer("quantize_axis", 1), data.rank()));
  const int64_t bits = data.dtype() == DType::UInt8 ? positive(node, "bits", 4) : 8;
  require(bits == 2 || bits == 4 || bits == 8, "\"bits\" must be 2, 4 or 8");
  const int64_t in_a_byte = 8 / bits;
  const Shape shape = with(data.shape(), -1, data.size(-1) * in_a_byte);
  const Dim block =
      node.integer("block_size", 128) == 0 ? shape[blocked] : positive(node, "block_size", 128);
  const Shape blocks = with(shape, blocked, ceil_div(shape[blocked], block));
  require(in_a_byte == 1 || axis + 1 < std::ssize(shape),
          "the packed axis cannot be the gathered one");

  // An index that is out of range selects zeros.
  const Value given = cast(node.input(1), DType::Int64);
  const Value indices = where(less(given, 0), given + ir::scalar(shape[axis]), given);
  const Value nearest = clamp(indices, 0, ir::scalar(shape[axis] - 1));
  const auto unpacked = [&](const Value& bytes, const Dim& count) {
    return in_a_byte == 1 ? bytes : cast(regrouped(bytes, 8, bits, count), DType::UInt8);
  };
  const auto for_each_code = [&](const Value& table, const Shape& table_shape) {
    return gather(broadcast_to(table, table_shape), axis,
                  axis == blocked ? nearest / ir::scalar(block) : nearest);
  };
  const auto spread = [&](const Value& rows) {
    const int64_t moved =
        blocked < axis ? blocked : blocked + static_cast<int64_t>(given.rank()) - 1;
    return axis == blocked ? rows : repeat(rows, moved, block, shape[blocked]);
  };
  Value zeros = data.dtype() == DType::UInt8 ? ir::scalar(DType::UInt8, 1 << (bits - 1)) : Value();
  if (node.has_input(3)) {
    const Value rows =
        for_each_code(node.input(3), with(blocks, -1, ceil_div(blocks.back(), in_a_byte)));
    zeros = spread(in_a_byte == 1 ? rows : unpacked(rows, blocks.back()));
  }
  const Value y = dequantize(unpacked(gather(data, axis, nearest), shape.back()),
                             spread(for_each_code(scales, blocks)), zeros);
  const Value inside =
      reshape(equal(indices, nearest), join(given.shape(), Shape(data.rank() - 1 - axis, 1)));
  return cast(select(inside, y, 0), scales.dtype());
}

constexpr Operator kOperators[] = {
    {"Pack", 29, pack, "axis bits group_size output_type radix"},
    {"Unpack", 29, unpack, "axis bits group_size radix"},
    {"GatherBlockQuantized", 1, gather_block_quantized, "bits block_size gather_axis quantize_axis",
     kMicrosoftDomain},
    {"MatMulBnb4", 1, mat_mul_bnb4, "K N block_size quant_type training_mode transB",
     kMicrosoftDomain},
    // "accuracy_level" only permits less precision than is used here.
    {.name = "MatMulNBits",
     .since = 1,
     .build = mat_mul_n_bits,
     .attributes = "K N accuracy_level bits block_size weight_prepacked",
     .domain = kMicrosoftDomain,
     .unsupported_variant =
         [](const Node& node) { return first_set_flag(node, {"weight_prepacked"}); }},
};

}  // namespace

Family packing_operators() { return kOperators; }

}  // namespace hotloop::onnx
