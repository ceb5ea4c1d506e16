#include "ort/plugin/gpu_memory.hpp"

#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>
#include <utility>
#include <vector>

#include "hotloop/gpu.hpp"

namespace hotloop::ort::plugin {
namespace {

struct Block {
  Tensor memory;
  std::optional<Tensor> deferred;  ///< On the host.
  std::thread::id caller;          ///< Whose call deferred it.
};

/// All that the allocators have handed out, by address.
struct Blocks {
  std::mutex mutex;
  std::unordered_map<void*, Block> lent;

  /// Calls `work` under the lock if a block starts there.
  void with(void* address, const auto& work) {
    const std::lock_guard lock(mutex);
    if (const auto found = lent.find(address); found != lent.end()) work(found->second);
  }
};

/// Never destroyed, since tensors may be released while the process exits.
Blocks& blocks() {
  static Blocks& all = *new Blocks;
  return all;
}

struct Call {
  bool defers = false;
  bool is_feeding = false;
  std::vector<void*> deferred;
};
thread_local Call call;

/// With `may_defer`, `contents` must stay as it is until this thread's call ends.
void write(const Tensor& view, const Tensor& contents, bool may_defer) {
  if (view.memory() == Memory::Device) {
    bool is_deferred = false;
    blocks().with(view.data(), [&](Block& block) {
      is_deferred = may_defer && contents.memory() == Memory::Host;
      block.deferred = is_deferred ? std::optional(contents) : std::nullopt;
      block.caller = std::this_thread::get_id();
    });
    if (is_deferred) return call.deferred.push_back(view.data());
  }
  gpu::copy(view, contents);
}

bool is_on_host(const OrtMemoryDevice* device) {
  const OrtEpApi& api = Ort::GetEpApi();
  return api.MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_CPU ||
         api.MemoryDevice_GetMemoryType(device) == OrtDeviceMemoryType_HOST_ACCESSIBLE;
}

bool is_on_gpu(const OrtMemoryDevice* device) {
  const OrtEpApi& api = Ort::GetEpApi();
  return !is_on_host(device) && api.MemoryDevice_GetVendorId(device) == kNvidia &&
         api.MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_GPU;
}

Tensor bytes_of(const OrtValue* tensor) {
  const Ort::ConstValue value(tensor);
  return view_of(value, DType::UInt8, {static_cast<int64_t>(value.GetTensorSizeInBytes())});
}

class GpuAllocator : public OrtAllocator {
 public:
  explicit GpuAllocator(int ordinal);

 private:
  int ordinal_;
  Ort::MemoryInfo info_;
};

GpuAllocator::GpuAllocator(int ordinal)
    : OrtAllocator{kApiVersion},
      ordinal_(ordinal),
      info_("Cuda", OrtMemoryInfoDeviceType_GPU, kNvidia, ordinal, OrtDeviceMemoryType_DEFAULT, 0,
            OrtDeviceAllocator) {
  Alloc = Reserve = [](OrtAllocator* self, size_t bytes) -> void* {
    if (bytes == 0) return nullptr;
    try {
      const Tensor memory = gpu::empty(DType::UInt8, {static_cast<int64_t>(bytes)},
                                       static_cast<GpuAllocator*>(self)->ordinal_);
      const std::lock_guard lock(blocks().mutex);
      return blocks().lent.emplace(memory.data(), Block{memory}).first->first;
    } catch (const std::exception&) {
      call = {};  // ONNX Runtime may now give the call up without saying that it has ended.
      return nullptr;
    }
  };
  Free = [](OrtAllocator* /*self*/, void* address) {
    const std::lock_guard lock(blocks().mutex);
    blocks().lent.erase(address);
  };
  Info = [](const OrtAllocator* self) -> const OrtMemoryInfo* {
    return static_cast<const GpuAllocator*>(self)->info_;
  };
}

}  // namespace

OrtAllocator* gpu_allocator(int ordinal) {
  static std::mutex mutex;
  static auto& all = *new std::unordered_map<int, GpuAllocator>;
  const std::lock_guard lock(mutex);
  return &all.try_emplace(ordinal, ordinal).first->second;
}

OrtDataTransferImpl* gpu_transfer() {
  static OrtDataTransferImpl transfer{
      .ort_version_supported = kApiVersion,
      .Release = [](OrtDataTransferImpl* /*self*/) noexcept {},
      .CanCopy =
          [](const OrtDataTransferImpl* /*self*/, const OrtMemoryDevice* from,
             const OrtMemoryDevice* to) noexcept {
            return is_on_gpu(from) ? is_on_gpu(to) || is_on_host(to)
                                   : is_on_host(from) && is_on_gpu(to);
          },
      .CopyTensors =
          [](OrtDataTransferImpl* /*self*/, const OrtValue** from, OrtValue** to,
             OrtSyncStream** /*streams*/, size_t count) noexcept {
            return status_of([&] {
              for (size_t i = 0; i < count; ++i) {
                write(bytes_of(to[i]), contents_of(bytes_of(from[i])), call.is_feeding);
              }
            });
          }};
  return &transfer;
}

Tensor view_of(Ort::ConstValue value, DType dtype, std::vector<int64_t> shape) {
  const bool is_host = is_on_host(Ort::GetEpApi().Value_GetMemoryDevice(value));
  return (is_host ? Tensor::borrow : gpu::borrow)(dtype, std::move(shape),
                                                  value.GetTensorRawData());
}

Tensor contents_of(const Tensor& view) {
  Tensor contents = view;
  if (view.memory() == Memory::Host) return contents;
  blocks().with(view.data(), [&](const Block& block) {
    if (!block.deferred) return;
    const auto share = std::make_shared<Tensor>(*block.deferred);
    contents = {view.dtype(), view.shape(), {share, share->data()}};
  });
  return contents;
}

void store(const Tensor& view, const Tensor& contents) { write(view, contents, call.defers); }

void begin_deferring() { call.defers = call.is_feeding = true; }

void end_feeding() { call.is_feeding = false; }

void end_deferring() {
  for (void* const address : std::exchange(call, {}).deferred) {
    std::optional<Tensor> contents;
    blocks().with(address, [&](Block& block) {
      // The address may have been freed, and lent to another thread's call.
      if (block.caller == std::this_thread::get_id()) contents.swap(block.deferred);
    });
    if (contents) gpu::copy(gpu::borrow(contents->dtype(), contents->shape(), address), *contents);
  }
}

}  // namespace hotloop::ort::plugin
