#include "ir/counts.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/fail.hpp"
#include "base/overloaded.hpp"
#include "ir/build.hpp"

namespace hotloop::ir {
namespace {

/// Whether `dim` never shrinks as a count grows.
bool grows_with_counts(const Dim& dim) {
  for (const Term& term : dim.terms()) {
    if (!has_count(Dim::of(term, 1))) continue;
    for (const auto& atom : term.factors) {
      if (term.coefficient < 0 || (term.factors.size() > 1 && atom->lowest < 0)) return false;
      if (atom->is_leaf() || !has_count(Dim::of(*atom))) continue;
      const bool is_monotonic = atom->kind == AtomKind::Min || atom->kind == AtomKind::Max ||
                                (atom->kind == AtomKind::FloorDiv && !has_count(atom->operands[1]));
      if (!is_monotonic || !std::ranges::all_of(atom->operands, grows_with_counts)) return false;
    }
  }
  return true;
}

Shape capacities_of(Shape shape) {
  std::ranges::transform(shape, shape.begin(), capacity_of);
  return shape;
}

/// Whether a count is in the node's shape, an operand's, an expression, or a coordinate's extent.
bool meets_count(const Value& x) {
  bool meets = has_count(x.shape());
  for (const Value& operand : x.node().operands) meets = meets || has_count(operand.shape());
  map_dims(x.node().primitive, [&](const Dim& dim) {
    dim.visit([&](const Atom& atom) {
      meets = meets || atom.kind == AtomKind::Count ||
              (atom.kind == AtomKind::Gathered && has_count(atom.operands[0]));
    });
    return dim;
  });
  return meets;
}

/// With only its first axis padded, a tensor keeps its elements' row-major positions.
bool pads_at_the_end(const Value& x) {
  return x.rank() == 0 || !has_count(Shape(x.shape().begin() + 1, x.shape().end()));
}

/// A view that goes past the true sizes. `reindex` would merge it with a view under it, and so hide
/// from the padding that its coordinates need clamping.
Value overread(const Value& x, const Shape& shape, const Shape& coordinates) {
  return make_node(Reindex{coordinates}, {x}, {{x.dtype(), shape}});
}

/// A Dim's division: towards minus infinity, and 0 unless the divisor is positive.
Value divided(AtomKind kind, const Value& a, const Value& b) {
  const Value divisor = maximum(b, 1);
  const Value quotient =
      a / divisor - cast(less(binary(ScalarOp::Remainder, a, divisor), 0), DType::Int64);
  return where(less(0, b), kind == AtomKind::Mod ? a - quotient * b : quotient, scalar(Dim(0)));
}

class Padder {
 public:
  explicit Padder(const Values& counts) : counts_(counts) {
    for (const Value& count : counts) padded_counts_.emplace(count.sibling(0), Value());
  }

  /// `x` has padded operands, but the types that `original` has.
  Value operator()(const Value& x, const Value& original) {
    Value result = meets_count(original) ? padded(x.node().operands, original) : x;
    if (const auto count = padded_counts_.find(original); count != padded_counts_.end())
      count->second = result;
    return result;
  }

 private:
  Value padded(Values operands, const Value& x) {
    if (!can_pad(x)) throw DependsOnCount{};
    const Shape shape = capacities_of(x.shape());
    if (const auto* numbers = x.as<Iota>())
      return broadcast_to(value_of(numbers->value.substitute(axes_of(shape)), shape, {}), shape);
    if (x.as<Reindex>() != nullptr) return reindexed(std::move(operands), x);
    if (const auto* concat = x.as<Concat>(); concat && has_count(x.shape()[concat->axis]))
      return operands.size() == 2 ? paired(operands, x) : joined(operands, x);

    const auto hide = [&](size_t operand, const Axes& axes, const Value& stand_in) {
      if (const Value is_true = true_elements(x.operand(operand).shape(), axes))
        operands[operand] = where(is_true, operands[operand], stand_in);
    };
    if (const auto* reduce = x.as<Reduce>()) {
      hide(0, {reduce->axes.begin(), reduce->axes.end()},
           scalar(identity_of(reduce->combine, x.dtype())));
    } else if (x.as<MatMul>() != nullptr) {
      const auto columns = static_cast<int64_t>(x.rank()) - 1;
      hide(0, {columns}, scalar(operands[0].dtype(), 0));
      hide(1, {columns - 1}, scalar(operands[1].dtype(), 0));
    } else if (x.as<Scatter>() != nullptr) {
      hide(1, {0}, scalar(Dim(-1)));
    } else if (const auto* map = x.as<Map>(); map != nullptr && map->op == ScalarOp::CheckIndex) {
      hide(0, axis_range(0, x.rank()), scalar(Dim(0)));
      hide(1, axis_range(0, x.rank()), scalar(Dim(1)));
    }
    return make_node(x.node().primitive, std::move(operands), {{x.dtype(), shape}});
  }

