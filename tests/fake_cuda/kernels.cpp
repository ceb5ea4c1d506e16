// Modules, functions and launches.
#include <dlfcn.h>

#include <cstring>
#include <filesystem>

#include "compiler.hpp"
#include "driver.hpp"

struct CUfunc_st : std::enable_shared_from_this<CUfunc_st> {
  std::string name;
  const simulator::Entry* entry = nullptr;  ///< Null once the module is unloaded.
  std::span<const std::byte> image;
  const fake::Card* card = nullptr;
  bool clusters = false;
  unsigned most_shared_bytes = 48 << 10;
  bool allows_large_clusters = false;
};

struct CUmod_st {
  void* library;
  size_t file_bytes;
  std::shared_ptr<CUfunc_st> function;
};

namespace fake {

KernelLaunch::KernelLaunch(CUfunction handle, simulator::Index size, simulator::Index block,
                           unsigned shared_bytes, void** parameters, void** extra)
    : function(handle->shared_from_this()),
      grid{.entry = handle->entry,
           .image = handle->image,
           .architecture = handle->card->architecture,
           .clusters = handle->clusters,
           .size = size,
           .threads = block.x,
           .cluster = 1,
           .shared_bytes = shared_bytes},
      arguments(handle->entry->argument_bytes / sizeof(CUtensorMap) + 1) {
  expect(handle->card == &current_card(), "the function is of this context",
         CUDA_ERROR_INVALID_HANDLE);
  expect(size.x - 1 < INT32_MAX && size.y - 1 < 65535 && size.z - 1 < 65535,
         "a grid's sizes are from 1 to 2^31 - 1, 65535 and 65535");
  expect(block.x - 1 < std::min(grid.entry->most_threads, 1024U) && block.y == 1 && block.z == 1,
         "a block has no more threads than its launch bounds");
  expect(shared_bytes <= handle->most_shared_bytes,
         "the function may have this much shared memory");
  expect(parameters != nullptr && extra == nullptr, "the arguments come as parameters");
  std::memcpy(arguments.data(), parameters[0], grid.entry->argument_bytes);
}

void KernelLaunch::set_cluster(simulator::Index size) {
  expect(grid.architecture >= 90, "the card has clusters", CUDA_ERROR_NOT_SUPPORTED);
  expect(size.x - 1 < (function->allows_large_clusters ? 16 : 8) && size.y == 1 && size.z == 1 &&
             grid.size.x % size.x == 0,
         "a cluster is small enough, and divides the grid", CUDA_ERROR_INVALID_CLUSTER_SIZE);
  grid.cluster = size.x;
}

void KernelLaunch::set_cooperative() {
  expect(grid.size.x <= static_cast<unsigned>(function->card->multiprocessors) &&
             grid.size.y * grid.size.z * grid.cluster == 1,
         "a cooperative launch has a multiprocessor for each block",
         CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
  grid.is_cooperative = true;
}

void KernelLaunch::operator()() const {
  if (settings().dry) return;
  try {
    simulator::require(function->entry != nullptr, "its module has been unloaded");
    simulator::Grid whole = grid;
    whole.arguments = std::as_bytes(std::span(arguments)).first(grid.entry->argument_bytes);
    simulator::run(whole);
  } catch (const simulator::Fault& fault) {
    throw simulator::Fault(fmt::format("in {} <<<{}x{}x{}, {}, cluster {}>>>, {}", function->name,
                                       grid.size.x, grid.size.y, grid.size.z, grid.threads,
                                       grid.cluster, fault.what()));
  }
}

}  // namespace fake

using fake::expect;
using fake::in_context;

namespace {

CUmodule new_module(void* library, size_t file_bytes, bool clusters) {
  auto* module = new CUmod_st{library, file_bytes, std::make_shared<CUfunc_st>()};
  module->function->card = &fake::current_card();
  module->function->clusters = clusters;
  ++fake::observed().modules;
  return module;
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* module, const void* cubin) {
  if (fake::settings().dry) {
    return in_context([&] {
      *module = new_module(dlopen(nullptr, RTLD_NOW), 0, fake::current_card().architecture >= 90);
    });
  }
  fake::Unit unit;
  std::string path;
  try {  // Outside the driver's lock, so that kernels compile side by side.
    unit = fake::Unit::from_cubin(cubin);
    if (fake::settings().checks_with_nvrtc) fake::check_with_nvrtc(unit);
    path = fake::compile_for_host(unit);
  } catch (const fake::Refusal& refusal) {
    return fake::guarded([&] { throw refusal; });
  }
  return in_context([&] {
    expect(unit.architecture() == fake::current_card().architecture, "the cubin is for this card",
           CUDA_ERROR_NO_BINARY_FOR_GPU);
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) throw fake::Refusal{CUDA_ERROR_INVALID_IMAGE, dlerror()};
    *module = new_module(library, std::filesystem::file_size(path), unit.has_clusters());
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return in_context([&] {
    fake::finish_all_streams();
    module->function->entry = nullptr;
    dlclose(module->library);
    delete module;
    --fake::observed().modules;
  });
}

CUresult cuModuleGetFunction(CUfunction* handle, CUmodule module, const char* name) {
  return in_context([&] {
    CUfunc_st& function = *(*handle = module->function.get());
    function.name = name;
    if (fake::settings().dry) {
      static constexpr simulator::Entry kAnyKernel{.argument_bytes = 2048, .most_threads = 1024};
      function.entry = &kAnyKernel;
      return;
    }
    function.entry = static_cast<const simulator::Entry*>(
        dlsym(module->library, ("kernel_" + function.name).c_str()));
    expect(function.entry != nullptr, "the module has the function", CUDA_ERROR_NOT_FOUND);
    expect(function.entry->argument_bytes <= 32764, "the arguments fit", CUDA_ERROR_INVALID_IMAGE);
    Dl_info loaded{};
    dladdr(function.entry, &loaded);
    constexpr size_t kSegmentGaps = 8 << 10;
    function.image = {static_cast<const std::byte*>(loaded.dli_fbase),
                      module->file_bytes + kSegmentGaps};
  });
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t* offset, size_t* bytes) {
  return in_context([&] {
    expect(index == 0, "the parameter exists");
    *offset = 0;
    *bytes = function->entry->argument_bytes;
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction /*function*/) {
  *value = 0;
  return in_context([&] {
    expect(attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, "the attribute is simulated");
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return in_context([&] {
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
      expect(value >= 0 && value <= function->card->shared_bytes, "the card has the shared memory");
      function->most_shared_bytes = value;
    } else if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) {
      function->allows_large_clusters = value != 0;
    } else {
      expect(attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT && value >= -1 &&
                 value <= 100,
             "the attribute is simulated, and in range");
    }
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters,
                          void** extra) {
  return in_context([&] {
    fake::KernelLaunch launch(function, {config->gridDimX, config->gridDimY, config->gridDimZ},
                              {config->blockDimX, config->blockDimY, config->blockDimZ},
                              config->sharedMemBytes, parameters, extra);
    for (const CUlaunchAttribute& attribute : std::span(config->attrs, config->numAttrs)) {
      if (attribute.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) {
        launch.set_cooperative();
        continue;
      }
      expect(attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, "the attribute is simulated");
      const auto [x, y, z] = attribute.value.clusterDim;
      launch.set_cluster({x, y, z});
    }
    fake::enqueue(config->hStream, launch);
  });
}
