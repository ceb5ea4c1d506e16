#include "cpu/vector_loops.hpp"

#include <algorithm>
#include <array>

#include "base/dtype.hpp"
#include "cpu/float_math.hpp"
#include "cpu/widest.hpp"
#include "ir/scalar_types.hpp"

namespace hotloop::cpu {
namespace {

using ir::MapLoop;
using ir::ScalarOp;

/// The loop of `function`, if `singles` is one of `offered`.
template <auto function, unsigned... offered>
MapLoop loop_of(unsigned singles) {
  MapLoop loop = nullptr;
  ((loop = singles == offered ? widest<&ir::Elementwise<function, offered>::apply>() : loop), ...);
  return loop;
}

template <class Test>
bool are_all(const float* values, int64_t count, Test test) {
  int fails = 0;
#pragma omp simd reduction(| : fails)
  for (int64_t i = 0; i < count; ++i) fails |= test(values[i]) ? 0 : 1;
  return fails == 0;
}

/// The C library takes the angles that are too large for `near`.
template <float (*near)(float), float (*far)(float)>
void waves(void* result, const void* source, const void* /*b*/, const void* /*c*/, int64_t count) {
  const auto* angles = static_cast<const float*>(source);
  auto* values = static_cast<float*>(result);
  const auto is_near = [](float angle) { return std::fabs(angle) < math::kLargestAngle; };
  if (are_all(angles, count, is_near)) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) values[i] = near(angles[i]);
    return;
  }
  for (int64_t i = 0; i < count; ++i)
    values[i] = is_near(angles[i]) ? near(angles[i]) : far(angles[i]);
}

MapLoop float_loop(ScalarOp op, unsigned singles) {
  switch (op) {
    case ScalarOp::Negate: return loop_of<&scalar::negate<float>, 0>(singles);
    case ScalarOp::Abs: return loop_of<&scalar::absolute<float>, 0>(singles);
    case ScalarOp::Floor: return loop_of<&scalar::floor<float>, 0>(singles);
    case ScalarOp::Round: return loop_of<&scalar::round<float>, 0>(singles);
    case ScalarOp::Sqrt: return loop_of<&scalar::sqrt<float>, 0>(singles);
    case ScalarOp::Exp: return loop_of<&math::exp, 0>(singles);
    case ScalarOp::Sigmoid: return loop_of<&math::sigmoid, 0>(singles);
    case ScalarOp::Tanh: return loop_of<&math::tanh, 0>(singles);
    case ScalarOp::Erf: return loop_of<&math::erf, 0>(singles);
    case ScalarOp::Add: return loop_of<&scalar::add<float>, 0, 1, 2>(singles);
    case ScalarOp::Subtract: return loop_of<&scalar::subtract<float>, 0, 1, 2>(singles);
    case ScalarOp::Multiply: return loop_of<&scalar::multiply<float>, 0, 1, 2>(singles);
    case ScalarOp::Divide: return loop_of<&scalar::divide<float>, 0, 1, 2>(singles);
    case ScalarOp::Min: return loop_of<&scalar::minimum<float>, 0, 2>(singles);
    case ScalarOp::Max: return loop_of<&scalar::maximum<float>, 0, 2>(singles);
    case ScalarOp::Less: return loop_of<&scalar::less<float>, 0, 1, 2>(singles);
    case ScalarOp::Equal: return loop_of<&scalar::equal<float>, 0, 2>(singles);
    case ScalarOp::Log: return loop_of<&math::log, 0>(singles);
    case ScalarOp::Sin:
      return singles == 0 ? widest<&waves<math::sin, scalar::sin<float>>>() : nullptr;
    case ScalarOp::Cos:
      return singles == 0 ? widest<&waves<math::cos, scalar::cos<float>>>() : nullptr;
    case ScalarOp::Select: return loop_of<&scalar::select<float>, 0, 1, 2, 4, 5>(singles);
    default: return nullptr;
  }
}

