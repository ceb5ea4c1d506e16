#include "ort/memory.hpp"

#include <map>
#include <mutex>
#include <new>

#include "hotloop/gpu.hpp"
#include "ort/entry.hpp"
#include "ort/session.hpp"

namespace hotloop::ort {

void MemoryInfo::require_served() const {
  if (name != "Cpu" && name != "Cuda" && name != "CudaPinned") {
    refuse(Code::InvalidArgument, R"(hotloop has no memory "{}"; use "Cpu" or "Cuda")", name);
  }
}

void* Allocator::allocate(size_t bytes) {
  if (bytes == 0) return nullptr;
  void* const memory = allocate_bytes(this, bytes);
  if (memory == nullptr) refuse(Code::Fail, "out of memory when asking for {} bytes", bytes);
  return memory;
}

char* Allocator::copy(std::string_view text) {
  char* const result = array<char>(text.size() + 1);
  result[text.copy(result, text.size())] = '\0';
  return result;
}

namespace {

constexpr std::align_val_t kAlignment{64};

struct ArenaSettings {};

/// Later versions of OrtAllocator have more members, which are null when they are not offered.
struct PaddedAllocator {
  Allocator allocator;
  void* later_members[8] = {};
};

Allocator* host_allocator() {
  static const MemoryInfo info;
  static PaddedAllocator padded{{
      .version = 1,
      .allocate_bytes = [](Allocator*,
                           size_t bytes) { return operator new(bytes, kAlignment, std::nothrow); },
      .free = [](Allocator*, void* memory) { operator delete(memory, kAlignment); },
      .info = [](const Allocator*) { return &info; },
  }};
  return &padded.allocator;
}

/// Hands out GPU or pinned memory from hotloop's pools, so a buffer for each call costs little.
class PoolAllocator : PaddedAllocator {
 public:
  /// It is never destroyed, as ONNX Runtime's callers use memory after releasing its allocator.
  static Allocator* of(const MemoryInfo& info) {
    static std::mutex mutex;
    static auto& all = *new std::map<std::pair<std::string, int>, PoolAllocator>;
    const std::lock_guard lock(mutex);
    return &all.try_emplace({info.name, info.id}, info).first->second.allocator;
  }

  explicit PoolAllocator(MemoryInfo info)
      : PaddedAllocator{{1, take, give_back,
                         [](const Allocator* base) { return &self(base).info_; }}},
        info_(std::move(info)) {}

 private:
  static const PoolAllocator& self(const Allocator* base) {
    return *static_cast<const PoolAllocator*>(reinterpret_cast<const PaddedAllocator*>(base));
  }

  static void* take(Allocator* base, size_t bytes) try {
    const PoolAllocator& pool = self(base);
    const auto make = pool.info_.memory() == Memory::Device ? gpu::empty : gpu::pinned_empty;
    const Tensor block = make(DType::UInt8, {static_cast<int64_t>(bytes)}, pool.info_.id);
    const std::lock_guard lock(pool.mutex_);
    return pool.lent_.emplace(block.data(), block).first->first;
  } catch (const std::exception&) {
    return nullptr;
  }

  static void give_back(Allocator* base, void* memory) {
    const std::lock_guard lock(self(base).mutex_);
    self(base).lent_.erase(memory);
  }

  const MemoryInfo info_;
  mutable std::mutex mutex_;
  mutable std::map<void*, Tensor> lent_;
};

}  // namespace

Entries memory_entries() {
  using Info = const MemoryInfo;
  return {
      {"CreateMemoryInfo",
       entry([](std::string_view name, int allocator_type, int id, int memory_type) {
         const MemoryInfo info{std::string(name), allocator_type, id, memory_type};
         // Node's binding describes WebGPU's memory for each call, whether or not it uses any.
         if (name != "WebGPU_Buf" && name != "WebGPU_Buffer") info.require_served();
         return new MemoryInfo(info);
       })},
      {"CreateCpuMemoryInfo", entry([](int allocator_type, int memory_type) {
         return new MemoryInfo{.allocator_type = allocator_type, .memory_type = memory_type};
       })},
      {"CompareMemoryInfo", entry([](Info& one, Info& other) { return one == other ? 0 : -1; })},
      {"MemoryInfoGetName", entry([](Info& info) { return info.name.c_str(); })},
      {"MemoryInfoGetId", entry([](Info& info) { return info.id; })},
      {"MemoryInfoGetMemType", entry([](Info& info) { return info.memory_type; })},
      {"MemoryInfoGetType", entry([](Info& info) { return info.allocator_type; })},
      {"MemoryInfoGetDeviceType",
       plain([](Info* info, int* type) { *type = info->name == "Cpu" ? 0 : 1; })},
      {"MemoryInfoGetDeviceMemType",
       plain([](Info* info) { return info->name == "CudaPinned" ? 5 : 0; })},
      {"MemoryInfoGetVendorId",
       plain([](Info* info) { return info->name.starts_with("Cuda") ? 0x10DEU : 0U; })},
      {"ReleaseMemoryInfo", release<MemoryInfo>()},
      {"GetAllocatorWithDefaultOptions", entry([] { return host_allocator(); })},
      {"CreateAllocator", entry([](const InferenceSession& session, Info& info) {
         info.require_served();
         if (info.name == "Cpu") return host_allocator();
         if (!session.cuda()) {
           refuse(Code::InvalidArgument,
                  R"(the session runs on the CPU, so it has no "{}" allocator; append the CUDA )"
                  "provider first",
                  info.name);
         }
         return PoolAllocator::of(info);
       })},
      // hotloop plans its own memory, so an arena's settings mean nothing to it.
      {"CreateArenaCfg", entry([](size_t, int, int, int) { return new ArenaSettings; })},
      {"CreateArenaCfgV2",
       entry([](const char* const*, const size_t*, size_t) { return new ArenaSettings; })},
      {"ReleaseArenaCfg", release<ArenaSettings>()},
      {"AllocatorAlloc",
       entry([](Allocator& allocator, size_t bytes) { return allocator.allocate(bytes); })},
      {"AllocatorFree",
       entry([](Allocator& allocator, void* memory) { allocator.free(&allocator, memory); })},
      {"AllocatorGetInfo",
       entry([](const Allocator& allocator) { return allocator.info(&allocator); })},
  };
}

}  // namespace hotloop::ort
