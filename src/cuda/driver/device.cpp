#include "cuda/driver/device.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "base/byte_count.hpp"
#include "base/fail.hpp"

namespace hotloop::cuda {
namespace {

constexpr size_t kMostRetired = 16;
constexpr size_t kMostRetiredBytes = 64 << 20;

CUdevice handle_of(int ordinal) {
  int count = 0;
  driver().cuDeviceGetCount(&count);
  if (ordinal < 0 || ordinal >= count) {
    fail<DeviceError>("there is no GPU {}: {} can be seen; `hotloop info` lists them", ordinal,
                      count);
  }
  CUdevice device = 0;
  driver().cuDeviceGet(&device, ordinal);
  return device;
}

int attribute_of(CUdevice device, CUdevice_attribute attribute) {
  int value = 0;
  driver().cuDeviceGetAttribute(&value, attribute, device);
  return value;
}

}  // namespace

GpuInfo describe_gpu(int ordinal) {
  const CUdevice device = handle_of(ordinal);
  std::array<char, 256> name{};
  driver().cuDeviceGetName(name.data(), name.size() - 1, device);
  GpuInfo info{name.data(),
               10 * attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                   attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
               attribute_of(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)};
  driver().cuDeviceTotalMem(&info.memory_bytes, device);
  return info;
}

Device::Device(int ordinal) : info_(describe_gpu(ordinal)), ordinal_(ordinal) {}

CUcontext Device::context() const {
  if (has_context()) return context_;
  const std::lock_guard lock(context_mutex_);
  if (CUcontext made = nullptr; !has_context()) {
    driver().cuDevicePrimaryCtxRetain(&made, handle_of(ordinal_));
    context_ = made;
  }
  return context_;
}

Device& Device::get(int ordinal) {
  static std::mutex mutex;
  static auto& devices = *new std::map<int, Device*>;
  const std::lock_guard lock(mutex);
  Device*& device = devices[ordinal];
  if (device == nullptr) device = new Device(ordinal);
  return *device;
}

Capabilities Device::capabilities(std::optional<int> acts_as) const {
  Capabilities card = capabilities_of(info_.architecture, info_.multiprocessors);
  if (!acts_as) return card;
  const Capabilities other = capabilities_of(*acts_as, info_.multiprocessors);
  card.shared_bytes = std::min(card.shared_bytes, other.shared_bytes);
  card.threads = std::min(card.threads, other.threads);
  card.reserved_bytes = other.reserved_bytes;
  using C = Capabilities;
  for (const auto has :
       {&C::mma, &C::float8, &C::wgmma, &C::async_copy, &C::tma, &C::clusters, &C::pdl}) {
    card.*has = card.*has && other.*has;
  }
  return card;
}

Tensor Device::new_result(DType dtype, std::vector<int64_t> shape, Memory memory,
                          Counters& counters) {
  const size_t bytes = byte_count(dtype, shape);
  std::shared_ptr<void> data;
  if (memory == Memory::Device) {
    reclaim_retired(false);
    data = device_results_.take(bytes, counters);
  } else if (bytes > kSmallResult) {
    data = pinned_results_.take(bytes, counters);
  }
  if (!data) return Tensor::empty(dtype, std::move(shape));
  return {dtype, std::move(shape), std::move(data), memory};
}

Tensor Device::new_pinned(DType dtype, std::vector<int64_t> shape, Counters& counters) {
  const size_t bytes = byte_count(dtype, shape);
  std::shared_ptr<void> data = pinned_results_.take(bytes, counters);
  if (!data) {
    const auto block = std::make_shared<Allocation>(Memory::Host, bytes, counters);
    data = {block, block->data()};
  }
  return {dtype, std::move(shape), std::move(data)};
}

void Device::release_when_idle(Tensor tensor) {
  const std::lock_guard lock(retired_mutex_);
  retired_bytes_ += tensor.bytes();
  retired_.push_back(std::move(tensor));
}

void Device::reclaim_retired(bool at_once) {
  std::vector<Tensor> reclaimed;
  {
    const std::lock_guard lock(retired_mutex_);
    if (!at_once && retired_.size() < kMostRetired && retired_bytes_ < kMostRetiredBytes) return;
    reclaimed.swap(retired_);
    retired_bytes_ = 0;
  }
  if (!reclaimed.empty()) wait_for_context();
}

void Device::trim() {
  reclaim_retired(true);
  device_results_.trim();
  pinned_results_.trim();
}

}  // namespace hotloop::cuda
