// Sizes that only the device knows, such as the number of boxes that pass a threshold. While a
// model is imported, such a count is a leaf of a Dim, and builders use it like any other size.
// Then `pad_to_capacity` gives each of those axes the most elements that it could have, and makes
// the counts plain data. So no pass and no back end ever sees one.
#pragma once

#include <optional>

#include "ir/graph.hpp"

namespace hotloop::ir {

inline bool has_count(const Dim& dim) { return dim.mentions(AtomKind::Count); }
bool has_count(const Shape& shape);

/// The most that `size` can be, and at least 1. Throws DependsOnCount if the size may shrink as a
/// count grows.
Dim capacity_of(const Dim& size);

/// `x` with its `axis` extended to its capacity, by arbitrary elements or by the scalar `fill`.
Value at_capacity(const Value& x, int64_t axis);
Value filled(const Value& x, int64_t axis, const Value& fill);

/// A vector with room for all that `x` could hold, which starts with its elements in row-major
/// order.
Value listed_first(const Value& x);

/// Whether `pad_to_capacity` can rewrite the node, if its sizes have capacities.
bool can_pad(const Value& x);

/// The same values with no count in any shape or expression. What lies past an axis's true size is
/// arbitrary, and reaches neither a true element nor an error. `counts` are the int64 scalars that
/// the leaves stand for, by their ids. Throws DependsOnCount if a node cannot be padded.
Values pad_to_capacity(const Values& outputs, const Values& counts);

}  // namespace hotloop::ir
