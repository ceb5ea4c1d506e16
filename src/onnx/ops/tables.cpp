#include "onnx/ops/tables.hpp"

#include <bit>
#include <cmath>

#include "ir/evaluate.hpp"
#include "ir/scalar_loops.hpp"

namespace hotloop::onnx {
namespace {

void convert(void* target, DType to, const void* source, DType from, int64_t count) {
  if (is_narrow(to) || is_narrow(from)) {
    fail<UnsupportedError>("a table of {} is not supported", name_of(is_narrow(to) ? to : from));
  }
  ir::map_loop(ScalarOp::Cast, to, from)(target, source, nullptr, nullptr, count);
}

Value converted_table(const void* elements, DType from, int64_t count, DType to) {
  const Tensor tensor = Tensor::empty(to, {count});
  convert(tensor.data(), to, elements, from, count);
  return ir::constant(tensor);
}

}  // namespace

Value table_of(const std::vector<int64_t>& elements, DType dtype) {
  return converted_table(elements.data(), DType::Int64, std::ssize(elements), dtype);
}

Value table_of(const std::vector<double>& elements, DType dtype) {
  return converted_table(elements.data(), DType::Float64, std::ssize(elements), dtype);
}

bool holds_everywhere(const Value& condition) {
  const Value all = reduce(ScalarOp::Min, condition, axis_range(0, condition.rank()));
  return ir::Scalar::at(ir::evaluate({all})[0], 0).bits != 0;
}

std::vector<double> reals_in_tensor(const Context& node, std::string_view attribute) {
  if (!node.has(attribute)) return {};
  const Tensor& tensor = node.tensor(attribute);
  std::vector<double> reals(tensor.count());
  convert(reals.data(), DType::Float64, tensor.data(), tensor.dtype(), tensor.count());
  return reals;
}

// A float is a sign and a magnitude, and the magnitude's bits order as an integer's do.
Value order_keys(const Value& x) {
  const DType dtype = x.dtype() == DType::Float64 ? DType::Int64 : DType::Int32;
  const Value magnitude = bitcast(abs(x), dtype);
  return where(less(x, 0), -magnitude, magnitude);
}

int64_t order_key(double x, DType dtype) {
  const int64_t magnitude = dtype == DType::Float64
                                ? std::bit_cast<int64_t>(std::abs(x))
                                : std::bit_cast<int32_t>(static_cast<float>(std::abs(x)));
  return x < 0 ? -magnitude : magnitude;
}

}  // namespace hotloop::onnx
