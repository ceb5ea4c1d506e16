// Kernels and buffers while they are being made. A logical kernel still addresses tensors by their
// coordinates, so that two logical kernels can be compared and merged whatever the layouts.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/graph.hpp"
#include "ir/shape.hpp"
#include "program/program.hpp"

namespace hotloop::lowering {

/// The axes of a tensor in their own order.
std::vector<size_t> row_major(size_t rank);

/// A buffer, seen as a strided tensor. Its id is that of the buffer.
struct Storage {
  Buffer::Kind kind;
  DType dtype;
  ir::Shape shape;
  std::vector<size_t> order;  ///< The axes, slowest first.
  ir::Shape strides;
  ir::Dim count;
  ir::Value contents;  ///< Of a constant.

  /// Sets the order, strides and count. Rows along the fastest axis start at multiples of `pitch`.
  void lay_out(std::vector<size_t> axes, int64_t pitch = 1);
};

/// Where a value lies: in a storage, after some leading coordinates.
struct Placement {
  BufferId storage;
  ir::Shape leading;

  ir::Shape at(const ir::Shape& coordinates) const;
};

/// An Instruction whose gathered coordinates are numbered by the positions of operations.
struct Operation {
  Instruction instruction;
  ir::Shape coordinates;  ///< Of a Load.
};

struct LogicalStore {
  enum class Coverage : uint8_t {
    Whole,
    Part,
    NextState,  ///< The half of a loop's state that nothing reads in this iteration.
  };
  BufferId storage;
  ir::Shape coordinates;
  size_t value;
  Coverage coverage;
};

class LogicalKernel {
 public:
  ir::Shape outer;
  ir::Shape inner;
  std::vector<LogicalStore> stores;

  /// Returns the position of the operation, or of an equal one that is there already.
  size_t add(Operation operation);
  size_t add_map(ir::ScalarOp op, DType dtype, std::vector<size_t> operands);
  size_t add_cast(size_t value, DType dtype);

  const std::vector<Operation>& operations() const { return operations_; }
  size_t loads() const;

  /// The outer axes, then the inner ones.
  ir::Shape domain() const;

 private:
  std::vector<Operation> operations_;
  std::unordered_map<uint64_t, size_t> positions_;
};

struct LogicalStep {
  Step step;  ///< Its kernel or epilogue, and a loop's body, are still empty.
  LogicalKernel logical;
  std::vector<LogicalStep> body;
  std::optional<LogicalKernel> prologue = {};  ///< Of a MatMulStep.
};

/// Gives `domain` one more axis for each quotient or remainder of an axis in `expressions` that
/// splits it evenly. Returns the old axes in terms of the new ones.
ir::Shape split_axes(ir::Shape& domain, ir::Shape expressions,
                     std::vector<size_t>* parents = nullptr);

/// The axes of `domain`, ordered by how far a step along each moves `offset`, farthest first.
std::vector<size_t> order_by_stride(const ir::Dim& offset, const ir::Shape& domain);

/// The offset of the load that reads the most memory, constants aside. It is for judging
/// directions only: a gathered coordinate is replaced by the index that it was computed from.
std::optional<ir::Dim> main_load(const LogicalKernel& logical,
                                 const std::vector<Storage>& storages);

}  // namespace hotloop::lowering
