// What the operators share whose sizes, or whose amount of work, depend on data.
#pragma once

#include <functional>

#include "onnx/ops/common.hpp"

namespace hotloop::onnx {

/// For the entry of an operator that calls `settle` or Context::wait_for.
inline constexpr bool kWaits = true;

/// What `compute` gives, once the host can read the first of those values.
Values settle(const Context& node, const std::function<Values()>& compute);

Value flattened(const Value& x);

/// Cuts the last axis, which is not empty, into runs of `run` elements and a last that may be
/// shorter. `summarize` makes [..., runs, elements] into [..., runs]. No read needs a bounds check.
Value over_runs(const Value& x, int64_t run, const std::function<Value(const Value&)>& summarize);

/// For each place in a vector of bools and for its end, the number of true elements before it.
/// For a vector of counts, their sum.
Value counts_before(const Value& flags);

/// A vector of `size`, which must be enough, that starts with the `values` whose flags are true.
/// Zeros fill the rest. `before` is the flags' `counts_before`.
Value compacted(const Value& values, const Value& flags, const Value& before, const Dim& size);

/// The coordinates in `shape` of row-major positions, as one vector for each axis.
Values unflattened(Value positions, const Shape& shape);

}  // namespace hotloop::onnx