  /// Which elements of the padded `shape` lie within its true sizes along `axes`. Absent if all do.
  Value true_elements(const Shape& shape, const Axes& axes) {
    const Shape whole = capacities_of(shape);
    Value all;
    for (const int64_t axis : axes) {
      if (!has_count(shape[axis])) continue;
      const Value inside = less(iota(whole, axes_of(whole)[axis]), value_of(shape[axis], {}, {}));
      all = all ? all & inside : inside;
    }
    return all;
  }

  /// Past the true sizes a coordinate may be anything, so each is clamped. One that has a count in
  /// it becomes a gather.
  Value reindexed(Values operands, const Value& x) {
    const Shape shape = capacities_of(x.shape());
    const Shape axes = axes_of(shape);
    const Value& source = operands[0];
    const Values given(operands.begin() + 1, operands.end());
    if (count_of(source.shape()).is(0)) return full(shape, x.dtype(), 0);
    Shape coordinates;
    Values indices;
    for (const Dim& original : x.as<Reindex>()->coordinates) {
      const Dim coordinate = original.substitute(axes);
      const Dim& size = source.shape()[coordinates.size()];
      if (has_count(coordinate) || coordinate.mentions(AtomKind::Gathered)) {
        coordinates.push_back(Dim::gathered(indices.size(), size));
        indices.push_back(clamp(value_of(coordinate, shape, given), 0, scalar(size - 1)));
      } else {
        coordinates.push_back(min(max(coordinate, 0), size - 1));
      }
    }
    // An index into an axis of one element is in no coordinate, but must still be checked.
    for (size_t id = 0; id < given.size(); ++id) {
      const auto uses = [&](const Dim& at) { return at.mentions(AtomKind::Gathered, id); };
      if (std::ranges::none_of(x.as<Reindex>()->coordinates, uses)) indices.push_back(given[id]);
    }
    return reindex(source, shape, std::move(coordinates), std::move(indices));
  }

  /// Reads the second part from where the first truly ends.
  Value paired(const Values& parts, const Value& x) {
    const auto axis = static_cast<int64_t>(x.as<Concat>()->axis);
    const Shape shape = capacities_of(x.shape());
    Shape at = axes_of(shape);
    const Value place = iota(shape, at[axis]);
    const Value end = value_of(x.operand(0).size(axis), {}, {});
    at[axis] = min(at[axis], parts[0].size(axis) - 1);
    const Value first = reindex(parts[0], shape, at);
    const Dim& length = parts[1].size(axis);
    at[axis] = Dim::gathered(0, length);
    const Values index =
        length.is(1) ? Values() : Values{clamp(place - end, 0, scalar(length - 1))};
    return where(less(place, end), first, reindex(parts[1], shape, at, index));
  }

  /// Puts the padded parts end to end, and gathers their true elements.
  Value joined(const Values& parts, const Value& x) {
    const auto axis = static_cast<int64_t>(x.as<Concat>()->axis);
    Values masks;
    for (const Value& part : x.node().operands) {
      const Value is_true = true_elements({part.size(axis)}, {0});
      masks.push_back(is_true ? is_true : full({part.size(axis)}, DType::Bool, 1));
    }
    const Value is_true = concat(masks, 0);
    const Value ranks = prefix(ScalarOp::Add, cast(is_true, DType::Int64), 0);
    const Value places = scatter_distinct(full({capacity_of(x.size(axis))}, DType::Int64, 0),
                                          where(is_true, ranks - 1, scalar(Dim(-1))),
                                          iota(ranks.shape(), axes_of(ranks.shape())[0]));
    return gather(concat(parts, axis), axis, places);
  }

