// The families of operators. Each is a file in this folder that holds its builders and their table.
#pragma once

#include "onnx/registry.hpp"

namespace hotloop::onnx {

// clang-format off
#define HOTLOOP_FAMILIES(X) \
  X(activation) X(attention) X(control_flow) X(convolution) X(data_dependent) \
  X(einsum) X(elementwise) X(experts) X(generator) X(group_query_attention) X(indexing) \
  X(layout) X(linear_model) X(loss) X(matrix) X(microsoft_attention) \
  X(normalization) X(packing) X(pooling) X(position_bias) X(preprocessing) \
  X(quantization) X(quantized) X(random) X(recurrent) X(reduction) \
  X(regions) X(resize) X(sampling) X(sequence) X(signal) \
  X(slicing) X(suppression) X(tree_ensemble)
// clang-format on

#define HOTLOOP_DECLARE_FAMILY(name) Family name##_operators();
HOTLOOP_FAMILIES(HOTLOOP_DECLARE_FAMILY)
#undef HOTLOOP_DECLARE_FAMILY

}  // namespace hotloop::onnx
