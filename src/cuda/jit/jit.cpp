#include "cuda/jit/jit.hpp"

#include <algorithm>
#include <set>

#include "base/dump.hpp"
#include "base/fail.hpp"
#include "base/interrupt.hpp"
#include "base/share_out.hpp"
#include "base/status_line.hpp"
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
  constexpr size_t kReserved = 1024;  // On any card that has room to act as another.
  const size_t blocks = (device.shared_bytes + device.reserved_bytes) /
                        std::max<size_t>(shared_bytes + device.reserved_bytes, 1);
  if (device.shared_bytes == device.own_shared_bytes || blocks >= 8) return shared_bytes;
  return std::max(shared_bytes,
                  (device.own_shared_bytes + kReserved) / (blocks + 1) - kReserved + 16);
}

void list_unloaded(std::span<Task> tasks, std::vector<Launch*>& list) {
  for (Task& task : tasks) {
    for (Launch& launch : task.launches) {
      if (!launch.library_call && !launch.function) list.push_back(&launch);
    }
    list_unloaded(task.body, list);
  }
}

}  // namespace

Jit::Jit(const Device& device, const Capabilities& capabilities, Counters& counters,
         bool stall_patch)
    : device_(device),
      capabilities_(capabilities),
      counters_(counters),
      compiler_(capabilities, stall_patch) {}

std::string Jit::cubin_of(const Source& source) const {
  dump(source.name + ".cu", [&] { return source.text; });
  const Digest key = compiler_.key_of(source);
  if (std::optional<std::string> stored = cubins_.load(key)) return std::move(*stored);
  std::string cubin = compiler_.compile(source);
  ++counters_.kernel_compiles;
  cubins_.store(key, cubin);
  return cubin;
}

std::shared_ptr<Function> Jit::load_function(const Source& source, const std::string& cubin) const {
  const ContextScope scope(device_.context());
  auto function = std::make_shared<Function>();
  driver().cuModuleLoadData(function->module.receive(), cubin.data());
  driver().cuModuleGetFunction(&function->handle, function->module.get(), source.name.c_str());
  size_t offset = 0;
  driver().cuFuncGetParamInfo(function->handle, 0, &offset, &function->argument_bytes);
  int static_bytes = 0;
  driver().cuFuncGetAttribute(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function->handle);
  driver().cuFuncSetAttribute(function->handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                              static_cast<int>(capabilities_.own_shared_bytes) - static_bytes);
  return function;
}

void Jit::build_missing(std::vector<const Launch*> launches) {
  std::set<Digest> seen;
  std::erase_if(launches, [&](const Launch* launch) {
    const Digest& digest = launch->source->digest;
    return launch->library_call || functions_.contains(digest) || !seen.insert(digest).second;
  });
  // Kernels with large tiles take the longest to compile, so they start first.
  std::ranges::sort(launches, std::greater(), &Launch::shared_bytes);

  std::vector<std::future<std::string>> cubins(launches.size());
  std::atomic<size_t> done = 0;
  const Activity activity(
      [&] { return fmt::format("compiling kernels, {} of {}", done.load(), cubins.size()); });
  share_out(launches.size(), cpu::usable_cores(), [&](size_t next) {
    allow_interrupt();
    std::packaged_task<std::string()> compile([&] { return cubin_of(*launches[next]->source); });
    cubins[next] = compile.get_future();
    compile();
    ++done;
  });

  std::exception_ptr failure;
  for (size_t i = 0; i < launches.size(); ++i) {
    try {
      const Source& source = *launches[i]->source;
      functions_.emplace(source.digest, load_function(source, cubins[i].get()));
    } catch (...) {
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void Jit::build(std::span<const Launch> launches) {
  std::vector<const Launch*> listed;
  for (const Launch& launch : launches) listed.push_back(&launch);
  const std::lock_guard lock(mutex_);
  build_missing(std::move(listed));
}

void Jit::attach(Launch& launch, const std::shared_ptr<Function>& function) const {
  if (launch.arguments.size() > function->argument_bytes ||
      launch.shared_bytes > capabilities_.shared_bytes) {
    fail<Error>(
        "internal error: {} was given {} bytes of arguments and takes {}, with at most {} "
        "of shared memory; please report this",
        str(launch), launch.arguments.size(), function->argument_bytes, capabilities_.shared_bytes);
  }
  launch.arguments.resize(function->argument_bytes);
  launch.shared_bytes = as_on_smaller_card(launch.shared_bytes, capabilities_);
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
  list_unloaded(tasks, waiting);
  build_missing({waiting.begin(), waiting.end()});
  for (Launch* launch : waiting) {
    attach(*launch, functions_.at(launch->source->digest));
  }
}

}  // namespace hotloop::cuda
