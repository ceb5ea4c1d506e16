// What a Problem tells weight_piece.cuh about a matmul's constant weights.
#pragma once

#include "cuda/emit/problem.hpp"

namespace hotloop::cuda {

int64_t weight_bits(const MatMulStep& step, const Program& program);

void write_weight_pieces(ProblemWriter& problem, const MatMulStep& step, const Program& program);

}  // namespace hotloop::cuda
