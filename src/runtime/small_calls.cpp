#include "runtime/small_calls.hpp"

#include "base/hash.hpp"
#include "cpu/backend.hpp"
#include "onnx/initializer.hpp"

namespace hotloop::runtime {
namespace {

/// Beyond these the GPU is taken to win, and the model is not compiled for the CPU to find out.
constexpr size_t kMostWeightBytes = 8 << 20;
constexpr size_t kMostInputBytes = 4 << 20;

constexpr size_t kMostVerdicts = 4096;

// Seconds, fitted to small recurrent, dense and convolutional models on one core of a Xeon and on
// an H100. Cards and cores differ less than the models at either end of the range do.
constexpr double kCpuCall = 2e-6;
constexpr double kCpuStep = 0.3e-6;
constexpr double kCpuConvolution = 1.2e-6;  ///< Beyond what any step takes.
constexpr double kCpuOperation = 0.15e-9;
constexpr double kCpuFlop = 0.02e-9;
constexpr double kGpuCall = 10e-6;
constexpr double kGpuStep = 1.2e-6;
constexpr double kGpuStepInCell = 0.15e-6;  ///< A whole recurrence is one kernel.
constexpr double kGpuByte = 0.1e-9;         ///< Of an input.

size_t weight_bytes(const onnx::Plan& plan) {
  size_t bytes = 0;
  for (const onnx::Plan::Definition& slot : plan.slots) {
    if (slot.initializer) bytes += slot.initializer->bytes();
  }
  return bytes;
}

bool is_faster_on_the_cpu(const ProgramCost& work, size_t input_bytes) {
  double cpu = kCpuCall;
  double gpu = kGpuCall + kGpuByte * static_cast<double>(input_bytes);
  for (const StepCost& step : work.steps) {
    const auto runs = static_cast<double>(step.runs);
    cpu += runs * (kCpuStep + (step.is_convolution ? kCpuConvolution : 0) +
                   kCpuOperation * step.operations + kCpuFlop * step.flops);
    gpu += runs * (step.is_in_cell ? kGpuStepInCell : kGpuStep);
  }
  return cpu < gpu;
}

}  // namespace

SmallCalls::SmallCalls(const onnx::Plan& plan, const Options& options, Counters& counters)
    : cpu(plan,
          {"cpu", "the call is so small that the CPU finishes it before a GPU would",
           cpu::make_backend(options, counters)},
          counters),
      plan_(plan),
      has_few_weights_(weight_bytes(plan) <= kMostWeightBytes) {}

bool SmallCalls::includes(const Frame& frame) {
  if (!has_few_weights_) return false;
  uint64_t shapes = 0;
  size_t bytes = 0;
  for (onnx::Slot slot = 0; slot < plan_.inputs.size(); ++slot) {
    for (const Tensor& tensor : tensors_in(frame[slot].datum)) {
      shapes = hash_combine(shapes, slot);
      for (const int64_t size : tensor.shape()) shapes = hash_combine(shapes, size);
      bytes += tensor.bytes();
    }
  }
  if (bytes > kMostInputBytes) return false;

  const std::lock_guard lock(mutex_);
  if (const auto known = verdicts_.find(shapes); known != verdicts_.end()) return known->second;
  if (verdicts_.size() == kMostVerdicts) verdicts_.clear();

  // What follows a wait cannot be sized yet, and may be most of the model.
  const Match match = cpu.first_program(frame);
  const auto& [segment, executable, guard_symbols] = *match.compiled;
  return verdicts_[shapes] =
             segment.ending == Segment::Ending::Finished &&
             (!executable || is_faster_on_the_cpu(executable->work(match.symbols), bytes));
}

}  // namespace hotloop::runtime
