#include "cuda/emit/weight_pieces.hpp"

namespace hotloop::cuda {

int64_t weight_bits(const MatMulStep& step, const Program& program) {
  if (step.packing) return step.packing->bits;
  return 8 * static_cast<int64_t>(size_of(program.buffers[step.a.buffer].dtype));
}

void write_weight_pieces(ProblemWriter& problem, const MatMulStep& step, const Program& program) {
  const Twin own{step.b, step.packing};
  const Twin twin = step.twin.value_or(own);
  const auto table = [&](const char* type, const char* name, std::optional<BufferId> first,
                         std::optional<BufferId> second, DType otherwise) {
    const DType dtype = first ? program.buffers[*first].dtype : otherwise;
    problem.type(type, dtype);
    if (!first || !second) return;
    Code& code = problem.code;
    code.line(fmt::format("const {}* {}(bool of_twin) const {{ return of_twin ? {} : {}; }}", type,
                          name, code.pointer(*second, dtype), code.pointer(*first, dtype)));
  };
  const auto scales = [](const Twin& side) {
    return side.packing ? std::optional(side.packing->scales) : std::nullopt;
  };
  const auto zeros = [](const Twin& side) {
    return side.packing ? side.packing->zeros : std::nullopt;
  };
  problem.operand("b", own.b, {});
  problem.operand("twin", twin.b, {});
  problem.size("b_stride", own.b.strides[0]);
  problem.constant("kDepth", static_cast<int>(step.depth.constant()));
  problem.constant("kHasTwin", step.twin.has_value());
  problem.constant("kBits", static_cast<int>(weight_bits(step, program)));
  problem.constant("kBlock", own.packing ? static_cast<int>(own.packing->block) : 0);
  problem.constant("kHasZeros", zeros(own).has_value());
  table("Scale", "scales", scales(own), scales(twin), DType::Float32);
  table("Zero", "zeros", zeros(own), zeros(twin), DType::UInt8);
}

}  // namespace hotloop::cuda
