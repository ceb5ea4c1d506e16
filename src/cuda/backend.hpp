// The CUDA back end. Nothing of NVIDIA's is linked: the driver and the libraries are loaded when
// first needed, so these functions may be called on any machine.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "cuda/driver/info.hpp"
#include "hotloop/options.hpp"
#include "program/backend.hpp"

namespace hotloop::cuda {

/// Throws a DeviceError that says why the GPU cannot be used, and what to do about it. `counters`
/// must outlive the back end.
std::unique_ptr<Backend> make_backend(int ordinal, const Options& options, Counters& counters);

/// What gpu::copy does when one side is on a GPU.
void transfer(const Tensor& to, const Tensor& from);

/// By ordinal. Empty if there is no working driver.
std::vector<GpuInfo> list_gpus();

/// Loads each library that can be found, which takes a moment.
std::vector<LibraryInfo> list_libraries();

/// What make_backend would object to, or nothing if it should succeed. Creates no context.
std::string why_unusable(int ordinal);

}  // namespace hotloop::cuda