  /// An expression over the axes of `shape` and over `indices`, as a value that broadcasts to it.
  Value value_of(const Dim& dim, const Shape& shape, const Values& indices) {
    if (!dim.is_indexed()) {
      if (const auto known = scalars_.find(dim.hash()); known != scalars_.end())
        return known->second;
    }
    Dim plain = dim.constant();
    Value total;
    for (const Term& term : dim.terms()) {
      const Dim whole = Dim::of(term, term.coefficient);
      if (!has_count(whole) && !whole.mentions(AtomKind::Gathered)) {
        plain = plain + whole;
        continue;
      }
      Value product = scalar(Dim(term.coefficient));
      for (const auto& factor : term.factors) product = product * value_of(*factor, shape, indices);
      total = total ? total + product : product;
    }
    const Value rest = iota(plain.is_indexed() ? shape : Shape(), plain);
    total = !total ? rest : plain.is(0) ? total : total + rest;
    if (!dim.is_indexed()) scalars_.emplace(dim.hash(), total);
    return total;
  }

  Value value_of(const Atom& atom, const Shape& shape, const Values& indices) {
    if (atom.kind == AtomKind::Count) {
      const Value& count = counts_[atom.id];
      return padded_counts_.at(count.sibling(0)).sibling(count.result());
    }
    if (atom.kind == AtomKind::Gathered) return indices[atom.id];
    if (const Dim whole = Dim::of(atom); !has_count(whole) && !whole.mentions(AtomKind::Gathered))
      return value_of(whole, shape, indices);
    ensure(atom.kind != AtomKind::Call, "host functions take no counts");
    const Value a = value_of(atom.operands[0], shape, indices);
    const Value b = value_of(atom.operands[1], shape, indices);
    if (atom.kind == AtomKind::Min) return minimum(a, b);
    return atom.kind == AtomKind::Max ? maximum(a, b) : divided(atom.kind, a, b);
  }

  const Values& counts_;
  std::unordered_map<Value, Value, ValueHash> padded_counts_;  ///< First results, as in `rewrite`.
  std::unordered_map<uint64_t, Value> scalars_;                ///< By the hashes of their Dims.
};

}  // namespace

bool has_count(const Shape& shape) {
  return std::ranges::any_of(shape, [](const Dim& size) { return has_count(size); });
}

Dim capacity_of(const Dim& size) {
  if (!has_count(size)) return size;
  if (!grows_with_counts(size)) throw DependsOnCount{};
  const Dim most = size.substitute([](const Atom& leaf) {
    return leaf.kind == AtomKind::Count ? std::optional(leaf.operands[0] - 1) : std::nullopt;
  });
  return max(most, 1);
}

Value at_capacity(const Value& x, int64_t axis) {
  const size_t position = normalize_axis(axis, x.rank());
  if (!has_count(x.shape()[position])) return x;
  Shape shape = x.shape();
  shape[position] = capacity_of(shape[position]);
  return overread(x, shape, axes_of(shape));
}

Value filled(const Value& x, int64_t axis, const Value& fill) {
  const Value whole = at_capacity(x, axis);
  if (whole == x) return x;
  const Value place = iota(whole.shape(), axes_of(whole.shape())[normalize_axis(axis, x.rank())]);
  return where(less(place, scalar(x.size(axis))), whole, fill);
}

Value listed_first(const Value& x) {
  const Shape room = {count_of(capacities_of(x.shape()))};
  return overread(x, room, unflatten_index(axes_of(room)[0], x.shape()));
}

bool can_pad(const Value& x) {
  const Values& operands = x.node().operands;
  const Overloaded rule{
      [](const Iota&) { return true; },
      [](const Map&) { return true; },
      [](const Reindex&) { return true; },
      [](const Concat&) { return true; },
      [](const Reduce&) { return true; },
      [](const Prefix&) { return true; },
      [](const MatMul&) { return true; },
      [&](const ArgSort&) { return !has_count(x.size(-1)); },
      [&](const Scatter&) { return std::ranges::all_of(operands, pads_at_the_end); },
      [&](const auto&) { return !meets_count(x); },
  };
  return std::visit(rule, x.node().primitive);
}

Values pad_to_capacity(const Values& outputs, const Values& counts) {
  if (counts.empty()) return outputs;
  Values roots = outputs;
  roots.insert(roots.end(), counts.begin(), counts.end());
  Padder padder(counts);
  roots = rewrite_knowing(roots, std::ref(padder));
  roots.resize(outputs.size());
  return roots;
}

}  // namespace hotloop::ir
