// Reading a tensor between its elements, as weighted sums of the elements around.
#pragma once

#include <vector>

#include "onnx/ops/common.hpp"

namespace hotloop::onnx {

/// A position along an axis: an int64 and a fraction in [0, 1).
struct Position {
  Value whole;
  Value fraction;

  static Position of(const Value& real);
};

/// One element that contributes along one axis.
struct Tap {
  Value index;
  Value weight;  ///< Absent for 1.
  Value inside;  ///< Where it is false, the element is taken as 0. Absent for true.
};
using Taps = std::vector<Tap>;

/// The two or four elements around a position. Their indices may be out of range.
Taps linear_taps(const Position& position);
Taps cubic_taps(const Position& position, double a);

/// The weight of an element at `distance` in Keys' cubic convolution.
Value cubic_weight(const Value& distance, double a);

/// Brings the indices into [0, size). Beyond that, the axis repeats its edges or holds zeros.
Taps with_edges(Taps taps, const Dim& size);
Taps with_zeros(Taps taps, const Dim& size);

struct AxisTaps {
  size_t axis;
  Taps taps;
};

/// Sums over every combination of taps, each read straight from `x`, so that the whole is one
/// pointwise expression. `coordinates` serve the axes that have no taps.
Value interpolate(const Value& x, const Shape& shape, Coordinates coordinates,
                  std::span<const AxisTaps> axes, ScalarOp combine = ScalarOp::Add);

/// A result of interpolation in `dtype`: integers are rounded and saturated.
Value from_real(const Value& x, DType dtype);

/// The float type that elements of `dtype` are interpolated in.
DType interpolated_type(DType dtype);

}  // namespace hotloop::onnx
