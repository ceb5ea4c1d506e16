#include "ir/shape.hpp"

#include <algorithm>

namespace hotloop::ir {

Shape shape_of(std::span<const int64_t> sizes) { return {sizes.begin(), sizes.end()}; }

std::vector<int64_t> evaluate(const Shape& shape, const Bindings& bindings) {
  std::vector<int64_t> sizes;
  sizes.reserve(shape.size());
  for (const Dim& size : shape) sizes.push_back(size.evaluate(bindings));
  return sizes;
}

Dim count_of(std::span<const Dim> shape) {
  Dim count = 1;
  for (const Dim& size : shape) count = count * size;
  return count;
}

int64_t count_at(std::span<const Dim> shape, const Bindings& bindings) {
  uint64_t count = 1;  // It wraps, as a Dim does.
  for (const Dim& size : shape) count *= static_cast<uint64_t>(size.evaluate(bindings));
  return static_cast<int64_t>(count);
}

bool is_constant(const Shape& shape) { return std::ranges::all_of(shape, &Dim::is_constant); }

bool same(const Shape& a, const Shape& b) { return std::ranges::equal(a, b, &Dim::same); }

Shape axes_of(const Shape& shape, size_t first_id) {
  Shape axes;
  for (const Dim& size : shape) axes.push_back(Dim::axis(first_id++, size));
  return axes;
}

Shape substitute(const Shape& expressions, std::span<const Dim> axes,
                 std::span<const Dim> gathered) {
  Shape results;
  for (const Dim& expression : expressions)
    results.push_back(expression.substitute(axes, gathered));
  return results;
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Dim offset_at(std::span<const Dim> coordinates, std::span<const Dim> strides) {
  Dim offset = 0;
  for (size_t axis = 0; axis < coordinates.size(); ++axis) {
    offset = offset + coordinates[axis] * strides[axis];
  }
  return recombine(offset);
}

Dim flatten_index(const Shape& coordinates, const Shape& shape) {
  return offset_at(coordinates, dense_strides(shape));
}

Shape unflatten_index(const Dim& position, const Shape& shape) {
  const Shape strides = dense_strides(shape);
  Shape coordinates;
  bool outermost = true;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis].is(1)) {
      coordinates.emplace_back(0);
      continue;
    }
    const Dim quotient = floor_div(position, strides[axis]);
    coordinates.push_back(outermost ? quotient : mod(quotient, shape[axis]));
    outermost = false;
  }
  return coordinates;
}

std::optional<Affine> as_affine(const Dim& expression, size_t rank) {
  Affine affine{expression.constant(), Shape(rank, 0)};
  for (const Term& term : expression.terms()) {
    Dim* part = &affine.offset;
    Term fixed{};
    for (const auto& factor : term.factors) {
      if (!factor->is_indexed()) {
        fixed.factors.push_back(factor);
      } else if (factor->kind == AtomKind::Axis && factor->id < rank && part == &affine.offset) {
        part = &affine.strides[factor->id];
      } else {
        return std::nullopt;
      }
    }
    *part = *part + Dim::of(fixed, term.coefficient);
  }
  return affine;
}

std::optional<Dim> stride_along(const Dim& expression, size_t axis) {
  Dim stride = 0;
  for (const Term& term : expression.terms()) {
    if (!Dim::of(term, 1).mentions(AtomKind::Axis, axis)) continue;
    Term rest{};
    std::ranges::copy_if(term.factors, std::back_inserter(rest.factors), [&](const auto& factor) {
      return factor->kind != AtomKind::Axis || factor->id != axis;
    });
    stride = stride + Dim::of(rest, term.coefficient);
  }
  if (stride.is_indexed()) return std::nullopt;
  return stride;
}

std::string str(const Shape& shape) {
  std::string text;
  for (const Dim& size : shape) text += (text.empty() ? "" : ", ") + size.str();
  return "[" + text + "]";
}

std::string hint_str(const Shape& shape) {
  Shape hints;
  for (const Dim& size : shape) hints.emplace_back(size.hint());
  return str(hints);
}

}  // namespace hotloop::ir
