// From the nodes of one of ONNX Runtime's graphs to a model that hotloop can load.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "onnx/model.hpp"
#include "ort/plugin/weights.hpp"

namespace hotloop::ort::plugin {

using Values = std::vector<Ort::ConstValueInfo>;
using WeightSource = std::function<Weight(const std::string& name, Ort::ConstValue value)>;

/// Empty if no axis is declared.
std::optional<std::vector<DeclaredSize>> declared_shape(Ort::ConstValueInfo input);

/// Without those that are left out.
Values present(Values values);

/// The node's inputs, and what its bodies read from outside.
Values reads_of(Ort::ConstNode node);

/// A model of these nodes of `graph`. Of `inputs`, it takes those that are not constant, once each.
/// Raises an UnsupportedError if a value has a type that hotloop lacks, or another provider has
/// one of the nodes. Operators are not checked, and inputs have no shapes.
onnx::Model model_of(Ort::ConstGraph graph, std::span<const Ort::ConstNode> nodes,
                     const Values& inputs, const Values& outputs, const WeightSource& weights);

}  // namespace hotloop::ort::plugin
