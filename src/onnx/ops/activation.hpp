// The activations that are also parts of other operators.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "onnx/context.hpp"

namespace hotloop::onnx {

/// GELU by its approximation with tanh.
ir::Value tanh_gelu(const ir::Value& x);

/// An activation that an attribute of another operator names. It has up to two parameters: alpha
/// and then beta or gamma, or min and max.
struct NamedActivation {
  std::string_view name;
  ir::Value (*apply)(const ir::Value& x, double first, double second);
  std::optional<double> first;  ///< The default, if it takes this parameter.
  std::optional<double> second;
};

/// The case of the letters does not matter. The name must have passed `unsupported_activation`.
const NamedActivation& activation_named(std::string_view name);

/// For Operator::unsupported_variant: an unknown name in "activation" or "activations".
std::string unsupported_activation(const Node& node);

/// Applies the activation that the node's "activation" attribute names, if it has one.
ir::Value fused_activation(const Context& node, const ir::Value& x, std::optional<double> first,
                           std::optional<double> second);

}  // namespace hotloop::onnx
