#include "passes/packed_weights.hpp"

#include <cstring>

#include "base/dtype.hpp"
#include "ir/evaluate.hpp"
#include "ir/match.hpp"
#include "passes/passes.hpp"

namespace hotloop::passes {

using namespace ir;

namespace {

/// Longer blocks would save next to nothing.
constexpr int64_t kLongestBlock = 128;

/// [depth, columns] as [columns, blocks], if each block plainly holds one value.
Value by_block(const Value& x, int64_t block) {
  const Shape shape = {x.size(1), ceil_div(x.size(0), block), block};
  const Shape at = axes_of(shape);
  const Value blocks = reindex(x, shape, {at[1] * block + at[2], at[0]});
  return is_invariant(blocks, 2) ? take(blocks, 2, 0) : Value();
}

/// `codes` are [depth, columns] and unsigned.
Value packed_codes(const Value& codes, int64_t bits, const Dim& depth) {
  const Value rows =
      pad(swap_axes(codes, 0, 1), {0, 0}, {0, depth - codes.size(0)}, scalar(DType::UInt8, 0));
  if (bits == 8) return rows;
  const auto every_other = [&](int64_t first) {
    return slice(rows, 1, first, floor_div(depth, 2), 2);
  };
  return every_other(0) | binary(ScalarOp::ShiftLeft, every_other(1), 4);
}

Value staying(Tensor tensor) {
  const Type type{tensor.dtype(), shape_of(tensor.shape())};
  return make_node(Constant{std::move(tensor), true}, {}, {type});
}

/// A thread that unpacks a whole word makes a whole vector of weights.
Tensor as_words(const Tensor& bytes) {
  Tensor words = Tensor::empty(DType::UInt32, {bytes.shape()[0], bytes.shape()[1] / 4});
  std::memcpy(words.data(), bytes.data(), bytes.bytes());
  return words;
}

bool unpacks_on_the_way(const Value& x, DType dtype, const Target& target) {
  return target.most_rows_unpacking > 0 && target.stored_operand(dtype) == DType::Float16 &&
         x.as<PackedMatMul>()->bits == 4 && mod(x.operand(0).size(1), 64).is(0) &&
         x.size(0) <= target.most_rows_unpacking;
}

Value legalize(const Value& x, const Target& target) {
  const Value& rows = x.operand(0);
  const Values& operands = x.node().operands;
  if (count_of(x.shape()) == 0) return full(x.shape(), x.dtype(), 0);
  if (!std::all_of(operands.begin() + 1, operands.end(), is_known)) return decomposed(x);
  const DType dtype = operand_dtype(rows, rows, target).value_or(DType::Float32);
  if (target.has_few_packed_rows(x.size(0)) || unpacks_on_the_way(x, dtype, target)) {
    Values fitted = operands;
    fitted[0] = cast(rows, dtype);
    return make_node(x.node().primitive, std::move(fitted), {x.type()});
  }
  const auto known = [](const Value& part) { return evaluate(Values{part})[0]; };
  PackedWeights weights = PackedWeights::of(x);
  weights.codes = staying(as_words(known(weights.codes)));
  weights.scales = staying(known(weights.scales));
  if (weights.zeros) weights.zeros = staying(known(weights.zeros));
  return matmul(rows, swap_axes(weights.unpacked(rows.dtype()), 0, 1));
}

}  // namespace

std::optional<PackedWeights> as_packed(const Coded& weights) {
  const auto is_fixed = [](const Value& part) { return !part || is_known(part); };
  if (!is_byte(weights.codes.dtype()) || !is_fixed(weights.zero) || !is_fixed(weights.scale)) {
    return std::nullopt;
  }
  const std::optional<std::pair<double, double>> range = known_range(weights.codes);
  if (!range) return std::nullopt;
  const Shape& shape = weights.codes.shape();
  const Value zero = weights.zero ? weights.zero : full(shape, DType::Float32, 0);
  const Value scale = weights.scale ? weights.scale : full(shape, DType::Float32, 1);

  // Signed codes are moved up by half their range, which makes a zero point of 0 the default one.
  const bool is_signed = weights.codes.dtype() == DType::Int8;
  const auto fits = [&](const std::pair<double, double>& ends) {
    return is_signed ? ends.first >= -8 && ends.second < 8 : ends.second < 16;
  };
  const int64_t bits = fits(*range) && fits(known_range(zero).value_or(*range)) ? 4 : 8;
  const int middle = is_signed ? 1 << (bits - 1) : 0;
  for (int64_t block = kLongestBlock; PackedWeights::suits(bits, block); block /= 2) {
    const Value scales = by_block(scale, block);
    const Value zeros = by_block(zero, block);
    if (!scales || !zeros) continue;
    const Value codes = bitcast(weights.codes, DType::UInt8) + middle;
    return PackedWeights{packed_codes(codes, bits, scales.size(1) * block), scales,
                         is_signed && !weights.zero ? Value() : cast(zeros + middle, DType::UInt8),
                         bits, block};
  }
  return std::nullopt;
}

Graph legalize_packed_matmuls(const Graph& graph, const Target& target) {
  return {graph.inputs, rewrite(graph.outputs, [&](const Value& x) {
            return x.as<PackedMatMul>() != nullptr ? legalize(x, target) : Value();
          })};
}

}  // namespace hotloop::passes