/// Against one size. The general loop takes over if there is an error to raise.
void check_indices(void* result, const void* source, const void* sizes, const void* /*c*/,
                   int64_t count) {
  const auto* indices = static_cast<const int64_t*>(source);
  const int64_t size = *static_cast<const int64_t*>(sizes);
  int64_t strays = 0;
#pragma omp simd reduction(| : strays)
  for (int64_t i = 0; i < count; ++i) strays |= indices[i] < -size || indices[i] >= size ? 1 : 0;
  for (int64_t i = 0; strays != 0 && i < count; ++i) {
    int64_t ignored = 0;
    ir::map_loop(ScalarOp::CheckIndex, DType::Int64, DType::Int64)(&ignored, indices + i, sizes,
                                                                   nullptr, 1);
  }
#pragma omp simd
  for (int64_t i = 0; i < count; ++i)
    static_cast<int64_t*>(result)[i] = indices[i] + (indices[i] < 0 ? size : 0);
}

MapLoop int64_loop(ScalarOp op, unsigned singles) {
  switch (op) {
    case ScalarOp::CheckIndex: return singles == 2 ? widest<&check_indices>() : nullptr;
    case ScalarOp::Add: return loop_of<&scalar::add<int64_t>, 0, 2>(singles);
    case ScalarOp::Multiply: return loop_of<&scalar::multiply<int64_t>, 2>(singles);
    case ScalarOp::Min: return loop_of<&scalar::minimum<int64_t>, 2>(singles);
    case ScalarOp::Max: return loop_of<&scalar::maximum<int64_t>, 2>(singles);
    case ScalarOp::Equal: return loop_of<&scalar::equal<int64_t>, 0>(singles);
    case ScalarOp::Less: return loop_of<&scalar::less<int64_t>, 0, 1, 2>(singles);
    case ScalarOp::LessEqual: return loop_of<&scalar::less_equal<int64_t>, 0, 1, 2>(singles);
    case ScalarOp::Select: return loop_of<&scalar::select<int64_t>, 0, 4>(singles);
    default: return nullptr;
  }
}

/// What zero points need.
MapLoop int32_loop(ScalarOp op, unsigned singles) {
  switch (op) {
    case ScalarOp::Add: return loop_of<&scalar::add<int32_t>, 0, 2>(singles);
    case ScalarOp::Subtract: return loop_of<&scalar::subtract<int32_t>, 0, 2>(singles);
    case ScalarOp::Multiply: return loop_of<&scalar::multiply<int32_t>, 0, 2>(singles);
    default: return nullptr;
  }
}

/// As scalar::cast, which has too many cases to vectorise. Quantisation needs only the first.
template <class To>
void floats_to_integers(void* result, const void* source, const void* b, const void* c,
                        int64_t count) {
  const auto* floats = static_cast<const float*>(source);
  if (!are_all(floats, count, [](float x) { return std::fabs(x) < 0x1p31F; }))
    return ir::Elementwise<&scalar::cast<To, float>>::apply(result, source, b, c, count);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i)
    static_cast<To*>(result)[i] = static_cast<To>(static_cast<int32_t>(floats[i]));
}

MapLoop cast_loop(DType to, DType from, unsigned singles) {
  if (singles != 0) return nullptr;
  if (to == DType::Float32 && from == DType::UInt8)
    return loop_of<&scalar::cast<float, uint8_t>, 0>(0);
  if (to == DType::Float32 && from == DType::Int32)
    return loop_of<&scalar::cast<float, int32_t>, 0>(0);
  if (to == DType::Int32 && from == DType::UInt8)
    return loop_of<&scalar::cast<int32_t, uint8_t>, 0>(0);
  if (to == DType::Float32 && from == DType::Int8)
    return loop_of<&scalar::cast<float, int8_t>, 0>(0);
  if (to == DType::Float32 && from == DType::Float16)
    return loop_of<&scalar::cast<float, scalar::Half>, 0>(0);
  if (is_byte(to) && from == DType::Int32) return loop_of<&scalar::cast<uint8_t, int32_t>, 0>(0);
  if (from != DType::Float32) return nullptr;
  if (to == DType::Float16) return loop_of<&scalar::cast<scalar::Half, float>, 0>(0);
  if (to == DType::Float64) return loop_of<&scalar::cast<double, float>, 0>(0);
  if (to == DType::Int32) return widest<&floats_to_integers<int32_t>>();
  if (to == DType::Int8) return widest<&floats_to_integers<int8_t>>();
  return to == DType::UInt8 ? widest<&floats_to_integers<uint8_t>>() : nullptr;
}

template <float (*first)(float, float), float (*second)(float, float)>
float chained(float a, float b, float c) {
  return second(first(a, b), c);
}

