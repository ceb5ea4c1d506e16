#include "cuda/jit/jit.hpp"

#include "base/dump.hpp"
#include "base/fail.hpp"
#include "base/interrupt.hpp"
#include "base/share_out.hpp"
#include "cpu/threads.hpp"
#include "cuda/jit/tensor_map.hpp"

namespace hotloop::cuda {
namespace {

/// Beyond this many kernels, those that no graph uses are unloaded.
constexpr size_t kMostFunctions = 4096;

constexpr uint32_t kLargestPortableCluster = 8;

/// A kernel with this much shared memory is taken to have little use for the L1 cache.
constexpr size_t kMuchSharedMemory = 32 << 10;

/// Where a card acts as a smaller one, enough to keep more blocks off a multiprocessor than the
/// smaller one's shared memory would hold.
size_t as_on_smaller_card(size_t shared_bytes, const Capabilities& device) {
  constexpr size_t kReserved = 1024;
  const size_t blocks = (device.shared_bytes + kReserved) / (shared_bytes + kReserved);
  if (device.shared_bytes == device.own_shared_bytes || blocks >= 8) return shared_bytes;
  return std::max(shared_bytes,
                  (device.own_shared_bytes + kReserved) / (blocks + 1) - kReserved + 16);
}

}  // namespace

Jit::Jit(CUcontext context, const Capabilities& device, Counters& counters, bool stall_patch)
    : context_(context), device_(device), counters_(counters), compiler_(device, stall_patch) {}

std::shared_ptr<Function> Jit::build(const Source& source) const {
  dump(source.name + ".cu", [&] { return source.text; });
  const Digest key = compiler_.key_of(source);
  std::optional<std::string> cubin = cubins_.load(key);
  if (!cubin) {
    cubin = compiler_.compile(source);
    ++counters_.kernel_compiles;
    cubins_.store(key, *cubin);
  }

  const ContextScope scope(context_);
  auto function = std::make_shared<Function>();
  driver().cuModuleLoadData(function->module.receive(), cubin->data());
  driver().cuModuleGetFunction(&function->handle, function->module.get(), source.name.c_str());
  size_t offset = 0;
  driver().cuFuncGetParamInfo(function->handle, 0, &offset, &function->argument_bytes);
  int static_bytes = 0;
  driver().cuFuncGetAttribute(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function->handle);
  driver().cuFuncSetAttribute(function->handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                              static_cast<int>(device_.own_shared_bytes) - static_bytes);
  return function;
}

void Jit::build_all(const std::map<Digest, const Source*>& sources) {
  const std::vector<std::pair<Digest, const Source*>> listed(sources.begin(), sources.end());
  std::mutex progress;
  std::exception_ptr failure;
  share_out(listed.size(), cpu::usable_cores(), [&](size_t next) {
    allow_interrupt();
    try {
      auto function = build(*listed[next].second);
      const std::lock_guard lock(progress);
      functions_[listed[next].first] = std::move(function);
    } catch (...) {
      const std::lock_guard lock(progress);
      failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

void Jit::attach(Launch& launch, const std::shared_ptr<Function>& function) const {
  if (launch.arguments.size() > function->argument_bytes ||
      launch.shared_bytes > device_.shared_bytes) {
    fail<Error>(
        "internal error: {} was given {} bytes of arguments and takes {}, with at most {} "
        "of shared memory; please report this",
        str(launch), launch.arguments.size(), function->argument_bytes, device_.shared_bytes);
  }
  launch.arguments.resize(function->argument_bytes);
  launch.shared_bytes = as_on_smaller_card(launch.shared_bytes, device_);
  encode_tensor_maps(launch);
  if (launch.cluster > kLargestPortableCluster) {
    driver().cuFuncSetAttribute(function->handle,
                                CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
  }
  if (launch.shared_bytes >= kMuchSharedMemory && !function->prefers_shared_memory) {
    driver().cuFuncSetAttribute(function->handle,
                                CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
    function->prefers_shared_memory = true;
  }
  launch.function = function;
}

void Jit::load(std::span<Task> tasks) {
  const std::lock_guard lock(mutex_);
  if (functions_.size() > kMostFunctions) {
    std::erase_if(functions_, [](const auto& entry) { return entry.second.use_count() == 1; });
  }
  std::vector<Launch*> waiting;
  std::map<Digest, const Source*> missing;
  for (Task& task : tasks) {
    for (Launch& launch : task.launches) {
      if (launch.library_call || launch.function) continue;
      const Source* source = launch.source.get();
      waiting.push_back(&launch);
      if (!functions_.contains(source->digest)) missing[source->digest] = source;
    }
  }
  build_all(missing);
  for (Launch* launch : waiting) {
    attach(*launch, functions_.at(launch->source->digest));
  }
}

}  // namespace hotloop::cuda
