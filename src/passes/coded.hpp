// Finds the quantised codes behind an operand, whichever operators spelled their conversion.
#pragma once

#include <optional>

#include "ir/graph.hpp"

namespace hotloop::passes {

/// An operand that is `(codes - zero) * scale`. All three have its shape.
struct Coded {
  ir::Value codes;  ///< Integers, or float8_e4m3fn.
  ir::Value zero;   ///< Absent if it is 0. Otherwise whole numbers that the codes' type can hold.
  ir::Value scale;  ///< Absent if it is 1.
};

std::optional<Coded> as_coded(const ir::Value& operand);

/// The least and the greatest element, if `x` is known at compile time.
std::optional<std::pair<double, double>> known_range(const ir::Value& x);

}  // namespace hotloop::passes
