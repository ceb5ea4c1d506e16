#include "program/lowering/shorten_quantizers.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/dtype.hpp"
#include "program/idioms.hpp"
#include "program/lowering/kernel_edits.hpp"

namespace hotloop::lowering {
namespace {

using ir::ScalarOp;
using Kind = Instruction::Kind;

/// Quantisers add this to a float, which rounds it and leaves the code in the sum's low bits.
constexpr double kRounder = 0x1.8p23;

struct Range {
  double lowest = -HUGE_VAL;
  double highest = HUGE_VAL;

  bool is_within(const Range& other) const {
    return lowest >= other.lowest && highest <= other.highest;
  }
};

Range range_of(DType bytes) { return bytes == DType::Int8 ? Range{-128, 127} : Range{0, 255}; }

/// What is known of one instruction's value.
struct Fact {
  size_t position;  ///< Among the new instructions.
  /// Of a float32 that is never NaN, or of a code.
  std::optional<Range> range = {};
  /// For a code: the float that is `kRounder - shift` more than it.
  std::optional<size_t> sum = {};
  double shift = 0;
};

class Rewriter {
 public:
  explicit Rewriter(Kernel& kernel)
      : kernel_(kernel), old_(std::exchange(kernel.instructions, {})) {}

  void run() {
    for (const Instruction& instruction : old_) facts_.push_back(rewrite(instruction));
    for_each_stored(kernel_, [&](size_t& position) { position = facts_[position].position; });
  }

 private:
  size_t add(Instruction instruction) {
    kernel_.instructions.push_back(std::move(instruction));
    return kernel_.instructions.size() - 1;
  }

  size_t literal(DType dtype, double value) {
    return add({.kind = Kind::Literal, .dtype = dtype, .bits = ir::Scalar::of(dtype, value).bits});
  }

  Fact copy(Instruction instruction, std::optional<Range> range = {}) {
    for (size_t& operand : instruction.operands) operand = facts_[operand].position;
    return {add(std::move(instruction)), range};
  }

  std::optional<double> literal_at(size_t position) const {
    const Instruction& at = old_[position];
    if (at.kind != Kind::Literal || (at.dtype != DType::Float32 && at.dtype != DType::Int32))
      return std::nullopt;
    const double value = ir::Scalar{at.dtype, at.bits}.to_double();
    return std::isfinite(value) ? std::optional(value) : std::nullopt;
  }

  Fact rewrite(const Instruction& instruction) {
    if (const auto value = literal_at(facts_.size());
        value && instruction.dtype == DType::Float32) {
      return copy(instruction, Range{*value, *value});
    }
    if (instruction.kind != Kind::Map) return copy(instruction);
    if (instruction.op == ScalarOp::Max && is_byte(instruction.dtype))
      return raise_code(instruction);
    if (instruction.dtype != DType::Float32) return follow_code(instruction);
    switch (instruction.op) {
      case ScalarOp::Cast: return decode(instruction);
      case ScalarOp::Select: return raise_to_least(instruction);
      case ScalarOp::Min:
      case ScalarOp::Max: return clamp(instruction);
      default: return copy(instruction, range_of_arithmetic(instruction));
    }
  }

  /// Bits of the rounded sum, then perhaps a zero point, and then the low byte.
  Fact follow_code(const Instruction& instruction) {
    Fact made = copy(instruction);
    const size_t operand = instruction.operands[0];
    Fact code = facts_[operand];
    code.position = made.position;
    if (instruction.op == ScalarOp::Bitcast && old_[operand].kind == Kind::Map &&
        old_[operand].op == ScalarOp::Add && literal_at(old_[operand].operands[1]) == kRounder) {
      const std::optional<Range>& steps = facts_[old_[operand].operands[0]].range;
      if (!steps || !steps->is_within({-0x1p20, 0x1p20})) return made;
      return {made.position, Range{std::rint(steps->lowest), std::rint(steps->highest)},
              facts_[operand].position};
    }
    if (!code.sum || !code.range || old_[operand].dtype != DType::Int32) return made;
    if (instruction.op == ScalarOp::Cast && is_byte(instruction.dtype)) {
      return code.range->is_within(range_of(instruction.dtype)) ? code : made;
    }
    const auto zero =
        instruction.op == ScalarOp::Add ? literal_at(instruction.operands[1]) : std::nullopt;
    if (!zero) return made;
    code.range = Range{code.range->lowest + *zero, code.range->highest + *zero};
    code.shift += *zero;
    return code;
  }

