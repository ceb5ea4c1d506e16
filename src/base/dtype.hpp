// Classes of element types.
#pragma once

#include "hotloop/tensor.hpp"

namespace hotloop {

constexpr bool is_signed_integer(DType dtype) {
  return dtype >= DType::Int8 && dtype <= DType::Int64;
}
constexpr bool is_unsigned_integer(DType dtype) {
  return dtype >= DType::UInt8 && dtype <= DType::UInt64;
}
constexpr bool is_integer(DType dtype) {
  return is_signed_integer(dtype) || is_unsigned_integer(dtype);
}

constexpr bool is_byte(DType dtype) { return dtype == DType::Int8 || dtype == DType::UInt8; }

/// Stored in 16 bits and computed in float32.
constexpr bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }

/// The floats of 16 bits and more.
constexpr bool is_float(DType dtype) { return dtype >= DType::Float16 && dtype <= DType::Float64; }

/// The 8-bit floats and everything narrower. Back ends only move these, as bytes: builders spell
/// their conversions out with integer operations.
constexpr bool is_narrow(DType dtype) { return dtype >= DType::Float8E4M3FN; }

}  // namespace hotloop
