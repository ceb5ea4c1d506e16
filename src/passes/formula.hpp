// A value that follows from one tensor, element by element, by a few Maps with numbers.
#pragma once

#include <functional>
#include <optional>

#include "ir/graph.hpp"

namespace hotloop::passes {

class Formula {
 public:
  using IsArgument = std::function<bool(const ir::Value&)>;

  /// Nothing unless every path from `x`, through Maps and views of them, leads to a number or to
  /// the same argument.
  static std::optional<Formula> of(const ir::Value& x, const IsArgument& is_argument);

  /// It has the shape of the value that the formula was found for.
  const ir::Value& argument() const { return argument_; }

  /// The formula for another tensor of the argument's type.
  ir::Value operator()(const ir::Value& argument) const;

  /// For an argument of one byte: the result for each of its 256 patterns of bits.
  Tensor table() const;

 private:
  bool trace(const ir::Value& x, const IsArgument& is_argument);

  ir::Value argument_;
  /// Each value on the way, and the Map that it is. Operands come before their users.
  std::vector<std::pair<ir::Value, ir::Value>> steps_;
  size_t visits_ = 0;
};

}  // namespace hotloop::passes