  /// Raises the rounded sum, which spares widening the byte.
  Fact raise_code(const Instruction& maximum) {
    Fact code = facts_[maximum.operands[0]];
    const Instruction& limit = old_[maximum.operands[1]];
    if (!code.sum || !code.range || limit.kind != Kind::Literal) return copy(maximum);
    const double least = ir::Scalar{limit.dtype, limit.bits}.to_double();
    code.range = Range{std::max(code.range->lowest, least), std::max(code.range->highest, least)};
    code.sum = add({Kind::Map,
                    DType::Float32,
                    ScalarOp::Max,
                    {*code.sum, literal(DType::Float32, kRounder - code.shift + least)}});
    size_t word = add({Kind::Map, DType::Int32, ScalarOp::Bitcast, {*code.sum}});
    if (code.shift != 0)
      word =
          add({Kind::Map, DType::Int32, ScalarOp::Add, {word, literal(DType::Int32, code.shift)}});
    code.position = add({Kind::Map, maximum.dtype, ScalarOp::Cast, {word}});
    return code;
  }

  Fact decode(const Instruction& cast) {
    const DType source = old_[cast.operands[0]].dtype;
    const Fact& code = facts_[cast.operands[0]];
    if (!is_byte(source)) return copy(cast);
    if (!code.sum) return copy(cast, range_of(source));
    const size_t rounder = literal(DType::Float32, kRounder - code.shift);
    return {add({Kind::Map, DType::Float32, ScalarOp::Subtract, {*code.sum, rounder}}), code.range};
  }

  Fact raise_to_least(const Instruction& select) {
    if (!raises_to_least(old_, select)) return copy(select);
    const Fact& x = facts_[select.operands[1]];
    const std::optional<double> least = literal_at(select.operands[2]);
    if (!least) return copy(select);
    if (x.range && x.range->lowest > *least) return x;
    return copy(select, Range{*least, std::max(*least, x.range.value_or(Range()).highest)});
  }

  Fact clamp(const Instruction& instruction) {
    const Fact& x = facts_[instruction.operands[0]];
    const std::optional<double> limit = literal_at(instruction.operands[1]);
    if (!x.range || !limit) return copy(instruction);
    const auto [lowest, highest] = *x.range;
    if (instruction.op == ScalarOp::Min) {
      return highest < *limit ? x : copy(instruction, Range{std::min(lowest, *limit), *limit});
    }
    return lowest > *limit ? x : copy(instruction, Range{*limit, std::max(highest, *limit)});
  }

  /// Of a product with a number, or a difference from one. It has room for any rounding.
  std::optional<Range> range_of_arithmetic(const Instruction& instruction) const {
    const bool multiplies = instruction.op == ScalarOp::Multiply;
    if (!multiplies && instruction.op != ScalarOp::Subtract) return std::nullopt;
    const std::optional<Range>& x = facts_[instruction.operands[0]].range;
    const std::optional<double> number = literal_at(instruction.operands[1]);
    if (!x || !number || !x->is_within({-0x1p60, 0x1p60}) || std::abs(*number) > 0x1p60)
      return std::nullopt;
    const auto apply = [&](double end) { return multiplies ? end * *number : end - *number; };
    const auto [lowest, highest] = std::minmax({apply(x->lowest), apply(x->highest)});
    const double slack = 0x1p-20 * std::max({-lowest, highest, 0x1p-100});
    return Range{lowest - slack, highest + slack};
  }

  Kernel& kernel_;
  std::vector<Instruction> old_;
  std::vector<Fact> facts_;  ///< Of the old instructions.
};

}  // namespace

void shorten_quantizers(Kernel& kernel) {
  if (std::ranges::none_of(kernel.instructions, is_byte, &Instruction::dtype)) return;
  Rewriter(kernel).run();
  drop_unused(kernel);
}

}  // namespace hotloop::lowering
