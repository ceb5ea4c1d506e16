// One row times a matrix of weights, which is bound by how fast those arrive from memory.
#pragma once

#include <cstdint>

namespace hotloop::cpu {

/// With a shorter depth, summing the lanes for each column costs more than streaming gains.
inline constexpr int64_t kShortestStreamed = 256;

/// `weights` is a dense [columns, depth]. It runs on the calling thread.
void multiply_row(float* result, const float* row, const float* weights, int64_t columns,
                  int64_t depth);

}  // namespace hotloop::cpu