/// Keeps a total in each of many lanes, which makes sums both faster and more accurate.
template <class T, T (*combine)(T, T), int64_t kLanes>
T reduce_row(const T* row, int64_t length) {
  T total = row[0];
  int64_t done = 1;
  if (length >= kLanes) {
    std::array<T, kLanes> lanes;
    std::copy_n(row, kLanes, lanes.begin());
    const auto absorb = [&](const T* values, int64_t count) {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) lanes[i] = combine(lanes[i], values[i]);
    };
    for (done = kLanes; done + kLanes <= length; done += kLanes) absorb(row + done, kLanes);
    for (; done + 16 <= length; done += 16) absorb(row + done, 16);
    for (int64_t first = 16; first < kLanes; first += 16) absorb(&lanes[first], 16);
    absorb(&lanes[8], 8);
    absorb(&lanes[4], 4);
    total = combine(combine(lanes[0], lanes[1]), combine(lanes[2], lanes[3]));
  }
  for (; done < length; ++done) total = combine(total, row[done]);
  return total;
}

template <class T, T (*combine)(T, T)>
void reduce_rows(void* result, const void* source, int64_t rows, int64_t length) {
  for (int64_t row = 0; row < rows; ++row) {
    const T* start = static_cast<const T*>(source) + row * length;
    // In a long row, one vector of totals would have each step wait for the last.
    static_cast<T*>(result)[row] = length >= 256 ? reduce_row<T, combine, 64>(start, length)
                                                 : reduce_row<T, combine, 16>(start, length);
  }
}

template <class T, T (*minimum)(T, T), T (*maximum)(T, T)>
ir::RowLoop reduction_of(ScalarOp combine) {
  if (combine == ScalarOp::Add) return widest<&reduce_rows<T, scalar::add>>();
  if (combine == ScalarOp::Min) return widest<&reduce_rows<T, minimum>>();
  return widest<&reduce_rows<T, maximum>>();
}

}  // namespace

MapLoop vector_map_loop(ScalarOp op, DType result, DType operand, unsigned singles) {
  MapLoop loop = nullptr;
  if (op == ScalarOp::Cast) {
    loop = cast_loop(result, operand, singles);
  } else if (operand == DType::Float32) {
    loop = float_loop(op, singles);
  } else if (operand == DType::Int32) {
    loop = int32_loop(op, singles);
  } else if (operand == DType::Int64) {
    loop = int64_loop(op, singles);
  } else if (operand == DType::Float64 && op == ScalarOp::Add) {
    loop = loop_of<&scalar::add<double>, 0>(singles);
  }
  return loop != nullptr || singles != 0 ? loop : ir::map_loop(op, result, operand);
}

MapLoop chained_loop(ScalarOp first, ScalarOp second, unsigned singles) {
  // The taps of a pool.
  if (first == ScalarOp::Max && second == ScalarOp::Max) {
    return loop_of<&chained<math::maximum, math::maximum>, 0>(singles);
  }
  if (first == ScalarOp::Add && second == ScalarOp::Add) {
    return loop_of<&chained<scalar::add, scalar::add>, 0>(singles);
  }
  if (first == ScalarOp::Max && second == ScalarOp::Min) {
    return loop_of<&chained<math::maximum, math::minimum>, 6>(singles);
  }
  if (first == ScalarOp::Add && second == ScalarOp::Max) {
    return loop_of<&chained<scalar::add, math::maximum>, 4>(singles);
  }
  return nullptr;
}

ir::RowLoop vector_reduce_loop(ScalarOp combine, DType dtype) {
  if (combine != ScalarOp::Multiply && dtype == DType::Float32)
    return reduction_of<float, math::minimum, math::maximum>(combine);
  if (combine != ScalarOp::Multiply && dtype == DType::Int64)
    return reduction_of<int64_t, scalar::minimum, scalar::maximum>(combine);
  return ir::reduce_loop(combine, dtype);
}

ir::PrefixLoop vector_prefix_loop(ScalarOp combine, DType dtype) {
  if (combine == ScalarOp::Add && dtype == DType::Float32)
    return widest<&ir::Combining<float, double, scalar::add>::prefix>();
  return ir::prefix_loop(combine, dtype);
}

}  // namespace hotloop::cpu
