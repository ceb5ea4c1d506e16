// Work that is ready for the device: every size and address in it is known.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "cuda/driver/driver.hpp"
#include "cuda/emit/launch.hpp"

namespace hotloop::cuda {

/// A loaded kernel.
struct Function {
  OwnedModule module;
  CUfunction handle = nullptr;
  size_t argument_bytes = 0;
  bool prefers_shared_memory = false;  ///< Whether the driver has been told so.
};

struct Range {
  uint64_t address = 0;
  size_t bytes = 0;
};

struct Access {
  Range range;
  bool writes = false;

  /// Writes with the same team, other than 0, are to different elements of the range.
  size_t team = 0;
};

/// One run of one step. The launches run in order.
struct Task {
  std::vector<Launch> launches;
  std::vector<Access> accesses;

  /// An open loop's. Its last task is a launch of loop_again.cuh, and it has no launches of its
  /// own.
  std::vector<Task> body = {};
};

/// A launch of one of the runtime's own kernels, which `name`.cuh defines.
template <class Arguments>
Launch runtime_kernel(const std::string& name, std::array<uint32_t, 3> grid, uint32_t threads,
                      const Arguments& arguments) {
  Launch launch{.source = std::make_shared<Source>(Source{name, "#include \"" + name + ".cuh\"\n"}),
                .grid = grid,
                .threads = threads,
                .arguments = std::vector<std::byte>(sizeof(Arguments))};
  std::memcpy(launch.arguments.data(), &arguments, sizeof(Arguments));
  return launch;
}

/// Such as "gemm <<<4x2x49, 256, cluster 4, 96 KB>>>".
std::string str(const Launch& launch);

/// Puts a loaded launch on the stream, after all that is there.
void enqueue(const Launch& launch, CUstream stream);

}  // namespace hotloop::cuda
