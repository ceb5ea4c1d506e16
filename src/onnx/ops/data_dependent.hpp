// What the operators share whose sizes, or whose amount of work, depend on data.
#pragma once

#include <functional>

#include "onnx/ops/common.hpp"

namespace hotloop::onnx {

/// For the entry of an operator that calls `settle` or Context::wait_for.
inline constexpr bool kWaits = true;

/// What `compute` gives, once the host can read the first of those values.
Values settle(const Context& node, const std::function<Values()>& compute);

struct Listed {
  Dim count;
  Values values;
};

/// For a list whose length depends on data. `compute` gives that length and then the values that
/// hold the list, which has up to `most` entries. The count stays on the device where the importer
/// allows that, and the host waits for it otherwise.
Listed settle_list(const Context& node, const Dim& most, const std::function<Values()>& compute);

Value flattened(const Value& x);

}  // namespace hotloop::onnx
