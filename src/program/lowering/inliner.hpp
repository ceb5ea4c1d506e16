// Writes the scalar code for an element of a value, walking back through the inlined values that
// it comes from and composing their index maps.
#pragma once

#include <unordered_map>

#include "program/lowering/logical_kernel.hpp"
#include "program/lowering/roles.hpp"

namespace hotloop::lowering {

/// What is in memory so far.
struct Stock {
  std::vector<Storage> storages;
  std::unordered_map<ir::Value, Placement, ir::ValueHash> placements;

  BufferId add(Storage storage);
};

/// Each method returns the position in the logical kernel of the operation that gives the element.
class Inliner {
 public:
  Inliner(LogicalKernel& logical, Stock& stock, const Roles& roles)
      : logical_(logical), stock_(stock), roles_(roles) {}

  /// Loads the element if `x` is in memory, and computes it otherwise.
  size_t element(const ir::Value& x, const ir::Shape& coordinates);

  /// Computes the element from the operands of `x`.
  size_t compute(const ir::Value& x, const ir::Shape& coordinates);

 private:
  size_t literal(ir::Scalar value);
  size_t index(const ir::Dim& value);
  size_t load(const ir::Value& x, const ir::Shape& coordinates);
  size_t reindexed(const ir::Value& x, const ir::Shape& coordinates);
  size_t unrolled(const ir::Value& x, ir::Shape coordinates);
  size_t selected_part(const ir::Value& x, ir::Shape coordinates);
  void place_constant(const ir::Value& x, const ir::Shape& coordinates);

  LogicalKernel& logical_;
  Stock& stock_;
  const Roles& roles_;
  std::unordered_map<uint64_t, size_t> known_;
};

}  // namespace hotloop::lowering
