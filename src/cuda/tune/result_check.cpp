#include "cuda/tune/result_check.hpp"

#include <algorithm>
#include <cmath>

#include "base/dtype.hpp"
#include "base/fail.hpp"
#include "cuda/debug/guards.hpp"

namespace hotloop::cuda {
namespace {

/// As kernels/compare_results.cuh has them.
enum class Encoding : int32_t { Unsigned, Signed, Half, BFloat, Real };
struct Comparison {
  uint64_t actual;
  uint64_t expected;
  uint64_t sums;
  int64_t count;
  int32_t element_bytes;
  Encoding encoding;
};
struct Sums {
  double error;
  double size;
};
constexpr uint32_t kThreads = 256;
constexpr size_t kMostBlocks = 256;

Encoding encoding_of(DType dtype) {
  if (dtype == DType::Float16) return Encoding::Half;
  if (dtype == DType::BFloat16) return Encoding::BFloat;
  if (is_float(dtype)) return Encoding::Real;
  return is_signed_integer(dtype) ? Encoding::Signed : Encoding::Unsigned;
}

double tolerance_for(DType dtype, Precision precision) {
  if (dtype != DType::Float32 && dtype != DType::Float64) return 1e-2;
  return precision == Precision::FP32 ? 1e-4 : 3e-3;
}

bool contains(const std::vector<BufferId>& buffers, BufferId buffer) {
  return std::ranges::count(buffers, buffer) > 0;
}

/// The variants of a loop need not agree on what only its body uses.
bool outlives(const CompiledProgram& program, size_t step, BufferId buffer) {
  const auto reads_it = [&](const CompiledStep& other) {
    return other.own && &other != &program.steps()[step] && contains(other.accesses.reads, buffer);
  };
  return !std::holds_alternative<LoopStep>(program.steps()[step].step->work) ||
         program.program().buffers[buffer].kind == Buffer::Kind::Output ||
         std::ranges::any_of(program.steps(), reads_it);
}

}  // namespace

ResultCheck::ResultCheck(const CompiledProgram& program, size_t step, const Task& reference,
                         const TrialRun& trial, ExecutionContext& context)
    : program_(program), step_(step), trial_(trial), context_(context) {
  const Accesses& accesses = program.steps()[step].accesses;
  size_t bytes = 0;
  for (const BufferId buffer : accesses.writes) {
    const Range range = trial.layout().range_of(buffer);
    if (range.bytes == 0) continue;
    targets_.push_back({buffer, range, bytes, contains(accesses.reads, buffer)});
    bytes += align_buffer(range.bytes);
  }
  scratch_ = Allocation(Memory::Device, 2 * bytes + kMostBlocks * kThreads * sizeof(Sums),
                        program.runtime().counters);
  saved_ = scratch_.address();
  expected_ = saved_ + bytes;
  sums_ = expected_ + bytes;

  const auto copy_to = [&](uint64_t copies) {
    for (const Target& target : targets_) {
      driver().cuMemcpyDtoDAsync(copies + target.offset, target.range.address, target.range.bytes,
                                 context.stream());
    }
  };
  copy_to(saved_);
  run_afresh(reference);
  copy_to(expected_);
}

void ResultCheck::restore() {
  for (const Target& target : targets_) {
    driver().cuMemcpyDtoDAsync(target.range.address, saved_ + target.offset, target.range.bytes,
                               context_.stream());
  }
}

/// Poisons what the step only writes, or a kernel that wrote nothing could pass on old results.
void ResultCheck::run_afresh(const Task& task) {
  restore();
  poison(trial_.layout().workspaces[step_], context_.stream());
  for (const Target& target : targets_) {
    if (!target.is_read) poison(target.range, context_.stream());
  }
  trial_.start(task);
}

double ResultCheck::relative_error(const Target& target) {
  const DType dtype = program_.program().buffers[target.buffer].dtype;
  const size_t count = target.range.bytes / size_of(dtype);
  const auto blocks = static_cast<uint32_t>(std::min(count / (8 * kThreads) + 1, kMostBlocks));
  const Comparison comparison{target.range.address,
                              expected_ + target.offset,
                              sums_,
                              static_cast<int64_t>(count),
                              static_cast<int32_t>(size_of(dtype)),
                              encoding_of(dtype)};
  Task task{{runtime_kernel("compare_results", {blocks, 1, 1}, kThreads, comparison)}};
  program_.runtime().jit.load({&task, 1});
  trial_.start(task);

  std::vector<Sums> parts(size_t{blocks} * kThreads);
  driver().cuMemcpyDtoHAsync(parts.data(), sums_, parts.size() * sizeof(Sums), context_.stream());
  context_.wait();
  Sums total{};
  for (const Sums& part : parts) total = {total.error + part.error, total.size + part.size};
  return total.error == 0 ? 0 : std::sqrt(total.error / total.size);
}

void ResultCheck::verify(const Task& candidate) {
  run_afresh(candidate);
  for (const Target& target : targets_) {
    if (!outlives(program_, step_, target.buffer)) continue;
    const double error = relative_error(target);
    const DType dtype = program_.program().buffers[target.buffer].dtype;
    if (std::isnan(error) || error > tolerance_for(dtype, program_.runtime().options.precision)) {
      fail<Error>("buffer {} differs from the first variant's by {:.1e} of its norm", target.buffer,
                  error);
    }
  }
}

}  // namespace hotloop::cuda
