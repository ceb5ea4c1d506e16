#include "onnx/ops/common.hpp"

#include <algorithm>

#include "ir/symbols.hpp"

namespace hotloop::onnx {

Value input_of_rank(const Context& node, size_t index, size_t rank) {
  Value x = node.input(index);
  require(x.rank() == rank, "input {} must have {} axes, but its shape is {}", index, rank,
          hint_str(x.shape()));
  return x;
}

Value optional_of_shape(const Context& node, size_t index, const Shape& shape) {
  Value x = node.optional_input(index);
  if (!x) return x;
  require(x.shape() == shape, "input {} must have the shape {}, but has {}", index, hint_str(shape),
          hint_str(x.shape()));
  return x;
}

Value per_channel(const Context& node, size_t index, const Value& x) {
  Value given = node.optional_input(index);
  if (!given) return given;
  const Dim channels = x.rank() > 1 ? x.size(1) : 1;
  require(count_of(given.shape()) == channels,
          "input {} must have an element for each of {} channels, but its shape is {}", index,
          channels.hint(), hint_str(given.shape()));
  return along(given, x.rank() > 1 ? 1 : 0, x.rank());
}

int64_t positive(const Context& node, std::string_view name, std::optional<int64_t> fallback) {
  const int64_t value = node.integer(name, fallback);
  require(value > 0, "attribute \"{}\" must be positive, but is {}", name, value);
  require(value <= INT32_MAX, "attribute \"{}\" must fit in 32 bits, but is {}", name, value);
  return value;
}

int64_t axis_of(const Context& node, size_t rank, std::optional<int64_t> fallback) {
  return static_cast<int64_t>(ir::normalize_axis(node.integer("axis", fallback), rank));
}

Shape attribute_or_input(const Context& node, std::string_view name, size_t index) {
  if (node.has_input(index)) return node.dims_of(node.input(index));
  return ir::shape_of(node.integers(name));
}

Axes listed_axes(const Context& node, size_t index, size_t rank) {
  Axes axes;
  for (const Dim& entry : attribute_or_input(node, "axes", index)) {
    const auto axis = static_cast<int64_t>(ir::normalize_axis(entry.specialize(), rank));
    require(std::ranges::count(axes, axis) == 0, "axis {} is listed twice", axis);
    axes.push_back(axis);
  }
  return axes;
}

Shape head(const Shape& shape, size_t end) {
  require(end <= shape.size(), "the shape {} has too few axes", hint_str(shape));
  return {shape.begin(), shape.begin() + static_cast<ptrdiff_t>(end)};
}

Shape tail(const Shape& shape, size_t first) {
  require(first <= shape.size(), "the shape {} has too few axes", hint_str(shape));
  return {shape.begin() + static_cast<ptrdiff_t>(first), shape.end()};
}

Shape join(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Shape with(Shape shape, int64_t axis, const Dim& entry) {
  shape[ir::normalize_axis(axis, shape.size())] = entry;
  return shape;
}

bool at_most(const Dim& a, const Dim& b) {
  if (a.mentions(ir::AtomKind::Iteration) || b.mentions(ir::AtomKind::Iteration)) {
    if (const auto excess = upper_bound(a - b); excess && *excess <= 0) return true;
    if (const auto room = upper_bound(b - a); room && *room < 0) return false;
  }
  return a <= b;
}

bool follows_data(const Dim& size) {
  bool follows = has_count(size);
  size.visit([&](const ir::Atom& atom) {
    follows |= atom.kind == ir::AtomKind::Symbol &&
               atom.table->sources()[atom.id].kind == ir::SymbolSource::Kind::Element;
  });
  return follows;
}

Dim size_or_zero(const Dim& size) {
  if (has_count(size)) return max(size, 0);
  return at_most(1, size) ? size : Dim(0);
}

Shape checked_sizes(Shape sizes) {
  for (Dim& size : sizes) {
    if (at_most(has_count(size) ? 0 : 1, size)) continue;
    require(size == 0, "a size must not be negative, but one is {}", size.hint());
    size = 0;
  }
  return sizes;
}

Dim divided(const Dim& size, const Dim& parts) {
  require(parts > 0, "a size of {} cannot be divided into {} parts", size.hint(), parts.hint());
  if (const auto quotient = exact_div(size, parts)) return *quotient;
  require(mod(size, parts) == 0, "a size of {} is not a multiple of {}", size.hint(), parts.hint());
  return floor_div(size, parts);
}

Value select(const Value& condition, const Operand& if_true, const Operand& if_false) {
  return where(condition, if_true.beside(if_false), if_false.beside(if_true));
}

Value number(const Dim& value, DType dtype) {
  if (value.is_constant() && is_float(dtype)) {
    return ir::scalar(dtype, static_cast<double>(value.constant()));
  }
  return cast(ir::scalar(value), dtype);
}

Value zero(DType dtype) { return ir::scalar(ir::Scalar{dtype, 0}); }

Value as_real(const Value& x) { return is_float(x.dtype()) ? widened(x) : cast(x, DType::Float64); }

Value power(const Value& x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return square(x);
  if (exponent == 3) return square(x) * x;
  if (exponent == 4) return square(square(x));
  // A square root differs from this power at minus zero and at minus infinity.
  if (exponent == 0.5) return select(equal(x, -kInfinity), kInfinity, abs(sqrt(x)));
  if (exponent == -0.5 || exponent == -1) return 1 / power(x, -exponent);
  if (exponent == -2) return square(1 / x);
  return binary(ScalarOp::Power, x, exponent);
}

Value floor_mod(const Value& a, const Value& b) {
  Value rest = binary(ScalarOp::Remainder, a, b);
  if (is_unsigned_integer(a.dtype())) return rest;
  const Value negative = less(b, 0);
  Value moved = where(where(negative, less(0, rest), less(rest, 0)), rest + b, rest);
  if (!is_float(a.dtype())) return moved;
  return where(equal(rest, 0), select(negative, -0.0, zero(a.dtype())), moved);
}

Value plus_optional(const Value& x, const Value& bias) {
  return bias ? x + cast(bias, x.dtype()) : x;
}

Value arange(const Dim& size, size_t trailing) {
  const Shape shape = join({size}, Shape(trailing, 1));
  return iota(shape, axes_of(shape)[0]);
}

Value along(const Value& x, int64_t axis, size_t rank) {
  if (!x) return x;
  const size_t trailing = rank - 1 - ir::normalize_axis(axis, rank);
  return reshape(x, join({count_of(x.shape())}, Shape(trailing, 1)));
}

Value drop_axes(const Value& x, const Axes& axes) {
  Axes descending = axes;
  std::ranges::sort(descending, std::greater());
  Value result = x;
  for (const int64_t axis : descending) result = squeeze(result, axis);
  return result;
}

Value move_axis(const Value& x, int64_t from, int64_t to) {
  const auto source = static_cast<int64_t>(ir::normalize_axis(from, x.rank()));
  const auto target = static_cast<int64_t>(ir::normalize_axis(to, x.rank()));
  if (source == target) return x;
  Axes order = axis_range(0, x.rank());
  order.erase(order.begin() + source);
  order.insert(order.begin() + target, source);
  return transpose(x, order);
}

Value merge_from(const Value& x, int64_t axis) {
  const size_t first = ir::normalize_axis(axis, x.rank());
  return reshape(x, join(head(x.shape(), first), {count_of(tail(x.shape(), first))}));
}

Value pad_axis(const Value& x, int64_t axis, const Dim& before, const Dim& after,
               const Value& fill) {
  const Shape none(x.rank(), 0);
  return pad(x, with(none, axis, before), with(none, axis, after), fill);
}

Value repeat(const Value& x, int64_t axis, const Dim& times, const Dim& size) {
  const Shape shape = with(x.shape(), axis, size);
  Shape at = axes_of(shape);
  Dim& position = at[ir::normalize_axis(axis, x.rank())];
  position = floor_div(position, times);
  return reindex(x, shape, at);
}

Coordinates coordinates_of(const Shape& expressions) {
  return {expressions.begin(), expressions.end()};
}

Value read_at(const Value& x, const Shape& shape, const Coordinates& coordinates) {
  require(coordinates.size() == x.rank(), "expected {} axes, but the shape is {}",
          coordinates.size(), hint_str(x.shape()));
  Shape at;
  Values indices;
  for (const Coordinate& coordinate : coordinates) {
    if (coordinate.indices) {
      at.push_back(Dim::gathered(indices.size(), x.shape()[at.size()]));
      indices.push_back(coordinate.indices);
    } else {
      at.push_back(coordinate.dim);
    }
  }
  return reindex(x, shape, at, indices);
}

Value take_along(const Value& x, int64_t axis, const Value& indices) {
  Coordinates at = coordinates_of(axes_of(indices.shape()));
  at[ir::normalize_axis(axis, at.size())] = indices;
  return read_at(x, indices.shape(), at);
}

Value arg_extreme(ScalarOp extreme, const Value& x, int64_t axis, bool last) {
  const Dim& size = x.size(axis);
  if (const Shape shape = with(x.shape(), axis, 1); count_of(shape).is(0)) {
    return full(shape, DType::Int64, 0);
  }
  require(size > 0, "axis {} is empty, so it has no extreme element", axis);
  Value found = equal(x, reduce(extreme, x, {axis}));
  if (is_float(x.dtype())) found = found | is_nan(x);
  const Value positions = along(arange(size), axis, x.rank());
  if (last) return reduce(ScalarOp::Max, select(found, positions, 0), {axis});
  return reduce(ScalarOp::Min, where(found, positions, ir::scalar(size - 1)), {axis});
}

Value log_of_exponentials(const Value& x, const Axes& axes) {
  const Value is_zero = equal(x, 0);
  const Value ones = sum(cast(is_zero, x.dtype()), axes);
  const Value rest = sum(select(is_zero, 0, exp(x)), axes);
  return where(equal(ones, 0), log(rest), map(ScalarOp::Log1p, {ones - 1 + rest}));
}

Value log_softmax(const Value& x, int64_t axis) {
  const Value wide = widened(x);
  const Value shifted = wide - reduce(ScalarOp::Max, wide, {axis});
  return cast(shifted - log_of_exponentials(shifted, {axis}), x.dtype());
}

}  // namespace hotloop::onnx
