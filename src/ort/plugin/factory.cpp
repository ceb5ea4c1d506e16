// What ONNX Runtime loads: the library's two symbols, and the factory that offers its devices.
#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "cuda/backend.hpp"
#include "ort/plugin/gpu_memory.hpp"
#include "ort/plugin/provider.hpp"

namespace hotloop::ort::plugin {
namespace {

struct ReleaseHardware {
  void operator()(OrtHardwareDevice* device) const {
    Ort::GetEpApi().ReleaseHardwareDevice(device);
  }
};

using Hardware = std::unique_ptr<OrtHardwareDevice, ReleaseHardware>;

/// ONNX Runtime's own list of hardware lacks CUDA's ordinals, and in a container often the GPUs
/// too.
Hardware describe_gpu(int ordinal, const std::string& name) {
  Ort::KeyValuePairs metadata;
  metadata.Add("Description", name.c_str());
  metadata.Add("Discrete", "1");
  OrtHardwareDevice* made = nullptr;
  Ort::ThrowOnError(Ort::GetEpApi().CreateHardwareDevice(OrtHardwareDeviceType_GPU, kNvidia,
                                                         ordinal, "NVIDIA", metadata, &made));
  return Hardware(made);
}

class Factory : public OrtEpFactory {
 public:
  /// `release` is the minor version of the ONNX Runtime that has loaded the library.
  explicit Factory(int release);

 private:
  static Factory& self_of(OrtEpFactory* base) { return *static_cast<Factory*>(base); }

  OrtEpDevice* new_device(const OrtHardwareDevice* hardware, const Settings& metadata);
  size_t offer(std::span<const OrtHardwareDevice* const> found, std::span<OrtEpDevice*> offers);
  std::optional<int> gpu_of(std::span<const OrtHardwareDevice* const> chosen) const;

  int release_;
  std::map<int, Hardware> gpus_;  ///< The usable ones, by ordinal.
};

Factory::Factory(int release) : OrtEpFactory{kApiVersion}, release_(release) {
  const std::vector<cuda::GpuInfo> all = cuda::list_gpus();
  for (int ordinal = 0; ordinal < std::ssize(all); ++ordinal) {
    if (cuda::why_unusable(ordinal).empty())
      gpus_[ordinal] = describe_gpu(ordinal, all[ordinal].name);
  }

  GetName = [](const OrtEpFactory* /*self*/) noexcept { return kProviderName; };
  GetVendor = [](const OrtEpFactory* /*self*/) noexcept -> const char* { return "hotloop"; };
  GetVendorId = [](const OrtEpFactory* /*self*/) noexcept { return uint32_t{0}; };
  GetVersion = [](const OrtEpFactory* /*self*/) noexcept -> const char* { return HOTLOOP_VERSION; };
  IsStreamAware = [](const OrtEpFactory* /*self*/) noexcept { return false; };
  GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* found, size_t count,
                           OrtEpDevice** offers, size_t room, size_t* offered) noexcept {
    return status_of([&] { *offered = self_of(self).offer({found, count}, {offers, room}); });
  };
  CreateEp = [](OrtEpFactory* base, const OrtHardwareDevice* const* chosen,
                const OrtKeyValuePairs* const* /*metadata*/, size_t count,
                const OrtSessionOptions* options, const OrtLogger* logger, OrtEp** made) noexcept {
    return status_of([&] {
      const Factory& self = self_of(base);
      *made = new Provider(self.gpu_of({chosen, count}), *options, *logger, self.release_);
    });
  };
  ReleaseEp = [](OrtEpFactory* /*self*/, OrtEp* made) noexcept {
    delete static_cast<Provider*>(made);
  };
  CreateAllocator = [](OrtEpFactory* /*self*/, const OrtMemoryInfo* memory,
                       const OrtKeyValuePairs* /*options*/, OrtAllocator** allocator) noexcept {
    return status_of([&] {
      *allocator =
          memory == nullptr ? nullptr : gpu_allocator(Ort::ConstMemoryInfo(memory).GetDeviceId());
    });
  };
  ReleaseAllocator = [](OrtEpFactory* /*self*/, OrtAllocator* /*allocator*/) noexcept {};
  CreateDataTransfer = [](OrtEpFactory* self,
                          OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
    *transfer = self_of(self).gpus_.empty() ? nullptr : gpu_transfer();
    return nullptr;
  };
}

OrtEpDevice* Factory::new_device(const OrtHardwareDevice* hardware, const Settings& metadata) {
  const Ort::KeyValuePairs pairs({metadata.begin(), metadata.end()});
  OrtEpDevice* device = nullptr;
  Ort::ThrowOnError(Ort::GetEpApi().CreateEpDevice(this, hardware, pairs, nullptr, &device));
  return device;
}

size_t Factory::offer(std::span<const OrtHardwareDevice* const> found,
                      std::span<OrtEpDevice*> offers) {
  size_t count = 0;
  for (const auto& [ordinal, gpu] : gpus_) {
    if (count == offers.size()) break;
    OrtEpDevice* const device = offers[count++] = new_device(
        gpu.get(),
        {{"device", fmt::format("cuda:{}", ordinal)}, {"device_id", std::to_string(ordinal)}});
    const OrtAllocator* const allocator = gpu_allocator(ordinal);
    Ort::ThrowOnError(
        Ort::GetEpApi().EpDevice_AddAllocatorInfo(device, allocator->Info(allocator)));
  }
  const auto cpu =
      std::ranges::find(found, OrtHardwareDeviceType_CPU, Ort::GetApi().HardwareDevice_Type);
  if (count == 0 && !offers.empty() && cpu != found.end()) {
    offers[count++] = new_device(
        *cpu,
        {{"device", "cpu"}, {"device_reason", "no GPU can be used: " + cuda::why_unusable(0)}});
  }
  return count;
}

std::optional<int> Factory::gpu_of(std::span<const OrtHardwareDevice* const> chosen) const {
  if (chosen.size() != 1) {
    refuse(Code::InvalidArgument,
           "hotloop runs a session on one device, and {} are given; pass just one", chosen.size());
  }
  for (const auto& [ordinal, gpu] : gpus_) {
    if (gpu.get() == chosen[0]) return ordinal;
  }
  return std::nullopt;
}

/// 24 for "1.24.2".
int minor_version(std::string_view release) {
  return std::atoi(release.substr(release.find('.') + 1).data());
}

}  // namespace
}  // namespace hotloop::ort::plugin

#pragma GCC visibility push(default)
extern "C" {

OrtStatus* CreateEpFactories(const char* /*name*/, const OrtApiBase* base,
                             const OrtLogger* /*logger*/, OrtEpFactory** factories, size_t /*room*/,
                             size_t* count) {
  using namespace hotloop::ort::plugin;
  const int release = minor_version(base->GetVersionString());
  if (release < static_cast<int>(kApiVersion)) {
    return base->GetApi(1)->CreateStatus(
        ORT_FAIL,
        "hotloop's plug-in needs ONNX Runtime 1.24 or later; upgrade that, or use hotloop.ort");
  }
  Ort::InitApi(base->GetApi(kApiVersion));
  return status_of([&] {
    factories[0] = new Factory(release);
    *count = 1;
  });
}

OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<hotloop::ort::plugin::Factory*>(factory);
  return nullptr;
}
}
#pragma GCC visibility pop
