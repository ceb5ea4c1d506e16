// Operations that only rearrange elements.
#include <algorithm>
#include <numeric>

#include "base/fail.hpp"
#include "ir/build.hpp"
#include "ir/dim_parts.hpp"

namespace hotloop::ir {
namespace {

/// A difference of sizes, wrapped so that products with it are known not to be negative.
Dim as_size(const Dim& dim) { return max(dim, 0); }

/// The ends of the shortest runs of axes, from `from_start` and `to_start` on, whose counts are
/// the same polynomial.
std::pair<size_t, size_t> matching_runs(const Shape& from, size_t from_start, const Shape& to,
                                        size_t to_start) {
  Dim from_count = 1;
  for (size_t from_end = from_start; from_end < from.size(); ++from_end) {
    from_count = from_count * from[from_end];
    Dim to_count = 1;
    for (size_t to_end = to_start; to_end < to.size(); ++to_end) {
      to_count = to_count * to[to_end];
      if (from_count.same(to_count)) return {from_end + 1, to_end + 1};
    }
  }
  return {from.size(), to.size()};
}

Shape part_of(const Shape& shape, size_t start, size_t end) {
  return {shape.begin() + static_cast<int64_t>(start), shape.begin() + static_cast<int64_t>(end)};
}

/// A model's sizes are untrusted, and nothing checks these positions when the elements are read.
void require_inside(const Value& x, size_t axis, const Dim& first, const Dim& count,
                    const Dim& step) {
  const Dim last = first + (count - 1) * step;
  const Dim& size = x.shape()[axis];
  if (last.is_indexed() || needs_kernel(last) || needs_kernel(size)) return;
  const bool ascends = proven_at_most(0, step);
  const Dim& lowest = ascends ? first : last;
  const Dim& highest = ascends ? last : first;
  if (proven_at_most(0, lowest) && proven_at_most(highest + 1, size)) return;
  if (count <= 0 || (0 <= lowest && highest < size)) return;
  fail<ModelError>("shape {} has no position {} along axis {}", hint_str(x.shape()),
                   (lowest.hint() < 0 ? lowest : highest).hint(), axis);
}

Value empty_like(const Value& x, const Shape& shape) {
  return make_node(Reindex{}, {scalar(x.dtype(), 0)}, {{x.dtype(), shape}});
}

}  // namespace

Axes axis_range(size_t first, size_t end) {
  Axes axes(std::max(first, end) - first);
  std::iota(axes.begin(), axes.end(), static_cast<int64_t>(first));
  return axes;
}

Value reindex(const Value& x, Shape shape, Shape coordinates, Values indices) {
  ensure(coordinates.size() == x.rank(), "there is a coordinate for each axis");
  if (count_of(shape).is(0)) return empty_like(x, shape);
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    if (x.shape()[axis].is(1)) coordinates[axis] = 0;
  }
  if (indices.empty()) {
    if (same(shape, x.shape()) && same(coordinates, axes_of(shape))) return x;
    if (const auto* numbers = x.as<Iota>())
      return iota(shape, numbers->value.substitute(coordinates));
  }
  if (const auto* view = x.as<Reindex>(); view != nullptr && x.node().operands.size() == 1) {
    return reindex(x.operand(0), std::move(shape), substitute(view->coordinates, coordinates),
                   std::move(indices));
  }
  Values operands = {x};
  for (const Value& index : indices) operands.push_back(broadcast_to(index, shape));
  return make_node(Reindex{std::move(coordinates)}, std::move(operands),
                   {{x.dtype(), std::move(shape)}});
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Shape shape = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    Dim& size = shape[a.size() - b.size() + axis];
    const Dim& other = b[axis];
    if (other.is(1)) continue;
    if (size.is(1)) {
      size = other;
    } else if (size == other) {
      size = other.is_constant() ? other : size;
    } else if (other != 1) {
      if (size != 1) {
        fail<ModelError>("shapes {} and {} do not broadcast", hint_str(a), hint_str(b));
      }
      size = other;
    }
  }
  return shape;
}

