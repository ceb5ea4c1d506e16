// The attributes that place a sliding window, and the operators that others are built from.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "onnx/ops/common.hpp"

namespace hotloop::onnx {

enum class AutoPad : uint8_t { Explicit, Valid, SameUpper, SameLower };

AutoPad auto_pad_of(const Context& node);

/// A list attribute of `count` entries, which default to `fallback`. None is below `least`, or
/// with no `least`, below `fallback`.
std::vector<int64_t> per_axis(const Context& node, std::string_view name, size_t count,
                              int64_t fallback, std::optional<int64_t> least = {});

struct PaddedWindow : ir::Window {
  Shape pads_after;

  size_t rank() const { return taps.size(); }

  /// The distance from the first tap to the last, both included.
  Dim extent(size_t axis) const { return (taps[axis] - 1) * dilations[axis] + 1; }
};

/// The node's strides, dilations and explicit pads. The sizes are left empty.
PaddedWindow window_attributes(const Context& node, const Shape& taps, int64_t least_pad = 0);

/// The node's window over axes of these `sizes`, with "auto_pad" and "ceil_mode" applied.
PaddedWindow window_over(const Context& node, const Shape& sizes, const Shape& taps);

/// The trailing axes of `weights`, which "kernel_shape" must agree with if it is there.
Shape taps_of(const Context& node, const Value& weights);

/// Convolves as the node's attributes say. Halves give float32.
Value convolve(const Context& node, const Value& image, const Value& weights);

/// A pool's "kernel_shape", and its window.
Shape pool_taps(const Context& node, const Value& image);
PaddedWindow pool_window(const Context& node, const Value& image);

/// Combines the elements in each window, where padding holds `fill`, which changes no result.
Value pool(ScalarOp combine, const Value& image, const ir::Window& window, const Value& fill);

/// Averages over windows as the node's attributes say. Halves give float32.
Value average_windows(const Context& node, const Value& image);

}  // namespace hotloop::onnx
