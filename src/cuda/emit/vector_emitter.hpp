// Writes a Kernel's instructions as CUDA, for the points that one thread has in hand.
#pragma once

#include <string>
#include <vector>

#include "cuda/emit/code.hpp"

namespace hotloop::cuda {

/// The name of a value at each of some neighbouring points.
using Lanes = std::vector<std::string>;

/// A few neighbouring points of a kernel's domain. Accesses that are contiguous and aligned across
/// them become one wide access, and what they share is computed once.
class VectorEmitter {
 public:
  /// `axes` gives each of the kernel's axes in terms of the code's variables and of `lane(lanes)`.
  VectorEmitter(Code& code, const Kernel& kernel, ir::Shape axes, int lanes);

  static ir::Dim lane(int lanes);

  /// Writes the code for an instruction's value, unless that is done.
  const Lanes& value(size_t instruction);

  /// Supplies a value that the caller has: a reduction's result, or the product.
  void set(size_t instruction, Lanes value) { values_[instruction] = std::move(value); }

  /// Writes the code for all that the store needs.
  void prepare(const Store& store);
  void store(const Store& store);

  /// The address of the first lane's element, for a Load that gathers nothing.
  std::string address(size_t instruction);

  /// Whether such a Load is one wide access.
  bool is_packed(const Instruction& load) { return is_packed(located(load, 0)); }

 private:
  ir::Dim at_lane(const ir::Dim& index, int lane) const;
  bool is_packed(const ir::Dim& offset) const;
  ir::Dim located(const Instruction& instruction, int lane);
  bool is_alike(size_t instruction);  ///< In every lane.
  Lanes load(const Instruction& instruction);
  std::string apply(const Instruction& instruction, int lane);

  Code& code_;
  const Kernel& kernel_;
  ir::Shape axes_;
  int lanes_;
  std::vector<Lanes> values_;
};

std::string literal(ir::Scalar value);

/// A call of a regular scalar operation.
std::string call(ir::ScalarOp op, DType dtype, const std::string& operands);

/// The most lanes, a power of two, for which the kernel's main accesses are at most 16 bytes.
int widest_lanes(const Kernel& kernel);

/// The largest power of two up to `most` that divides `size`.
int dividing(int64_t size, int most);

}  // namespace hotloop::cuda
