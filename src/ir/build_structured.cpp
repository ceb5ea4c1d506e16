// Reductions, scans, products and loops.
#include <algorithm>

#include "base/dtype.hpp"
#include "base/fail.hpp"
#include "ir/build.hpp"

namespace hotloop::ir {
namespace {

/// `x` in the type that it is combined in.
Value combinable(ScalarOp combine, const Value& x) {
  const Value wide = widened(x);
  if (!contains(facts_of(combine).domain, wide.dtype())) {
    fail<UnsupportedError>("{} is not defined for {}; cast its operand first",
                           facts_of(combine).function, name_of(x.dtype()));
  }
  return wide;
}

DType product_dtype(const Value& a, const Value& b) {
  if (is_byte(a.dtype()) && b.dtype() == DType::Int8) return DType::Int32;
  if (a.dtype() == DType::Float8E4M3FN && b.dtype() == a.dtype()) return DType::Float32;
  if (a.dtype() != b.dtype() || !(is_float(a.dtype()) || is_integer(a.dtype()))) {
    fail<ModelError>("{} cannot be multiplied by {}", name_of(a.dtype()), name_of(b.dtype()));
  }
  return is_half(a.dtype()) ? DType::Float32 : a.dtype();
}

Shape joined(Shape batch, const Dim& rows, const Dim& columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

Value scattered(const Scatter& how, const Value& base, const Value& positions,
                const Value& updates) {
  const std::span<const Dim> sizes = updates.shape();
  if (base.dtype() != updates.dtype() || positions.rank() > sizes.size() ||
      !std::ranges::equal(positions.shape(), sizes.first(positions.rank()))) {
    fail<ModelError>("updates of {} {} do not suit a {} tensor and positions of shape {}",
                     name_of(updates.dtype()), hint_str(updates.shape()), name_of(base.dtype()),
                     hint_str(positions.shape()));
  }
  ensure(positions.dtype() == DType::Int64, "positions are int64");
  const auto prepared = [&](const Value& x) {
    return how.combine ? combinable(*how.combine, x) : x;
  };
  const Dim count = count_of(sizes.first(positions.rank()));
  const Dim width = count_of(sizes.subspan(positions.rank()));
  const Value target = prepared(base);
  const Values operands = {target, reshape(positions, {count}),
                           reshape(prepared(updates), {count, width})};
  return cast(make_node(how, operands, {target.type()}), base.dtype());
}

}  // namespace

Value reduce(ScalarOp combine, const Value& x, const Axes& axes) {
  Shape shape = x.shape();
  std::vector<size_t> reduced;
  for (const int64_t entry : axes) {
    const size_t axis = normalize_axis(entry, x.rank());
    if (!shape[axis].is(1)) reduced.push_back(axis);
    shape[axis] = 1;
  }
  if (reduced.empty()) return x;
  std::ranges::sort(reduced);
  const Value wide = combinable(combine, x);
  return cast(make_node(Reduce{combine, reduced}, {wide}, {{wide.dtype(), shape}}), x.dtype());
}

Value mean(const Value& x, const Axes& axes) {
  const Value total = sum(widened(x), axes);
  Dim count = 1;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    if (total.shape()[axis].is(1)) count = count * x.shape()[axis];
  }
  return cast(total / cast(scalar(count), total.dtype()), x.dtype());
}

Value softmax(const Value& x, int64_t axis) {
  const Value wide = widened(x);
  const Value weights = exp(wide - reduce(ScalarOp::Max, wide, {axis}));
  return cast(weights / sum(weights, {axis}), x.dtype());
}

Value prefix(ScalarOp combine, const Value& x, int64_t axis) {
  const Value wide = combinable(combine, x);
  return cast(make_node(Prefix{combine, normalize_axis(axis, x.rank())}, {wide}, {wide.type()}),
              x.dtype());
}

Value arg_sort(const Value& x, int64_t axis, bool descending) {
  const Value rows = swap_axes(combinable(ScalarOp::Min, x), axis, -1);
  return swap_axes(make_node(ArgSort{descending}, {rows}, {{DType::Int64, rows.shape()}}), axis,
                   -1);
}

Value scatter(const Value& base, const Value& positions, const Value& updates,
              std::optional<ScalarOp> combine) {
  return scattered({combine}, base, positions, updates);
}

Value scatter_distinct(const Value& base, const Value& positions, const Value& updates) {
  return scattered({.distinct = true}, base, positions, updates);
}

Value suppress(const Value& boxes, const Value& scores, const Value& overlap, const Value& least,
               const Dim& most) {
  Values operands = {boxes, scores, reshape(overlap, {})};
  if (least) operands.push_back(reshape(least, {}));
  for (Value& operand : operands) operand = cast(operand, DType::Float32);
  return make_node(Suppress{}, operands, {{DType::Int64, {scores.size(0), scores.size(1), most}}});
}

Value matmul(const Value& a, const Value& b, MatMul how) {
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b, how), b.rank() == 1 ? -1 : -2);
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, 1), how), -1);
  if (a.rank() == 0 || b.rank() == 0 || a.size(-1) != b.size(-2)) {
    fail<ModelError>("shapes {} and {} cannot be multiplied", hint_str(a.shape()),
                     hint_str(b.shape()));
  }
  const Shape batch = broadcast_shapes(batch_of(a), batch_of(b));
  const Dim& depth = b.size(-2).is_constant() ? b.size(-2) : a.size(-1);
  return make_node(how,
                   {broadcast_to(a, joined(batch, a.size(-2), depth)),
                    broadcast_to(b, joined(batch, depth, b.size(-1)))},
                   {{product_dtype(a, b), joined(batch, a.size(-2), b.size(-1))}});
}

