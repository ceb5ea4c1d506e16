#include "hotloop/gpu.hpp"

#include <array>
#include <map>

#include "base/fail.hpp"
#include "cuda/backend.hpp"
#include "cuda/driver/device.hpp"
#include "cuda/jit/jit.hpp"

namespace hotloop::gpu {
namespace {

using cuda::address_of;
using cuda::ContextScope;
using cuda::Device;
using cuda::driver;

/// What callers allocate counts towards no session.
Counters uncounted;

/// As kernels/pack_strided.cuh has them.
struct Axis {
  int64_t size;
  int64_t byte_stride;
};
struct Packing {
  uint64_t to;
  uint64_t from;
  int64_t count;
  int32_t unit;
  int32_t rank;
  std::array<Axis, 64> axes;  ///< Enough, since all but the first at least double the count.
};
constexpr uint32_t kPackingThreads = 256;

/// Joins the axes that follow each other in memory, and finds the largest unit that can be moved.
Packing plan_packing(const Tensor& to, const Tensor& from, std::span<const int64_t> byte_strides) {
  Packing plan{address_of(to.data()), address_of(from.data()), 0, 0, 1};
  plan.axes[0] = {static_cast<int64_t>(size_of(from.dtype())), 1};
  uint64_t multiples = plan.from | 16;
  for (size_t axis = byte_strides.size(); axis-- > 0;) {
    const int64_t size = from.shape()[axis];
    Axis& last = plan.axes[plan.rank - 1];
    if (size == 1 || byte_strides[axis] == last.size * last.byte_stride) {
      last.size *= size;
    } else {
      plan.axes.at(plan.rank++) = {size, byte_strides[axis]};
      multiples |= static_cast<uint64_t>(byte_strides[axis]);
    }
  }
  multiples |= static_cast<uint64_t>(plan.axes[0].size);
  plan.unit = static_cast<int32_t>(multiples & -multiples);
  plan.axes[0] = {plan.axes[0].size / plan.unit, plan.unit};
  plan.count = static_cast<int64_t>(to.bytes()) / plan.unit;
  return plan;
}

/// Like the device, it is never destroyed.
cuda::Jit& jit_of(const Device& device) {
  static std::mutex mutex;
  static auto& jits = *new std::map<const Device*, cuda::Jit>;
  const std::lock_guard lock(mutex);
  return jits
      .try_emplace(&device, device, device.capabilities(cuda::kPortableArchitecture), uncounted)
      .first->second;
}

}  // namespace

Tensor empty(DType dtype, std::vector<int64_t> shape, int ordinal) {
  Device& device = Device::get(ordinal);
  const ContextScope scope(device.context());
  return device.new_result(dtype, std::move(shape), Memory::Device, uncounted);
}

Tensor pinned_empty(DType dtype, std::vector<int64_t> shape, int ordinal) {
  if (!cuda::why_unusable(ordinal).empty()) return Tensor::empty(dtype, std::move(shape));
  Device& device = Device::get(ordinal);
  const ContextScope scope(device.context());
  return device.new_pinned(dtype, std::move(shape), uncounted);
}

int ordinal_in_use() try {
  int count = 0;
  driver().cuDeviceGetCount(&count);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CUdevice device = 0;
    unsigned flags = 0;
    int is_open = 0;
    driver().cuDeviceGet(&device, ordinal);
    driver().cuDevicePrimaryCtxGetState(device, &flags, &is_open);
    if (is_open != 0) return ordinal;
  }
  return 0;
} catch (const DeviceError&) {
  return 0;
}

int ordinal_of(const void* data) {
  if (const std::optional<int> ordinal = cuda::gpu_holding(data)) return *ordinal;
  fail<InputError>("the address {} is not in GPU memory; pass host memory as such", data);
}

Tensor packed(const Tensor& array, std::span<const int64_t> byte_strides) {
  if (byte_strides.size() != array.shape().size()) {
    fail<InputError>("the array has {} axes but {} strides; give one for each axis",
                     array.shape().size(), byte_strides.size());
  }
  if (array.count() == 0) return borrow(array.dtype(), array.shape(), nullptr);
  const int ordinal = ordinal_of(array.data());
  Tensor result = empty(array.dtype(), array.shape(), ordinal);
  const Packing plan = plan_packing(result, array, byte_strides);
  const auto blocks = static_cast<uint32_t>((plan.count - 1) / kPackingThreads + 1);
  cuda::Task task{{cuda::runtime_kernel("pack_strided", {blocks, 1, 1}, kPackingThreads, plan)}};

  const Device& device = Device::get(ordinal);
  const ContextScope scope(device.context());
  jit_of(device).load({&task, 1});
  enqueue(task.launches[0], nullptr);
  driver().cuStreamSynchronize(nullptr);
  return result;
}

void wait(int ordinal, Stream stream) {
  const ContextScope scope(Device::get(ordinal).context());
  driver().cuStreamSynchronize(static_cast<CUstream>(stream));
}

void wait_for_all(int ordinal) {
  const ContextScope scope(Device::get(ordinal).context());
  cuda::wait_for_context();
}

void release_when_idle(Tensor tensor, int ordinal) {
  Device::get(ordinal).release_when_idle(std::move(tensor));
}

}  // namespace hotloop::gpu

void hotloop::cuda::transfer(const Tensor& to, const Tensor& from) {
  const size_t bytes = from.bytes();
  const bool to_gpu = to.memory() == Memory::Device;
  const ContextScope scope(Device::get(gpu::ordinal_of((to_gpu ? to : from).data())).context());
  if (!to_gpu) {
    driver().cuMemcpyDtoHAsync(to.data(), address_of(from.data()), bytes, nullptr);
  } else if (from.memory() == Memory::Host) {
    driver().cuMemcpyHtoDAsync(address_of(to.data()), from.data(), bytes, nullptr);
  } else {
    driver().cuMemcpyDtoDAsync(address_of(to.data()), address_of(from.data()), bytes, nullptr);
  }
  driver().cuStreamSynchronize(nullptr);
}
