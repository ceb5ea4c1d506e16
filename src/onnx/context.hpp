// What an operator's builder sees of its node. Whatever is missing or of the wrong kind raises a
// ModelError, and the importer adds the node's name and type to every message.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/build.hpp"
#include "onnx/item.hpp"
#include "onnx/model.hpp"

namespace hotloop::onnx {

class Importer;

class Context {
 public:
  Context(Importer& importer, const Operation& operation, Items inputs)
      : importer_(importer),
        operation_(operation),
        node_(operation.node),
        inputs_(std::move(inputs)) {}

  Importer& importer() const { return importer_; }
  const Operation& operation() const { return operation_; }
  const Node& node() const { return node_; }

  /// The version of the node's domain that the model imports.
  int64_t opset() const { return node_.opset; }

  // Inputs and outputs. The counts include those that are left out by an empty name.

  size_t input_count() const { return node_.inputs.size(); }
  bool has_input(size_t index) const;
  ir::Value input(size_t index) const;

  /// An absent Value if the input is left out.
  ir::Value optional_input(size_t index) const;

  /// All inputs from `first` on.
  ir::Values inputs(size_t first = 0) const;

  /// An input that may be a sequence or an optional.
  const Item& item(size_t index) const;

  size_t output_count() const { return node_.outputs.size(); }
  bool has_output(size_t index) const;

  // Attributes. One that is given no fallback is required.

  bool has(std::string_view name) const { return node_.attribute(name) != nullptr; }
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const;
  double real(std::string_view name, std::optional<double> fallback = {}) const;
  std::string text(std::string_view name, std::optional<std::string_view> fallback = {}) const;
  DType dtype(std::string_view name, std::optional<DType> fallback = {}) const;
  const Tensor& tensor(std::string_view name) const;

  /// The position of the attribute's text among `choices`, the first of which is the default.
  size_t choice(std::string_view name, std::initializer_list<std::string_view> choices) const;

  /// Lists are never required: the fallback is empty unless it is given.
  std::vector<int64_t> integers(std::string_view name, std::vector<int64_t> fallback = {}) const;
  std::vector<double> reals(std::string_view name, std::vector<double> fallback = {}) const;
  std::vector<std::string> texts(std::string_view name) const;

  // The elements of a small tensor, on the host, in row-major order. Ask only for what decides a
  // shape or the form of the result. If `x` depends on data on the device, the program ends before
  // this node, and the builder is called again in the next, whose inputs the node's inputs are.

  /// Of an integer or bool tensor. They stay symbolic, so other values need no new compilation.
  /// To size something by floats, do the arithmetic on Values and ask for the integer result.
  ir::Shape dims_of(const ir::Value& x) const;

  /// Of a tensor with one element.
  ir::Dim dim_of(const ir::Value& x) const;

  /// It specialises: other values mean another compilation.
  std::vector<int64_t> integers_of(const ir::Value& x) const;

  /// As `dims_of`, if `x` follows from constants, sizes and loop counters alone, and the Dims may
  /// be used in index arithmetic. It reads no input and never ends the program.
  std::optional<ir::Shape> known_dims_of(const ir::Value& x) const;

  /// For a result whose size depends on data: ends the program with `values` among its results.
  /// The builder is called again in a later program, and finds them in `settled`.
  [[noreturn]] void wait_for(ir::Values values) const;

  /// Empty until the builder has waited.
  ir::Values settled() const;

  /// A uint64 scalar to hash into random numbers. It differs between nodes, between iterations of
  /// a loop and between calls, and each new session goes through the same values.
  ir::Value entropy() const;

  /// The counter of a new loop, for `ir::begin_loop`.
  ir::Dim new_iteration(const ir::Dim& trips) const;

 private:
  Importer& importer_;
  const Operation& operation_;
  const Node& node_;
  Items inputs_;
};

}  // namespace hotloop::onnx
