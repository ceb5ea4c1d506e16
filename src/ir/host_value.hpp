// Small tensors that follow from constants, sizes and loop counters, as one Dim for each element.
// The Dim of an integer or a bool is its value, and that of any other type is its bits.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <unordered_map>

#include "ir/graph.hpp"

namespace hotloop::ir {

/// An element as the number that a Dim holds for it, and back.
int64_t host_number(Scalar element);
Scalar host_element(int64_t number, DType dtype);
Tensor host_tensor(std::span<const int64_t> numbers, DType dtype, std::vector<int64_t> shape);

/// Raises an UnsupportedError if a tensor that decides a shape may not have this many elements.
void check_host_count(int64_t count);

/// The tensor of `shape` with these elements: a constant, or made of iotas.
Value from_dims(std::span<const Dim> elements, const Shape& shape, DType dtype = DType::Int64);

/// An int64 vector, such as the result of ONNX's Shape.
inline Value from_dims(const Shape& elements) {
  return from_dims(elements, {static_cast<int64_t>(elements.size())});
}

/// Whether a kernel can compute `dim`: no host function in it depends on a counter or a count.
bool is_computable_in_kernel(const Dim& dim);

/// Evaluates values symbolically, each at most once. Elements are in row-major order. It asks only
/// questions whose answers hardly ever change, such as whether a size fits in 32 bits.
class HostValues {
 public:
  /// Gives the elements of one of the graph's inputs.
  using InputReader = std::function<Shape(size_t input)>;

  explicit HostValues(InputReader read_input) : read_input_(std::move(read_input)) {}

  /// The elements, if `x` needs no input's elements.
  std::optional<Shape> known(const Value& x);

  /// As `known`, but it may also read small inputs, which then decide how the program is bound,
  /// and evaluate constants of any size.
  std::optional<Shape> demand(const Value& x);

  /// As `demand`, however large the tensors that `x` follows from. It specialises their sizes.
  std::optional<Shape> insist(const Value& x);

  /// `x` as a constant or as iotas if it is known and tiny, so that no kernel need compute it.
  Value simplified(const Value& x);

 private:
  struct Facts {
    /// The size of an element's expression, or more than any limit if only a device can tell.
    int64_t cost = 1;
    bool reads_inputs = false;
  };

  Facts facts_about(const Value& x);
  Facts facts_from_operands(const Value& x) const;
  const std::optional<Shape>& elements_of(const Value& x);
  std::optional<Shape> compute(const Value& x);

  InputReader read_input_;
  std::unordered_map<Value, Facts, ValueHash> facts_;
  std::unordered_map<Value, std::optional<Shape>, ValueHash> elements_;
};

}  // namespace hotloop::ir
