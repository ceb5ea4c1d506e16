#include "cuda/backend.hpp"

#include <atomic>

#include "base/fail.hpp"
#include "base/trace.hpp"
#include "cpu/threads.hpp"
#include "cuda/replay/backlog.hpp"
#include "cuda/replay/binding.hpp"
#include "cuda/tune/profile.hpp"
#include "cuda/tune/tune.hpp"

namespace hotloop::cuda {
namespace {

constexpr int kOldestArchitecture = 75;

/// A number that no earlier call has given.
int64_t new_serial() {
  static std::atomic<int64_t> serials;
  return ++serials;
}

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(Program program, Runtime& runtime, Winners& winners)
      : program_(std::move(program), runtime), chooser_(program_, winners) {}

  std::vector<Tensor> run(const Call& call) override {
    const bool has_backlog = call.backlog != nullptr && *call.backlog;
    if (has_backlog && !has_started_) std::exchange(*call.backlog, nullptr)->wait();
    start(call);
    Runtime& runtime = program_.runtime();
    const ContextScope scope(runtime.device.context());
    if (has_backlog || defers(call)) return run_in_backlog(call);
    const ContextPool::Lease context = runtime.contexts.take();
    if (call.tune) {
      chooser_.store(call.symbols, tune(program_, call, *context));
      serial_ = new_serial();
    }
    Binding& binding = binding_for(call, *context);
    std::vector<Tensor> results = binding.new_results();
    binding.run(call, results);
    return results;
  }

  bool run_into(const Call& call, std::span<const Tensor> outputs) override {
    start(call);
    const ContextScope scope(program_.runtime().device.context());
    const ContextPool::Lease context = program_.runtime().contexts.take();
    binding_for(call, *context).run(call, outputs);
    return true;
  }

  ProgramCost measure(const Call& call) override {
    start(call);
    const ContextScope scope(program_.runtime().device.context());
    return cost_of(program_, call, chooser_.choose(call.symbols),
                   *program_.runtime().contexts.take());
  }

 private:
  std::vector<Tensor> run_in_backlog(const Call& call) {
    Runtime& runtime = program_.runtime();
    std::unique_ptr<Backlog>& held = *call.backlog;
    if (!held)
      held = std::make_unique<CudaBacklog>(runtime.device.context(), runtime.contexts.take());
    auto& backlog = dynamic_cast<CudaBacklog&>(*held);
    Binding& binding = binding_for(call, backlog.context());
    std::vector<Tensor> results = binding.new_results();
    backlog.add(call.inputs, results);
    if (defers(call) && binding.can_start() && !backlog.is_full()) {
      binding.start(call, results);
    } else {
      binding.run(call, results);
      backlog.clear();
      held.reset();
    }
    return results;
  }

  /// Before the first call, the weights travel while the kernels are compiled.
  void start(const Call& call) {
    if (has_started_) return;
    const std::lock_guard lock(starting_);
    if (has_started_) return;
    const trace::Span span(trace::Phase::Bind);
    std::future<void> uploading = std::async([this] { program_.upload(); });
    program_.runtime().jit.build(launches_at(call.symbols));
    uploading.get();
    has_started_ = true;
  }

  /// Those of the first iteration, in a loop.
  std::vector<Launch> launches_at(Symbols symbols) {
    const std::optional<std::vector<int64_t>> bounds = program_.at_bounds(symbols);
    if (bounds) symbols = *bounds;
    const Choices choices = chooser_.choose(symbols);
    std::vector<Launch> launches;
    if (program_.runtime().switches.mapping) launches.push_back(Ports::copy_kernel());
    for (const size_t step : program_.running_steps(symbols)) {
      std::ranges::move(program_.unplaced_launches(step, symbols, choices.steps[step]),
                        std::back_inserter(launches));
    }
    return launches;
  }

  Binding& binding_for(Call call, ExecutionContext& context) {
    const std::optional<std::vector<int64_t>> bounds = program_.at_bounds(call.symbols);
    if (bounds) call.symbols = *bounds;
    BindingCache::Key& key = context.bindings().spare_key;
    write_key(call, key);
    if (Binding* binding = context.bindings().find(key)) return *binding;

    const trace::Span span(trace::Phase::Bind);
    return context.bindings().add(key, [&](std::shared_ptr<Binding> spent) {
      Choices choices = chooser_.choose(call.symbols, spent ? &spent->choices() : nullptr);
      if (!program_.runtime().switches.profile_file.empty()) {
        spent.reset();  // A profile may move the arena.
        profile(program_, call, choices, context);
      }
      if (spent && spent->move_on(call, choices)) return spent;
      const Room room = std::exchange(spent, nullptr) ? Room::ToGrow : Room::Tight;
      return std::make_shared<Binding>(program_, call, std::move(choices), context, room);
    });
  }

  void write_key(const Call& call, BindingCache::Key& key) const {
    key.kind.assign({serial_, defers(call) ? 1 : 0});
    for (const Tensor& input : call.inputs)
      key.kind.push_back(static_cast<int64_t>(input.memory()));
    for (size_t output = 0; output < program_.program().outputs.size(); ++output) {
      key.kind.push_back(static_cast<int64_t>(placement_of(call, output)));
    }
    for (const size_t input : call.lasting_inputs) {
      key.kind.insert(key.kind.end(),
                      {static_cast<int64_t>(input),
                       static_cast<int64_t>(address_of(call.inputs[input].data()))});
    }
    key.symbols.assign(call.symbols.begin(), call.symbols.end());
  }

