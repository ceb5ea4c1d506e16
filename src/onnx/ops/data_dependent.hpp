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

}  // namespace hotloop::onnx
