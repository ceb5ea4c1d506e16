// A convolution for the cases that oneDNN serves badly. With AVX2 alone, its own reads a few
// channels of many pixels at a time, and reaches half the processor's rate on large images. With
// AVX-512, it spends time and memory in proportion to the width on each new size, which audio has
// in every call.
#pragma once

#include "cpu/conv_shape.hpp"

namespace hotloop::cpu {

/// Whether this processor can run it, and it is the faster for this shape.
bool suits_direct_conv(const ConvShape& shape);

/// 16 or 32: two of this processor's vectors.
int64_t direct_conv_panel();

/// `weights` are [filters / panel, taps, taps, channels, panel], with the filters rounded up.
/// `bias` may be null.
void direct_conv(const ConvShape& shape, float* result, const float* image, const float* weights,
                 const float* bias, int threads);

}  // namespace hotloop::cpu
