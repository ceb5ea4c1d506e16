// The graph of primitives. Nodes never change: a graph is whatever its outputs can reach, and a
// pass builds a new one that shares what it leaves alone.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/scoped_value.hpp"
#include "hotloop/tensor.hpp"
#include "ir/dim.hpp"
#include "ir/scalar_op.hpp"

namespace hotloop::ir {

struct Input {
  size_t index;
};

struct Constant {
  Tensor tensor;
  /// What is computed from it is computed in each call, because folding would make it larger.
  bool stays_packed = false;
};

/// Each element is `value`, an expression over the result's axes. The dtype is int64.
struct Iota {
  Dim value;
};

/// Applies `op` to the elements of operands that all have the result's shape.
struct Map {
  ScalarOp op;
};

/// Reads operand 0 at `coordinates`: one expression for each of its axes, over the result's axes.
/// Gathered coordinate `i` is the element of operand `i + 1`, an int64 tensor of the result's
/// shape. Every coordinate must be in range.
struct Reindex {
  Shape coordinates;
};

struct Concat {
  size_t axis;
};

/// Combines along `axes`, which ascend and stay with size 1, by Add, Multiply, Min or Max.
struct Reduce {
  ScalarOp combine;
  std::vector<size_t> axes;
};

/// An inclusive running Reduce along one axis.
struct Prefix {
  ScalarOp combine;
  size_t axis;
};

/// The int64 positions that sort the last axis. It is stable, and NaN is the largest value.
struct ArgSort {
  bool descending;
};

/// Operands: base, positions [count], updates [count, width]. The result is the base, seen as
/// row-major runs of `width` elements, with each row of updates put or combined at its run.
/// Negative positions are skipped, and the others must be in range.
struct Scatter {
  std::optional<ScalarOp> combine;
  bool distinct = false;  ///< No position comes twice, so the updates may go in any order.
};

/// Greedy non-maximum suppression. The operands are float32: boxes [images, count, 4] as top, left,
/// bottom and right; scores [images, classes, count]; the intersection over union that two kept
/// boxes may have; and optionally a score that they must exceed. The int64 result [images, classes,
/// most] numbers the kept boxes from the best down, and goes on with -1.
struct Suppress {};

/// Operands: base, rows, starts. The result is the base with the rows written along `axis`, each
/// from its start on. The starts are int64, have the rows' shape, are the same all along `axis`,
/// and keep the rows in range. Where the result is longer than the base, zeros extend it.
struct Append {
  size_t axis;
  bool wraps = false;   ///< Rows that pass the end go on at position 0.
  bool clears = false;  ///< What follows the rows becomes zero.
  /// The base is an Input, and the result takes its memory. Such a node is not cleared, and as an
  /// output of a graph it is written there and nowhere else.
  bool in_place = false;
};

/// [batch..., rows, depth] times [batch..., depth, columns]. Half and float8 operands give float32.
/// Bytes of either sign times int8 give int32.
struct MatMul {
  bool exact = false;  ///< float32 operands are not rounded to TF32.
};

/// A product with weights that are packed into bytes, which gives float32. Operands: [rows, depth]
/// floats, and then the codes, scales and any zero points of PackedWeights.
struct PackedMatMul {
  int64_t bits;
  int64_t block;
};

/// An image [batch, channels, sizes...] and weights [filters, channels / groups, taps...]. Zeros
/// pad the image: `pads` before each axis, and after it as many as the result's size needs. The
/// types are as for MatMul.
struct Conv {
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  Shape pads;
  int64_t groups = 1;
};

/// softmax(scale * queries keys' + bias) values, over [batch..., rows, width] operands. The bias
/// [batch..., query rows, key rows] and the int64 ends [batch..., query rows, 1] follow, if it has
/// them. A query sees the keys before its end. Keys and values that no query sees are not read.
struct Attention {
  double scale;
  bool has_bias = false;
  bool has_ends = false;
};

/// A loop's state at the start of an iteration. Its operand is the state before the first.
struct Carried {
  size_t loop;  ///< The id of the loop's iteration symbol.
  size_t index;
};

/// Operands: `states` Carried values, their values for the next iteration, then any values to
/// collect. Results: the final states, then each collected value stacked along a new first axis.
/// The body is implicit: it is every node that depends on `iteration` or on a Carried of this loop.
struct Loop {
  Dim iteration;
  Dim trips;
  size_t states;

