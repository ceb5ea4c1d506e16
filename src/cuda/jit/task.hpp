// Work that is ready for the device: every size and address in it is known.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cuda/driver/driver.hpp"
#include "cuda/emit/launch.hpp"
#include "cuda/replay/scheduler.hpp"

namespace hotloop::cuda {

/// A loaded kernel.
struct Function {
  OwnedModule module;
  CUfunction handle = nullptr;
  size_t argument_bytes = 0;
  bool prefers_shared_memory = false;  ///< Whether the driver has been told so.
};

/// One kernel of hotloop's, or one call of a library.
struct Operation {
  Launch launch;
  std::shared_ptr<const Function> function;  ///< Set by Jit::load.

  /// If set, it puts the library's work on the stream, and of the launch only the source's name
  /// has a meaning.
  std::function<void(CUstream)> library_call;

  const std::string& name() const { return launch.source->name; }
};

/// One run of one step. The operations run in order.
struct Task {
  std::vector<Operation> operations;
  std::vector<Access> accesses;
};

/// A launch of one of the runtime's own kernels, which `name`.cuh defines.
template <class Arguments>
Operation runtime_kernel(const std::string& name, std::array<uint32_t, 3> grid, uint32_t threads,
                         const Arguments& arguments) {
  Launch launch{.source = std::make_shared<Source>(Source{name, "#include \"" + name + ".cuh\"\n"}),
                .grid = grid,
                .threads = threads,
                .arguments = std::vector<std::byte>(sizeof(Arguments))};
  std::memcpy(launch.arguments.data(), &arguments, sizeof(Arguments));
  return {std::move(launch)};
}

/// Such as "gemm <<<4x2x49, 256, cluster 4, 96 KB>>>".
std::string str(const Operation& operation);

/// Puts a loaded operation on the stream, after all that is there.
void enqueue(const Operation& operation, CUstream stream);

}  // namespace hotloop::cuda
