// Encodes the descriptors that TMA reads tensors through.
#pragma once

#include "cuda/emit/launch.hpp"

namespace hotloop::cuda {

/// Writes each of the launch's tensor maps into its arguments.
void encode_tensor_maps(Launch& launch);

}  // namespace hotloop::cuda
