// The activations that are also parts of other operators.
#pragma once

#include <vector>

#include "onnx/context.hpp"

namespace hotloop::onnx {

/// GELU by its approximation with tanh.
ir::Value tanh_gelu(const ir::Value& x);

/// Applies the operator that the node's "activation" attribute names, if it has one. `parameters`
/// are that operator's attributes in order: alpha and then beta or gamma, or min and max.
ir::Value fused_activation(const Context& node, const ir::Value& x,
                           const std::vector<double>& parameters);

}  // namespace hotloop::onnx
