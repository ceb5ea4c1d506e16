// Leaves, and operations that work element by element.
#include <cstring>

#include "base/dtype.hpp"
#include "base/fail.hpp"
#include "ir/build.hpp"
#include "ir/rounding.hpp"

namespace hotloop::ir {
namespace {

Value make_map(ScalarOp op, Values operands, DType result) {
  Shape shape = operands[0].shape();
  for (const Value& operand : operands) shape = broadcast_shapes(shape, operand.shape());
  for (Value& operand : operands) operand = broadcast_to(operand, shape);
  return make_node(Map{op}, std::move(operands), {{result, shape}});
}

void check_same_dtype(const Value& a, const Value& b) {
  if (a.dtype() != b.dtype()) {
    fail<ModelError>("operands must have one type, but are {} and {}", name_of(a.dtype()),
                     name_of(b.dtype()));
  }
}

}  // namespace

size_t normalize_axis(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count) {
    fail<ModelError>("axis {} is out of range for a tensor of rank {}", axis, rank);
  }
  return axis < 0 ? axis + count : axis;
}

Value input(size_t index, Type type) { return make_node(Input{index}, {}, {std::move(type)}); }

Value constant(Tensor tensor) {
  Type type{tensor.dtype(), shape_of(tensor.shape())};
  return make_node(Constant{std::move(tensor)}, {}, {std::move(type)});
}

Value scalar(Scalar value) {
  Tensor tensor = Tensor::empty(value.dtype, {});
  std::memcpy(tensor.data(), &value.bits, tensor.bytes());
  return constant(std::move(tensor));
}

Value scalar(DType dtype, double value) {
  if (!is_narrow(dtype)) return scalar(Scalar::of(dtype, value));
  ensure(value == 0, "the only narrow literal is zero");
  return scalar(Scalar{dtype, 0});
}

Value full(const Shape& shape, DType dtype, double value) {
  return broadcast_to(scalar(dtype, value), shape);
}

Value iota(const Shape& shape, const Dim& value) {
  if (value.is_constant()) {
    return broadcast_to(scalar(Scalar{DType::Int64, static_cast<uint64_t>(value.constant())}),
                        shape);
  }
  return make_node(Iota{value}, {}, {{DType::Int64, shape}});
}

Value scalar(const Dim& value) { return iota({}, value); }

std::optional<Scalar> uniform_value(const Value& x) {
  const auto* source = (x.as<Reindex>() != nullptr ? x.operand(0) : x).as<Constant>();
  if (source == nullptr || source->tensor.count() != 1) return std::nullopt;
  return Scalar::at(source->tensor, 0);
}

Value map(ScalarOp op, Values operands) {
  if (op == ScalarOp::Select) return where(operands.at(0), operands.at(1), operands.at(2));
  const ScalarOpFacts& facts = facts_of(op);
  ensure(operands.size() == facts.operands && facts.domain != Domain::Special,
         "a regular operation is given all its operands");
  for (const Value& operand : operands) check_same_dtype(operands[0], operand);
  const DType dtype = operands[0].dtype();
  // A half must equal itself, whether it was read from memory or has just been computed.
  for (Value& operand : operands) operand = widened(facts.gives_bool ? pinned(operand) : operand);
  const DType computed = operands[0].dtype();
  if (!contains(facts.domain, computed)) {
    fail<UnsupportedError>("{} is not defined for {}; cast its operands first", facts.function,
                           name_of(dtype));
  }
  if (facts.gives_bool) return make_map(op, std::move(operands), DType::Bool);
  return cast(make_map(op, std::move(operands), computed), dtype);
}

Value where(const Value& condition, const Value& if_true, const Value& if_false) {
  if (condition.dtype() != DType::Bool) {
    fail<ModelError>("a condition must be bool, but is {}", name_of(condition.dtype()));
  }
  check_same_dtype(if_true, if_false);
  return make_map(ScalarOp::Select, {condition, if_true, if_false}, if_true.dtype());
}

Value cast(const Value& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (is_narrow(x.dtype()) || is_narrow(dtype)) {
    fail<UnsupportedError>("{} cannot become {} here", name_of(x.dtype()), name_of(dtype));
  }
  return make_map(ScalarOp::Cast, {x}, dtype);
}

Value bitcast(const Value& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (size_of(x.dtype()) != size_of(dtype)) {
    fail<ModelError>("{} and {} differ in size", name_of(x.dtype()), name_of(dtype));
  }
  return make_map(ScalarOp::Bitcast, {x}, dtype);
}

Value pinned(const Value& x) {
  const Value& source = x.as<Reindex>() != nullptr ? x.operand(0) : x;
  if (!is_half(x.dtype()) || source.node().operands.empty()) return x;
  return make_map(ScalarOp::Cast, {x}, x.dtype());
}

Value widened(const Value& x) { return is_half(x.dtype()) ? cast(x, DType::Float32) : x; }

Value checked_indices(const Value& indices, const Dim& size) {
  if (!is_integer(indices.dtype())) {
    fail<ModelError>("indices must be integers, but are {}", name_of(indices.dtype()));
  }
  if (!size.mentions(AtomKind::Count) && size == 0 && count_of(indices.shape()) != 0) {
    fail<InputError>("an index is out of range, as the axis that it selects from is empty");
  }
  return make_map(ScalarOp::CheckIndex, {cast(indices, DType::Int64), scalar(size)}, DType::Int64);
}

Value Operand::beside(const Operand& other) const {
  if (value_) return value_;
  ensure(static_cast<bool>(other.value_), "one operand is a Value");
  return scalar(other.value_.dtype(), number_);
}

Value binary(ScalarOp op, const Operand& a, const Operand& b) {
  return map(op, {a.beside(b), b.beside(a)});
}

Value operator+(const Operand& a, const Operand& b) { return binary(ScalarOp::Add, a, b); }
Value operator-(const Operand& a, const Operand& b) { return binary(ScalarOp::Subtract, a, b); }
Value operator*(const Operand& a, const Operand& b) { return binary(ScalarOp::Multiply, a, b); }
Value operator/(const Operand& a, const Operand& b) { return binary(ScalarOp::Divide, a, b); }
Value operator&(const Operand& a, const Operand& b) { return binary(ScalarOp::And, a, b); }
Value operator|(const Operand& a, const Operand& b) { return binary(ScalarOp::Or, a, b); }
Value operator-(const Value& x) { return map(ScalarOp::Negate, {x}); }
Value operator~(const Value& x) { return map(ScalarOp::Not, {x}); }
Value equal(const Operand& a, const Operand& b) { return binary(ScalarOp::Equal, a, b); }
Value less(const Operand& a, const Operand& b) { return binary(ScalarOp::Less, a, b); }
Value less_equal(const Operand& a, const Operand& b) { return binary(ScalarOp::LessEqual, a, b); }
Value minimum(const Operand& a, const Operand& b) { return binary(ScalarOp::Min, a, b); }
Value maximum(const Operand& a, const Operand& b) { return binary(ScalarOp::Max, a, b); }

Value clamp(const Value& x, const Operand& lowest, const Operand& highest) {
  return minimum(maximum(x, lowest), highest);
}

}  // namespace hotloop::ir