  CompiledProgram program_;
  Chooser chooser_;
  std::mutex starting_;
  std::atomic<bool> has_started_ = false;

  /// Tells its bindings from others' and from stale ones.
  std::atomic<int64_t> serial_ = new_serial();
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(Device& device, const Options& options, Counters& counters)
      : runtime_{device, counters, options},
        target_{
            .precision = options.precision,
            .half_operands = true,
            .grouped_bytes = true,
            .signed_bytes = true,
            .float8_operands = runtime_.capabilities.float8 && options.precision != Precision::FP32,
            .most_packed_rows = 16,
            .most_rows_unpacking = runtime_.capabilities.wgmma ? 256 : 0,
            .prologue_bytes = 32 << 10,
            .fuses_attention = true,
            .operand_alignment = 16,
            .weight_alignment = 128,
            .folds_taps = true,
            .extends_concats = true,
            .waits_are_dear = true,
            .parallelism = int64_t{runtime_.capabilities.resident_threads()},
            .packing_threads = cpu::usable_cores()} {}

  const Target& target() const override { return target_; }

  std::unique_ptr<Executable> compile(Program program) override {
    return std::make_unique<CudaExecutable>(std::move(program), runtime_, winners_);
  }

  std::future<void> wake() override {
    if (runtime_.device.has_context()) return {};
    return std::async([this] { runtime_.device.context(); });
  }

  Tensor to_host(const Tensor& tensor) override {
    if (tensor.memory() == Memory::Host) return tensor;
    const ContextScope scope(runtime_.device.context());
    Tensor copy =
        runtime_.device.new_result(tensor.dtype(), tensor.shape(), Memory::Host, runtime_.counters);
    if (copy.bytes() == 0) return copy;
    const ContextPool::Lease context = runtime_.contexts.take();
    driver().cuMemcpyDtoHAsync(copy.data(), address_of(tensor.data()), copy.bytes(),
                               context->stream());
    context->wait();
    runtime_.counters.bytes_out += static_cast<int64_t>(copy.bytes());
    return copy;
  }

  Tensor zeros(DType dtype, std::vector<int64_t> shape) override {
    const ContextScope scope(runtime_.device.context());
    Tensor tensor =
        runtime_.device.new_result(dtype, std::move(shape), Memory::Device, runtime_.counters);
    if (tensor.bytes() == 0) return tensor;
    const ContextPool::Lease context = runtime_.contexts.take();
    driver().cuMemsetD8Async(address_of(tensor.data()), 0, tensor.bytes(), context->stream());
    context->wait();
    return tensor;
  }

  void copy(std::span<const StridedCopy> copies) override {
    if (copies.empty()) return;
    const ContextScope scope(runtime_.device.context());
    const ContextPool::Lease context = runtime_.contexts.take();
    for (const StridedCopy& each : copies) context->send(each);
    context->wait();
  }

  void trim() override {
    if (!runtime_.device.has_context()) return;
    const ContextScope scope(runtime_.device.context());
    runtime_.contexts.trim();
    runtime_.device.trim();
  }

 private:
  Runtime runtime_;
  Winners winners_;
  Target target_;
};

void require_usable(int ordinal) {
  const GpuInfo gpu = describe_gpu(ordinal);
  if (gpu.architecture < kOldestArchitecture) {
    fail<DeviceError>("GPU {} ({}) is sm_{}, and hotloop needs sm_{} or later; use device=\"cpu\"",
                      ordinal, gpu.name, gpu.architecture, kOldestArchitecture);
  }
  require_nvrtc_for(gpu.architecture);
}

LibraryInfo driver_info() {
  const int version = driver().version;
  return {"driver", fmt::format("{}.{}", version / 1000, version % 1000 / 10),
          driver().library.path()};
}

}  // namespace

std::unique_ptr<Backend> make_backend(int ordinal, const Options& options, Counters& counters) {
  require_usable(ordinal);
  return std::make_unique<CudaBackend>(Device::get(ordinal), options, counters);
}

std::vector<GpuInfo> list_gpus() {
  std::vector<GpuInfo> gpus;
  try {
    int count = 0;
    driver().cuDeviceGetCount(&count);
    for (int ordinal = 0; ordinal < count; ++ordinal) gpus.push_back(describe_gpu(ordinal));
  } catch (const DeviceError&) {
    return {};
  }
  return gpus;
}

std::vector<LibraryInfo> list_libraries() {
  std::vector<LibraryInfo> libraries;
  for (const auto& [name, describe] : {std::pair{"driver", &driver_info},
                                       {"NVRTC", &nvrtc_info},
                                       {"cuBLASLt", &cublas_info},
                                       {"cuDNN", &cudnn_info}}) {
    try {
      libraries.push_back(describe());
    } catch (const DeviceError& error) {
      libraries.push_back({.name = name, .objection = error.what()});
    }
  }
  return libraries;
}

std::string why_unusable(int ordinal) {
  try {
    require_usable(ordinal);
  } catch (const DeviceError& error) {
    return error.what();
  }
  return {};
}

}  // namespace hotloop::cuda
