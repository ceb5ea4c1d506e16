// Finding the few largest or smallest elements of long rows, without sorting the rows.
#pragma once

#include "onnx/ops/common.hpp"

namespace hotloop::onnx {

/// The first `count` positions of the stable order along `axis`, in which NaN is the largest value.
Value top_positions(const Value& x, int64_t axis, const Dim& count, bool largest);

}  // namespace hotloop::onnx
