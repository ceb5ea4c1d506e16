#include "hotloop/tensor.hpp"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#endif

#include <sys/mman.h>

#include <array>
#include <new>

#include "base/byte_count.hpp"
#include "base/fail.hpp"

namespace hotloop {
namespace {

struct DTypeFacts {
  std::string_view name;
  size_t bytes;
};

constexpr std::array<DTypeFacts, 23> kDTypes = {{
    {"bool", 1},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"uint8", 1},
    {"uint16", 2},
    {"uint32", 4},
    {"uint64", 8},
    {"float16", 2},
    {"bfloat16", 2},
    {"float32", 4},
    {"float64", 8},
    {"float8_e4m3fn", 1},
    {"float8_e4m3fnuz", 1},
    {"float8_e5m2", 1},
    {"float8_e5m2fnuz", 1},
    {"float8_e8m0fnu", 1},
    {"float4_e2m1fn", 1},
    {"int4", 1},
    {"uint4", 1},
    {"int2", 1},
    {"uint2", 1},
}};

/// glibc maps a block of 32 MiB or more afresh each time, and a fault for each of its small pages
/// would take longer than most kernels do to fill it.
void prefer_huge_pages(char* data, size_t bytes) {
  constexpr size_t kHugePage = 2 << 20;
  if (bytes < 16 * kHugePage) return;
  const size_t before = -reinterpret_cast<uintptr_t>(data) % kHugePage;
  madvise(data + before, (bytes - before) / kHugePage * kHugePage, MADV_HUGEPAGE);
}

/// Aligned by hand: glibc cannot reuse an aligned block for another of the same size, so the heap
/// would grow by a whole copy of the weights each time that they are laid out anew.
std::shared_ptr<void> allocate(size_t bytes) {
  constexpr size_t kAlignment = 64;
  auto* const block = static_cast<char*>(::operator new(bytes + kAlignment, std::nothrow));
  if (block == nullptr) {
    fail<DeviceError>("there is not enough host memory for {} bytes more; use smaller inputs",
                      bytes);
  }
  char* const data = block + -reinterpret_cast<uintptr_t>(block) % kAlignment;
  prefer_huge_pages(data, bytes);
#ifdef ASAN_POISON_MEMORY_REGION
  ASAN_POISON_MEMORY_REGION(block, data - block);
  ASAN_POISON_MEMORY_REGION(data + bytes, block + kAlignment - data);
#endif
  return {data, [block](void*) { ::operator delete(block); }};
}

}  // namespace

size_t size_of(DType dtype) { return kDTypes.at(static_cast<size_t>(dtype)).bytes; }

std::string_view name_of(DType dtype) { return kDTypes.at(static_cast<size_t>(dtype)).name; }

Tensor::Tensor(DType dtype, std::vector<int64_t> shape, std::shared_ptr<void> data, Memory memory)
    : dtype_(dtype), memory_(memory), shape_(std::move(shape)), data_(std::move(data)) {}

Tensor Tensor::empty(DType dtype, std::vector<int64_t> shape) {
  const size_t bytes = byte_count(dtype, shape);
  return {dtype, std::move(shape), allocate(bytes)};
}

Tensor Tensor::borrow(DType dtype, std::vector<int64_t> shape, const void* data) {
  return {dtype, std::move(shape), {std::shared_ptr<void>(), const_cast<void*>(data)}};
}

int64_t Tensor::count() const {
  int64_t count = 1;
  for (const int64_t size : shape_) count *= size;
  return count;
}

}  // namespace hotloop
