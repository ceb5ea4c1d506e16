// Stands in for the CUDA runtime in a build made without CUDA's headers.
#include "cuda/backend.hpp"
#include "hotloop/error.hpp"
#include "hotloop/gpu.hpp"

namespace hotloop::cuda {

std::unique_ptr<Backend> make_backend(int ordinal, const Options& /*options*/,
                                      Counters& /*counters*/) {
  throw DeviceError(why_unusable(ordinal));
}

void transfer(const Tensor& /*to*/, const Tensor& /*from*/) { throw DeviceError(why_unusable(0)); }

std::vector<GpuInfo> list_gpus() { return {}; }

std::vector<LibraryInfo> list_libraries() { return {}; }

std::string why_unusable(int /*ordinal*/) {
  return "this build of hotloop has no CUDA back end, since cuda.h was not found; install the "
         "CUDA 13 toolkit (set CUDA_HOME if it is not in /usr/local/cuda) and build again, or use "
         "device=\"cpu\"";
}

}  // namespace hotloop::cuda

namespace hotloop::gpu {
namespace {

[[noreturn]] void refuse() { throw DeviceError(cuda::why_unusable(0)); }

}  // namespace

Tensor pinned_empty(DType dtype, std::vector<int64_t> shape, int /*ordinal*/) {
  return Tensor::empty(dtype, std::move(shape));
}

int ordinal_in_use() { return 0; }

Tensor empty(DType /*dtype*/, std::vector<int64_t> /*shape*/, int /*ordinal*/) { refuse(); }
int ordinal_of(const void* /*data*/) { refuse(); }
Tensor packed(const Tensor& /*array*/, std::span<const int64_t> /*byte_strides*/) { refuse(); }
void wait(int /*ordinal*/, Stream /*stream*/) { refuse(); }
void wait_for_all(int /*ordinal*/) { refuse(); }
void release_when_idle(Tensor /*tensor*/, int /*ordinal*/) { refuse(); }

}  // namespace hotloop::gpu
