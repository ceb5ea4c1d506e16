#include "passes/coded.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/dtype.hpp"
#include "ir/build.hpp"
#include "ir/evaluate.hpp"
#include "ir/match.hpp"
#include "passes/formula.hpp"

namespace hotloop::passes {

using namespace ir;

namespace {

/// The float8 codes whose values `x` holds, if there are any.
Value float8_codes(const Value& x) {
  if (x.dtype() != DType::Float32 || !is_map(source_of(x), ScalarOp::Select)) return {};
  const std::optional<Formula> formula = Formula::of(
      source_of(x), [](const Value& codes) { return codes.dtype() == DType::Float8E4M3FN; });
  if (!formula) return {};
  const Tensor values = formula->table();
  uint8_t code = 0;
  for (const float value : values.elements<const float>()) {
    const double expected = float8_value(code++);
    if (value != expected && !(std::isnan(value) && std::isnan(expected))) return {};
  }
  return is_view(x) ? reindex(formula->argument(), x.shape(), x.as<Reindex>()->coordinates)
                    : formula->argument();
}

/// The integers that `x` is a cast of, if there are any.
Value integer_codes(const Value& x) {
  const Value converted = as_map(x);
  const bool widens = is_map(converted, ScalarOp::Cast) && is_integer(converted.operand(0).dtype());
  return widens && size_of(converted.operand(0).dtype()) <= 2 ? converted.operand(0) : Value();
}

bool is_zero_point(const Value& zero, DType codes) {
  if (const Value given = integer_codes(zero); given && given.dtype() == codes) return true;
  if (!is_integer(codes) || !is_known(source_of(zero))) return false;
  const Value& values = source_of(zero);
  const auto range = known_range(equal(cast(cast(values, codes), values.dtype()), values));
  return range && range->first == 1;
}

}  // namespace

std::optional<std::pair<double, double>> known_range(const Value& x) {
  const Value& values = source_of(x);
  if (!is_known(values) || count_of(values.shape()).is(0)) return std::nullopt;
  const Axes all = axis_range(0, values.rank());
  const std::vector<Tensor> ends =
      evaluate(Values{reduce(ScalarOp::Min, values, all), reduce(ScalarOp::Max, values, all)});
  return std::pair(Scalar::at(ends[0], 0).to_double(), Scalar::at(ends[1], 0).to_double());
}

std::optional<Coded> as_coded(const Value& operand) {
  Coded coded;
  Value rest = operand;
  const auto peel = [&](ScalarOp op) {
    if (!is_map(source_of(rest), op)) return Value();
    const Value applied = as_map(rest);
    rest = applied.operand(0);
    return applied.node().operands.back();
  };
  // A half may be rounded from the float32 that dequantising gives.
  const auto is_rounded = [](const Value& x) {
    return is_half(x.dtype()) && is_map(x, ScalarOp::Cast) && is_float(x.operand(0).dtype());
  };
  while (is_rounded(source_of(rest))) peel(ScalarOp::Cast);
  if (rest.dtype() == DType::Float32) coded.scale = peel(ScalarOp::Multiply);
  coded.zero = peel(ScalarOp::Subtract);
  coded.codes = integer_codes(rest);
  if (!coded.codes) coded.codes = float8_codes(rest);
  if (!coded.codes) return std::nullopt;
  if (coded.zero && known_range(coded.zero) == std::pair(0.0, 0.0)) coded.zero = {};
  if (coded.zero && !is_zero_point(coded.zero, coded.codes.dtype())) return std::nullopt;
  return coded;
}

}  // namespace hotloop::passes