Value broadcast_to(const Value& x, const Shape& shape) {
  if (same(x.shape(), shape)) return x;
  const auto refuse = [&] {
    fail<ModelError>("shape {} does not broadcast to {}", hint_str(x.shape()), hint_str(shape));
  };
  if (x.rank() > shape.size()) refuse();
  Shape coordinates = part_of(axes_of(shape), shape.size() - x.rank(), shape.size());
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    const Dim& size = x.shape()[axis];
    if (!size.is(1) && size == shape[shape.size() - x.rank() + axis]) continue;
    if (size != 1) refuse();
    coordinates[axis] = 0;
  }
  return reindex(x, shape, std::move(coordinates));
}

Value reshape(const Value& x, const Shape& shape) {
  const Shape& from = x.shape();
  if (count_of(from) != count_of(shape)) {
    fail<ModelError>("shape {} cannot be reshaped to {}", hint_str(from), hint_str(shape));
  }
  const Shape axes = axes_of(shape);
  Shape coordinates;
  for (size_t start = 0; coordinates.size() < from.size();) {
    const auto [from_end, end] = matching_runs(from, coordinates.size(), shape, start);
    const Dim position = flatten_index(part_of(axes, start, end), part_of(shape, start, end));
    std::ranges::copy(unflatten_index(position, part_of(from, coordinates.size(), from_end)),
                      std::back_inserter(coordinates));
    start = end;
  }
  return reindex(x, shape, std::move(coordinates));
}

Value transpose(const Value& x, const Axes& order) {
  Shape shape;
  Shape coordinates(x.rank());
  std::vector<bool> used(x.rank());
  for (const int64_t entry : order) {
    const size_t axis = normalize_axis(entry, x.rank());
    used[axis] = true;
    coordinates[axis] = Dim::axis(shape.size(), x.shape()[axis]);
    shape.push_back(x.shape()[axis]);
  }
  if (order.size() != x.rank() || std::count(used.begin(), used.end(), false) != 0) {
    fail<ModelError>("{} is not a permutation of {} axes", str(shape_of(order)), x.rank());
  }
  return reindex(x, std::move(shape), std::move(coordinates));
}

Value swap_axes(const Value& x, int64_t a, int64_t b) {
  Axes order = axis_range(0, x.rank());
  std::swap(order[normalize_axis(a, x.rank())], order[normalize_axis(b, x.rank())]);
  return transpose(x, order);
}

Value unsqueeze(const Value& x, int64_t axis) {
  const auto position = static_cast<int64_t>(normalize_axis(axis, x.rank() + 1));
  Shape shape = x.shape();
  shape.insert(shape.begin() + position, 1);
  Shape coordinates = axes_of(shape);
  coordinates.erase(coordinates.begin() + position);
  return reindex(x, std::move(shape), std::move(coordinates));
}

Value squeeze(const Value& x, int64_t axis) {
  if (x.size(axis) != 1) {
    fail<ModelError>("axis {} of shape {} cannot be squeezed", axis, hint_str(x.shape()));
  }
  return take(x, axis, 0);
}

Value slice(const Value& x, int64_t axis, const Dim& start, const Dim& count, const Dim& step) {
  const size_t position = normalize_axis(axis, x.rank());
  require_inside(x, position, start, count, step);
  Shape shape = x.shape();
  shape[position] = count.same(shape[position]) ? count : as_size(count);
  Shape coordinates = axes_of(shape);
  coordinates[position] = start + coordinates[position] * step;
  return reindex(x, std::move(shape), std::move(coordinates));
}

Value take(const Value& x, int64_t axis, const Dim& position) {
  const auto at = static_cast<int64_t>(normalize_axis(axis, x.rank()));
  require_inside(x, at, position, 1, 1);
  Shape shape = x.shape();
  shape.erase(shape.begin() + at);
  Shape coordinates = axes_of(shape);
  coordinates.insert(coordinates.begin() + at, position);
  return reindex(x, std::move(shape), std::move(coordinates));
}

