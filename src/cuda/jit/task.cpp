#include "cuda/jit/task.hpp"

#include <fmt/core.h>

namespace hotloop::cuda {

std::string str(const Launch& launch) {
  if (launch.library_call) return launch.name();
  std::string text = fmt::format("{} <<<{}x{}x{}, {}", launch.name(), launch.grid[0],
                                 launch.grid[1], launch.grid[2], launch.threads);
  if (launch.cluster > 1) text += fmt::format(", cluster {}", launch.cluster);
  if (launch.shared_bytes > 0) text += fmt::format(", {} KB", (launch.shared_bytes + 1023) / 1024);
  return text + ">>>";
}

void enqueue(const Launch& launch, CUstream stream) {
  if (launch.library_call) {
    launch.library_call(stream);
    return;
  }
  CUlaunchAttribute together{};
  if (launch.is_cooperative) {
    together.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    together.value.cooperative = 1;
  } else {
    together.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    together.value.clusterDim = {launch.cluster, 1, 1};
  }
  const bool needs_it = launch.is_cooperative || launch.cluster > 1;
  const CUlaunchConfig config{.gridDimX = launch.grid[0],
                              .gridDimY = launch.grid[1],
                              .gridDimZ = launch.grid[2],
                              .blockDimX = launch.threads,
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = static_cast<unsigned>(launch.shared_bytes),
                              .hStream = stream,
                              .attrs = needs_it ? &together : nullptr,
                              .numAttrs = needs_it ? 1U : 0U};
  void* arguments = const_cast<std::byte*>(launch.arguments.data());
  driver().cuLaunchKernelEx(&config, launch.function->handle, &arguments, nullptr);
}

}  // namespace hotloop::cuda