  /// An open loop has no trip count, and collects nothing. It ends after the iteration that leaves
  /// its first state, a single Bool, false. Its body reads neither that state nor `iteration`.
  bool is_open = false;

  size_t id() const { return iteration.as_atom()->id; }
};

using Primitive =
    std::variant<Input, Constant, Iota, Map, Reindex, Concat, Reduce, Prefix, ArgSort, Scatter,
                 Suppress, Append, MatMul, PackedMatMul, Conv, Attention, Carried, Loop>;

struct Type {
  DType dtype;
  Shape shape;
};

struct Node;

/// One result of a node. A default Value stands for an absent one.
class Value {
 public:
  Value() = default;
  explicit Value(std::shared_ptr<const Node> node, size_t result = 0)
      : node_(std::move(node)), result_(result) {}

  explicit operator bool() const { return node_ != nullptr; }
  const Node& node() const { return *node_; }
  size_t result() const { return result_; }
  Value sibling(size_t result) const { return Value(node_, result); }

  const Type& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  size_t rank() const { return shape().size(); }

  /// A negative axis counts from the end.
  const Dim& size(int64_t axis) const;

  const Value& operand(size_t index) const;

  /// The node's primitive, if it is a `T`.
  template <class T>
  const T* as() const;

  /// Identity, not equality of elements.
  bool operator==(const Value&) const = default;

 private:
  friend struct Node;
  std::shared_ptr<const Node> node_;
  size_t result_ = 0;
};

struct ValueHash {
  size_t operator()(const Value& value) const;
};

using Values = std::vector<Value>;

/// The name of the ONNX node that a node came from.
using Origin = std::shared_ptr<const std::string>;

struct Node {
  Primitive primitive;
  Values operands;
  std::vector<Type> results;
  Origin origin;

  /// The ids of the loops whose iterations change this node, outermost first.
  std::vector<size_t> loops;

  /// Grows with each node made, so it sorts operands before their users.
  uint64_t serial = 0;

  ~Node();
};

inline const Type& Value::type() const { return node_->results[result_]; }
inline const Value& Value::operand(size_t index) const { return node_->operands[index]; }

template <class T>
const T* Value::as() const {
  return std::get_if<T>(&node_->primitive);
}

/// Makes a node as given and returns its first result. The builders in build.hpp check their
/// operands and work out the types.
Value make_node(Primitive primitive, Values operands, std::vector<Type> results);

/// Nodes that this thread makes from now on have a serial of at least this.
uint64_t next_serial();

/// Gives `origin` to the nodes that this thread makes during the scope's life.
struct OriginScope : ScopedValue<Origin> {
  explicit OriginScope(Origin origin);
};

/// A size that changes from call to call, and never passes another size that seldom does.
struct Bound {
  size_t symbol;
  Dim capacity;
};

struct Graph {
  std::vector<Type> inputs;
  Values outputs;
  std::vector<Bound> bounds = {};  ///< Passes need not hand them on.
};

/// The first result of every node that `outputs` reach, operands before users. Nodes from before
/// `first_serial` are left out.
Values nodes_of(const Values& outputs, uint64_t first_serial = 0);

/// The nodes that run in each iteration of the loop with id `loop`, or outside all loops if there
/// is none. A nested loop stands for its whole body.
Values nodes_in(const Values& nodes, std::optional<size_t> loop);

/// Rebuilds the graph from its inputs on. `rule` sees each node with its operands already
/// rewritten, and returns its replacement, or an absent Value to keep it.
Values rewrite(const Values& outputs, const std::function<Value(const Value&)>& rule);

/// As `rewrite`, but `rule` also sees the node as it is in the old graph.
Values rewrite_knowing(const Values& outputs,
                       const std::function<Value(const Value&, const Value& original)>& rule);

/// `primitive` with `change` applied to each of its Dims.
Primitive map_dims(Primitive primitive, const std::function<Dim(const Dim&)>& change);

}  // namespace hotloop::ir