Value gather(const Value& x, int64_t axis, const Value& indices) {
  const size_t start = normalize_axis(axis, x.rank());
  const auto at = static_cast<int64_t>(start);
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + at), indices.shape().begin(), indices.shape().end());
  Shape coordinates = axes_of(shape);
  const Value spread = reindex(indices, shape, part_of(coordinates, start, start + indices.rank()));
  coordinates.erase(coordinates.begin() + at,
                    coordinates.begin() + at + static_cast<int64_t>(indices.rank()));
  coordinates.insert(coordinates.begin() + at, Dim::gathered(0, x.shape()[start]));
  return reindex(x, std::move(shape), std::move(coordinates), {spread});
}

Value reindex_or_fill(const Value& x, const Shape& shape, Shape coordinates, const Value& fill) {
  if (count_of(x.shape()) == 0) return broadcast_to(fill, shape);
  Value inside;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    const Dim clamped = min(max(coordinates[axis], 0), x.shape()[axis] - 1);
    if (clamped.same(coordinates[axis])) continue;
    const Value unmoved = equal(iota(shape, clamped), iota(shape, coordinates[axis]));
    inside = inside ? inside & unmoved : unmoved;
    coordinates[axis] = clamped;
  }
  const Value read = reindex(x, shape, std::move(coordinates));
  return inside ? where(inside, read, fill) : read;
}

Value pad(const Value& x, const Shape& before, const Shape& after, const Value& fill) {
  Shape shape;
  Shape coordinates;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    const Dim extra = before.at(axis) + after.at(axis);
    const Dim size = x.shape()[axis] + extra;
    if (!extra.is(0) && size < 0) {
      fail<ModelError>("padding crops more than all of shape {}", hint_str(x.shape()));
    }
    shape.push_back(extra.is(0) ? size : as_size(size));
    coordinates.push_back(Dim::axis(axis, shape[axis]) - before[axis]);
  }
  return reindex_or_fill(x, shape, std::move(coordinates), fill);
}

Value concat(const Values& parts, int64_t axis) {
  if (parts.empty()) fail<ModelError>("there is nothing to concatenate");
  const size_t position = normalize_axis(axis, parts[0].rank());
  Shape shape = parts[0].shape();
  Dim total = 0;
  Values kept;
  for (const Value& part : parts) {
    if (part.rank() == shape.size()) shape[position] = part.shape()[position];
    if (part.dtype() != parts[0].dtype() || part.shape() != shape) {
      fail<ModelError>("{} {} and {} {} cannot be concatenated along axis {}",
                       name_of(parts[0].dtype()), hint_str(parts[0].shape()), name_of(part.dtype()),
                       hint_str(part.shape()), axis);
    }
    total = total + shape[position];
    if (!shape[position].is(0)) kept.push_back(reindex(part, shape, axes_of(shape)));
  }
  if (kept.size() <= 1) return kept.empty() ? parts[0] : kept[0];
  shape[position] = total;
  return make_node(Concat{position}, std::move(kept), {{parts[0].dtype(), std::move(shape)}});
}

Value row_major_copy(const Value& x) {
  const Value part = unsqueeze(x, 0);
  return squeeze(make_node(Concat{0}, {part}, {part.type()}), 0);
}

Dim window_count(const Dim& padded, const Dim& taps, int64_t stride, int64_t dilation) {
  return as_size(floor_div(padded - (taps - 1) * dilation - 1, stride) + 1);
}

Value unfold(const Value& x, const Window& window, const Value& fill) {
  const size_t sliding = window.taps.size();
  if (x.rank() < sliding) {
    fail<ModelError>("a window of {} axes does not fit shape {}", sliding, hint_str(x.shape()));
  }
  const size_t leading = x.rank() - sliding;
  Shape shape = part_of(x.shape(), 0, leading);
  shape.insert(shape.end(), window.sizes.begin(), window.sizes.end());
  shape.insert(shape.end(), window.taps.begin(), window.taps.end());
  const Shape axes = axes_of(shape);
  Shape coordinates = part_of(axes, 0, leading);
  for (size_t axis = 0; axis < sliding; ++axis) {
    coordinates.push_back(axes[leading + axis] * window.strides[axis] +
                          axes[x.rank() + axis] * window.dilations[axis] - window.pads[axis]);
  }
  return reindex_or_fill(x, shape, std::move(coordinates), fill);
}

}  // namespace hotloop::ir
