// ir::Suppress on the host, for the evaluator and the CPU back end.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace hotloop::ir {

/// For one class of one image. `corners` has four numbers for each score.
void suppress_boxes(std::span<int64_t> kept, const float* corners, std::span<const float> scores,
                    float overlap, std::optional<float> least);

}  // namespace hotloop::ir
