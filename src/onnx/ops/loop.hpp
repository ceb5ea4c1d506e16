// Loop and Scan. Each becomes a counted loop if it can, and is otherwise run by the host.
#pragma once

#include "onnx/context.hpp"

namespace hotloop::onnx {

Results loop(const Context& node);
Results scan(const Context& node);

/// Scan at opset 8, whose inputs and outputs all have a batch axis first.
Results batched_scan(const Context& node);

}  // namespace hotloop::onnx
