// Lists of Dims: shapes, strides and coordinates.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/dim.hpp"

namespace hotloop::ir {

Shape shape_of(std::span<const int64_t> sizes);
std::vector<int64_t> evaluate(const Shape& shape, const Bindings& bindings);

Dim count_of(std::span<const Dim> shape);

/// The value of `count_of`, without the cost of building the product.
int64_t count_at(std::span<const Dim> shape, const Bindings& bindings);

bool is_constant(const Shape& shape);

/// Equality of structure, which records no guard.
bool same(const Shape& a, const Shape& b);

/// The coordinate along each axis of `shape`, numbered from `first_id`.
Shape axes_of(const Shape& shape, size_t first_id = 0);

Shape substitute(const Shape& expressions, std::span<const Dim> axes,
                 std::span<const Dim> gathered = {});

/// Row-major strides, in elements.
Shape dense_strides(const Shape& shape);
Dim offset_at(std::span<const Dim> coordinates, std::span<const Dim> strides);

/// The row-major position of `coordinates` in `shape`, and its inverse.
Dim flatten_index(const Shape& coordinates, const Shape& shape);
Shape unflatten_index(const Dim& position, const Shape& shape);

/// `offset + sum(strides[i] * axis i)`.
struct Affine {
  Dim offset;
  Shape strides;
};

/// The expression as an affine function of axes [0, rank), if it is one.
std::optional<Affine> as_affine(const Dim& expression, size_t rank);

inline Shape resized(Shape shape, size_t axis, const Dim& size) {
  shape[axis] = size;
  return shape;
}

/// What a step along `axis` adds to the expression, if that is the same everywhere.
std::optional<Dim> stride_along(const Dim& expression, size_t axis);

/// Such as "[1, 3, s0]".
std::string str(const Shape& shape);

/// The sizes in the call being compiled, for messages.
std::string hint_str(const Shape& shape);

}  // namespace hotloop::ir
