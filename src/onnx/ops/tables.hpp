// Constants that a builder works out on the host, and integers that order as floats do.
#pragma once

#include <cstdint>
#include <vector>

#include "onnx/ops/common.hpp"

namespace hotloop::onnx {

/// A constant vector of `dtype`.
Value table_of(const std::vector<int64_t>& elements, DType dtype = DType::Int64);
Value table_of(const std::vector<double>& elements, DType dtype = DType::Float32);

/// Whether every element of a Bool tensor that follows from constants is true.
bool holds_everywhere(const Value& condition);

/// The elements of a tensor, converted. An absent attribute gives none.
std::vector<double> reals_in_tensor(const Context& node, std::string_view attribute);

/// For float32 or float64, signed integers of the same size that compare as the floats do. Two
/// neighbouring floats differ by 1, and both zeros give 0. NaN gives a key beyond an infinity's.
Value order_keys(const Value& x);

/// The same for one number, once it is rounded to `dtype`.
int64_t order_key(double x, DType dtype);

}  // namespace hotloop::onnx
