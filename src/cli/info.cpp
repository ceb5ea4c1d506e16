#include <fmt/core.h>

#include <string>

#include "cli/commands.hpp"
#include "cuda/backend.hpp"

namespace hotloop::cli {

void info() {
  fmt::print("{:<9} {}\n", "hotloop", HOTLOOP_VERSION);
  int ordinal = 0;
  for (const cuda::GpuInfo& gpu : cuda::list_gpus()) {
    fmt::print("cuda:{:<4} {}, sm_{}, {} multiprocessors, {:.0f} GiB\n", ordinal++, gpu.name,
               gpu.architecture, gpu.multiprocessors,
               static_cast<double>(gpu.memory_bytes) / (1 << 30));
  }
  for (const cuda::LibraryInfo& library : cuda::list_libraries()) {
    if (library.version.empty()) {
      fmt::print("{:<9} not usable: {}\n", library.name, library.objection);
    } else {
      fmt::print("{:<9} {}, {}\n", library.name, library.version, library.path);
    }
  }
  const std::string objection = cuda::why_unusable(0);
  fmt::print("{:<9} {}\n", "GPU", objection.empty() ? "ready" : "not usable: " + objection);
}

}  // namespace hotloop::cli
