// From dtypes and operations to C++ types and loops, for the few files that instantiate host code.
#pragma once

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <type_traits>
#include <vector>

#include "base/fail.hpp"
#include "ir/scalar_functions.hpp"
#include "ir/scalar_op.hpp"

namespace hotloop::ir {

/// Calls `function` with a zero of the type that represents `dtype`, which must not be narrow.
template <class Function>
auto with_type(DType dtype, const Function& function) {
  switch (dtype) {
    case DType::Bool: return function(bool{});
    case DType::Int8: return function(int8_t{});
    case DType::Int16: return function(int16_t{});
    case DType::Int32: return function(int32_t{});
    case DType::Int64: return function(int64_t{});
    case DType::UInt8: return function(uint8_t{});
    case DType::UInt16: return function(uint16_t{});
    case DType::UInt32: return function(uint32_t{});
    case DType::UInt64: return function(uint64_t{});
    case DType::Float16: return function(scalar::Half{});
    case DType::BFloat16: return function(scalar::BFloat{});
    case DType::Float32: return function(float{});
    case DType::Float64: return function(double{});
    default:
      fail<Error>("internal error: {} has no arithmetic; please report this", name_of(dtype));
  }
}

/// Calls `function` with a zero of the unsigned type of that many bytes.
template <class Function>
auto with_size(size_t bytes, const Function& function) {
  switch (bytes) {
    case 1: return function(uint8_t{});
    case 2: return function(uint16_t{});
    case 4: return function(uint32_t{});
    default: return function(uint64_t{});
  }
}

template <class T>
constexpr bool contains_type(Domain domain) {
  constexpr bool kBool = std::is_same_v<T, bool>;
  switch (domain) {
    case Domain::Real: return std::is_floating_point_v<T>;
    case Domain::Number: return std::is_arithmetic_v<T> && !kBool;
    case Domain::Bits: return std::is_integral_v<T>;
    case Domain::Ordered: return std::is_arithmetic_v<T>;
    default: return true;
  }
}

/// How loops hold a `T`: compilers vectorise bytes, but not bools.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

/// Operand `position` of a loop: an array, or one element if that bit of `singles` is set.
template <class T, unsigned singles, unsigned position>
class LoopOperand {
 public:
  explicit LoopOperand(const void* data) : data_(static_cast<const Stored<T>*>(data)) {
    if constexpr (kSingle) single_ = *data_;
  }
  Stored<T> operator[](int64_t i) const { return kSingle ? single_ : data_[i]; }

 private:
  static constexpr bool kSingle = (singles >> position & 1) != 0;
  const Stored<T>* data_;
  Stored<T> single_{};
};

/// `apply` is the MapLoop of a scalar function.
template <auto function, unsigned singles = 0, class Signature = decltype(function)>
struct Elementwise;

template <auto function, unsigned singles, class Result, class First, class... Others>
struct Elementwise<function, singles, Result (*)(First, Others...)> {
  static void apply(void* result, const void* a, const void* b, const void* c, int64_t count) {
    using Last = std::tuple_element_t<sizeof...(Others), std::tuple<First, Others...>>;
    auto* out = static_cast<Stored<Result>*>(result);
    const LoopOperand<First, singles, 0> x(a);
    const LoopOperand<Last, singles, 1> y(b);
    const LoopOperand<Last, singles, 2> z(c);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (sizeof...(Others) == 0) {
        out[i] = function(x[i]);
      } else if constexpr (sizeof...(Others) == 1) {
        out[i] = function(x[i], y[i]);
      } else {
        out[i] = function(x[i], y[i], z[i]);
      }
    }
  }
};

/// The RowLoop and the PrefixLoop of an operation whose totals have the type `Total`.
template <class T, class Total, Total (*combine)(Total, Total)>
struct Combining {
  static void reduce(void* result, const void* source, int64_t rows, int64_t length) {
    const auto* in = static_cast<const Stored<T>*>(source);
    for (int64_t row = 0; row < rows; ++row, in += length) {
      Total total = in[0];
      for (int64_t i = 1; i < length; ++i) total = combine(total, in[i]);
      static_cast<Stored<T>*>(result)[row] = static_cast<T>(total);
    }
  }

  static void prefix(void* result, const void* source, int64_t rows, int64_t length,
                     int64_t width) {
    auto* out = static_cast<Stored<T>*>(result);
    const auto* in = static_cast<const Stored<T>*>(source);
    std::vector<Stored<Total>> totals(width);
    for (int64_t row = 0; row < rows; ++row, in += length * width, out += length * width) {
      std::copy_n(in, width, out);
      if (width == 1) {
        Total total = in[0];
        for (int64_t i = 1; i < length; ++i) out[i] = static_cast<T>(total = combine(total, in[i]));
        continue;
      }
      Stored<Total>* const total = std::copy_n(in, width, totals.data()) - width;
      for (int64_t start = width; start < length * width; start += width) {
#pragma omp simd
        for (int64_t i = 0; i < width; ++i) {
          total[i] = combine(total[i], in[start + i]);
          out[start + i] = static_cast<T>(total[i]);
        }
      }
    }
  }
};

}  // namespace hotloop::ir