Value conv(const Value& image, const Value& weights, const Window& window, int64_t groups) {
  if (image.rank() != window.sizes.size() + 2 || weights.rank() != image.rank() || groups < 1 ||
      image.size(1) != weights.size(1) * groups || mod(weights.size(0), groups) != 0) {
    fail<ModelError>("an image of shape {} does not suit weights of shape {} in {} group(s)",
                     hint_str(image.shape()), hint_str(weights.shape()), groups);
  }
  Shape weight_shape;
  for (const Dim& size : weights.shape()) weight_shape.emplace_back(size.specialize());
  Shape image_shape = image.shape();
  image_shape[1] = weight_shape[1] * groups;
  Shape shape = {image.size(0), weight_shape[0]};
  shape.insert(shape.end(), window.sizes.begin(), window.sizes.end());
  return make_node(Conv{window.strides, window.dilations, window.pads, groups},
                   {broadcast_to(image, image_shape), broadcast_to(weights, weight_shape)},
                   {{product_dtype(image, weights), std::move(shape)}});
}

Values begin_loop(const Dim& iteration, const Values& initial) {
  Values states;
  for (const Value& value : initial) {
    states.push_back(
        make_node(Carried{iteration.as_atom()->id, states.size()}, {value}, {value.type()}));
  }
  return states;
}

static Values results_of_loop(const Dim& iteration, const Values& states, const Values& next,
                              const Values& collected, bool is_open) {
  ensure(states.size() == next.size(), "each state has a next value");
  const Dim& trips = iteration.as_atom()->operands[0];
  Values operands = states;
  std::vector<Type> types;
  for (size_t index = 0; index < states.size(); ++index) {
    const Type& type = states[index].type();
    ensure(next[index].dtype() == type.dtype && next[index].shape() == type.shape,
           "a loop's state keeps its type");
    operands.push_back(broadcast_to(next[index], type.shape));
    types.push_back(type);
  }
  for (const Value& value : collected) {
    operands.push_back(value);
    Shape& shape = types.emplace_back(value.type()).shape;
    shape.insert(shape.begin(), trips);
  }
  const size_t count = types.size();
  const Value loop = make_node(Loop{iteration, trips, states.size(), is_open}, std::move(operands),
                               std::move(types));
  Values results;
  for (size_t index = 0; index < count; ++index) results.push_back(loop.sibling(index));
  return results;
}

Values end_loop(const Dim& iteration, const Values& states, const Values& next,
                const Values& collected) {
  return results_of_loop(iteration, states, next, collected, false);
}

Values end_open_loop(const Dim& iteration, const Values& states, const Values& next) {
  return results_of_loop(iteration, states, next, {}, true);
}

}  // namespace hotloop::ir
