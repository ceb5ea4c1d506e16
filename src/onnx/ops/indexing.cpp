// Operators that read or write at positions that a tensor gives.
#include "ir/composites.hpp"
#include "ir/match.hpp"
#include "onnx/ops/common.hpp"
#include "onnx/ops/families.hpp"

namespace hotloop::onnx {
namespace {

/// The gather as a slice, if the host knows that its indices are evenly spaced and in range.
Value as_slice(const Context& node, const Value& x, int64_t axis, const Value& indices) {
  std::optional<Shape> known = node.known_dims_of(indices);
  if (!known || known->empty() || indices.rank() > 1 || has_count(x.size(axis))) return {};
  Shape& at = *known;
  for (Dim& index : at) {
    if (index.is_constant() && index.constant() < 0) index = index + x.size(axis);
  }
  const Dim step = at.size() > 1 ? at[1] - at[0] : Dim(1);
  for (size_t i = 1; i < at.size(); ++i) {
    if (!step.is_constant() || !step.same(at[i] - at[i - 1])) return {};
  }
  for (const Dim& index : {at.front(), at.back()}) {
    const auto highest = upper_bound(index);
    const auto minus_lowest = upper_bound(-index);
    if (!highest || !minus_lowest || *minus_lowest > 0 || *highest >= x.size(axis)) return {};
  }
  return indices.rank() == 0 ? take(x, axis, at[0]) : slice(x, axis, at[0], std::ssize(at), step);
}

Results gather_slices(const Context& node) {
  const Value x = node.input(0);
  const Value indices = node.input(1);
  const int64_t axis = axis_of(node, x.rank(), 0);
  if (const Value sliced = as_slice(node, x, axis, indices)) return sliced;
  return gather(x, axis, checked_indices(indices, x.size(axis)));
}

/// The second input, as indices along `axis` that are in range and reach no further than `x`. Of
/// the `repeated` axes, it keeps only the first slice.
Value element_indices(const Context& node, const Value& x, int64_t axis,
                      const std::vector<size_t>& repeated = {}) {
  const Value indices = input_of_rank(node, 1, x.rank());
  for (const int64_t other : axis_range(0, x.rank())) {
    require(other == axis || indices.size(other) <= x.size(other),
            "the indices are longer than the data along axis {}", other);
  }
  return checked_indices(first_along(indices, repeated), x.size(axis));
}

Results gather_elements(const Context& node) {
  const Value x = node.input(0);
  const int64_t axis = axis_of(node, x.rank(), 0);
  return take_along(x, axis, element_indices(node, x, axis));
}

/// The elements of a tensor that tuples of indices address, each tuple standing for a slice.
struct Addressed {
  Shape shape;
  Coordinates coordinates;
};

Addressed address_tuples(const Value& x, const Value& tuples, size_t batch_rank) {
  const int64_t length = tuples.size(-1).specialize();
  const Shape leading = head(tuples.shape(), tuples.rank() - 1);
  const Shape trailing = tail(x.shape(), batch_rank + length);
  require(head(leading, batch_rank) == head(x.shape(), batch_rank),
          "the data and the indices differ in their batch axes");
  const Shape shape = join(leading, trailing);
  const Shape at = axes_of(shape);
  Coordinates coordinates = coordinates_of(head(at, batch_rank));
  for (int64_t i = 0; i < length; ++i) {
    const Value indices = checked_indices(take(tuples, -1, i), x.shape()[batch_rank + i]);
    coordinates.emplace_back(reshape(indices, join(leading, Shape(trailing.size(), 1))));
  }
  for (const Dim& position : tail(at, leading.size())) coordinates.emplace_back(position);
  return {shape, coordinates};
}

Results gather_nd(const Context& node) {
  const Value x = node.input(0);
  const auto batch_rank = ir::normalize_axis(node.integer("batch_dims", 0), x.rank());
  const auto [shape, coordinates] = address_tuples(x, node.input(1), batch_rank);
  return read_at(x, shape, coordinates);
}

/// Writes the third input into `x` as the "reduction" attribute says. Along the last `run_rank`
/// axes the targets are whole runs of `x`, and their indices have a size of 1.
Value scatter_updates(const Context& node, const Value& x, const Addressed& targets,
                      size_t run_rank) {
  const Value updates = node.input(2);
  require(updates.shape() == targets.shape, "expected updates of shape {}, got {}",
          hint_str(targets.shape), hint_str(updates.shape()));
  const Shape runs = head(x.shape(), x.rank() - run_rank);
  const Shape leading = head(targets.shape, targets.shape.size() - run_rank);
  const Shape strides = dense_strides(runs);
  Dim offset = 0;
  for (size_t axis = 0; axis < runs.size(); ++axis) {
    offset = offset + targets.coordinates[axis].dim * strides[axis];
  }
  Value positions = iota(leading, offset);
  for (size_t axis = 0; axis < runs.size(); ++axis) {
    const Value& indices = targets.coordinates[axis].indices;
    if (indices) positions = positions + reshape(indices, leading) * ir::scalar(strides[axis]);
  }

  const auto combined = [&](ScalarOp combine) {
    return cast(scatter(widened(x), positions, widened(updates), combine), x.dtype());
  };
  const bool logical = x.dtype() == DType::Bool;
  switch (node.choice("reduction", {"none", "add", "mul", "max", "min", "mean"})) {
    case 0: return scatter(x, positions, updates);
    case 1: return combined(logical ? ScalarOp::Max : ScalarOp::Add);
    case 2: return combined(logical ? ScalarOp::Min : ScalarOp::Multiply);
    case 3: return combined(ScalarOp::Max);
    case 4: return combined(ScalarOp::Min);
    default: break;
  }
  const DType wide =
      is_integer(x.dtype()) && size_of(x.dtype()) < 8 ? DType::Int64 : widened(x).dtype();
  const auto total = [&](const Value& base, const Value& added) {
    return scatter(base, positions, added, ScalarOp::Add);
  };
  const Value base = cast(x, wide);
  const Value added = cast(updates, wide);
  const Value count = total(full(x.shape(), wide, 1), full(targets.shape, wide, 1));
  if (!is_integer(wide)) return cast(total(base, added) / count, x.dtype());

  // The mean of integers rounds down. Dividing first keeps the sums within their type.
  const Value counts =
      gather(reshape(count, join({count_of(runs)}, tail(x.shape(), runs.size()))), 0, positions);
  const Value rests =
      total(binary(ScalarOp::Remainder, base, count), binary(ScalarOp::Remainder, added, counts));
  return cast(total(base / count, added / counts) + (rests - floor_mod(rests, count)) / count,
              x.dtype());
}

Results scatter_elements(const Context& node) {
  const Value x = node.input(0);
  const int64_t axis = axis_of(node, x.rank(), 0);
  // Exporters write a scatter of whole rows by expanding the indices.
  const Value indices = input_of_rank(node, 1, x.rank());
  std::vector<size_t> repeated;
  for (int64_t last = std::ssize(x.shape()) - 1;
       last > axis && is_invariant(indices, last) && indices.size(last) == x.size(last); --last) {
    repeated.push_back(last);
  }
  Addressed targets = {indices.shape(), coordinates_of(axes_of(indices.shape()))};
  targets.coordinates[axis] = element_indices(node, x, axis, repeated);
  return scatter_updates(node, x, targets, repeated.size());
}

Results scatter_nd(const Context& node) {
  const Value x = node.input(0);
  const Addressed targets = address_tuples(x, node.input(1), 0);
  return scatter_updates(node, x, targets, x.rank() - node.input(1).size(-1).specialize());
}

Results tensor_scatter(const Context& node) {
  const Value cache = node.input(0);
  const Value update = node.input(1);
  const int64_t axis = axis_of(node, cache.rank(), -2);
  require(update.shape() == with(cache.shape(), axis, update.size(axis)),
          "an update of shape {} does not fit a cache of shape {}", hint_str(update.shape()),
          hint_str(cache.shape()));
  if (update.size(axis).is(0)) return cache;
  const Dim& length = cache.size(axis);
  require(update.size(axis) <= length, "the update is longer than the cache");
  const bool wraps = node.choice("mode", {"linear", "circular"}) == 1;
  Value starts = ir::scalar(Dim(0));
  if (node.has_input(2)) {
    require(axis != 0, "the first axis is the batch, and cannot be written along");
    starts = along(reshape(cast(node.input(2), DType::Int64), {cache.size(0)}), 0, cache.rank());
    const Dim room = length - update.size(axis) + 1;
    starts = wraps ? floor_mod(starts, ir::scalar(length))
                   : checked_indices(select(less(starts, 0), ir::scalar(room), starts), room);
  }
  return append({.axis = static_cast<size_t>(axis), .wraps = wraps}, cache, update, starts, length);
}

Results reverse_sequence(const Context& node) {
  const Value x = node.input(0);
  const int64_t time_axis = node.integer("time_axis", 0);
  const int64_t batch_axis = node.integer("batch_axis", 1);
  optional_of_shape(node, 1, {x.size(batch_axis)});
  const Value lengths = along(node.input(1), batch_axis, x.rank());
  const Value time = along(arange(x.size(time_axis)), time_axis, x.rank());
  const Value source = where(less(time, lengths), lengths - 1 - time, time);
  return take_along(x, time_axis,
                    broadcast_to(checked_indices(source, x.size(time_axis)), x.shape()));
}

constexpr Operator kOperators[] = {
    {"Gather", 1, gather_slices, "axis"},
    {"GatherElements", 11, gather_elements, "axis"},
    {"GatherND", 11, gather_nd, "batch_dims"},
    {"ReverseSequence", 10, reverse_sequence, "batch_axis time_axis"},
    {"Scatter", 9, scatter_elements, "axis"},
    {"ScatterElements", 11, scatter_elements, "axis reduction"},
    {"ScatterND", 11, scatter_nd, "reduction"},
    {"TensorScatter", 24, tensor_scatter, "axis mode"},
};

}  // namespace

Family indexing_operators() { return kOperators; }

}  // namespace hotloop::onnx
