// Memory, copies and tensor maps.
#include "allocations.hpp"

#include <algorithm>
#include <cstring>
#include <map>

#include "driver.hpp"
#include "tensor_map.hpp"

namespace fake {
namespace {

constexpr std::align_val_t kAlignment{256};

std::map<const void*, Allocation>& allocations() {
  static auto& all = *new std::map<const void*, Allocation>;
  return all;
}

/// Kernels alternate between a few allocations, and a search for each access would be slow.
std::array<Allocation*, 3> recent{};

int64_t& bytes_in_use(bool is_pinned) {
  return is_pinned ? observed().pinned_bytes : observed().device_bytes;
}

int64_t allocations_to_spare = 0;
int64_t allocations_to_refuse = 0;

char* allocate(size_t bytes, bool is_pinned) {
  expect(allocations_to_spare-- > 0 || allocations_to_refuse-- <= 0, "the test allows it",
         CUDA_ERROR_OUT_OF_MEMORY);
  expect(bytes > 0, "an allocation has a size");
  expect(bytes <= kDeviceBytes - bytes_in_use(is_pinned), "memory is left",
         CUDA_ERROR_OUT_OF_MEMORY);
  auto* data = static_cast<char*>(::operator new(bytes, kAlignment));
  std::memset(data, simulator::kPoison, bytes);
  allocations()[data] = {data, bytes, is_pinned, current_device()};
  bytes_in_use(is_pinned) += static_cast<int64_t>(bytes);
  ++observed().allocations;
  return data;
}

void release(void* data, bool is_pinned) {
  finish_all_streams();
  const auto found = allocations().find(data);
  expect(found != allocations().end() && found->second.is_pinned == is_pinned,
         "what is freed was allocated so");
  bytes_in_use(is_pinned) -= static_cast<int64_t>(found->second.bytes);
  allocations().erase(found);
  recent = {};
  ::operator delete(data, kAlignment);
}

void* on_device(CUdeviceptr address, size_t bytes) {
  auto* pointer = reinterpret_cast<void*>(address);
  const Allocation* allocation = find_allocation(pointer, bytes);
  expect(allocation != nullptr && !allocation->is_pinned, "the range is in one device allocation");
  return pointer;
}

bool is_pinned(const void* host, size_t bytes) {
  const Allocation* allocation = find_allocation(host, 1);
  expect(
      allocation == nullptr || (allocation->is_pinned && find_allocation(host, bytes) != nullptr),
      "host memory is pageable, or in one pinned allocation");
  return allocation != nullptr;
}

simulator::TensorMap describe_tensor(CUtensorMapDataType type, cuuint32_t rank, void* address,
                                     const cuuint64_t* sizes, const cuuint64_t* strides,
                                     cuuint32_t row_elements, CUtensorMapInterleave interleave,
                                     CUtensorMapSwizzle swizzle, CUtensorMapFloatOOBfill fill) {
  const bool is_tf32 = type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  const size_t element = is_tf32 ? 4 : type == CU_TENSOR_MAP_DATA_TYPE_UINT8 ? 1 : 2;
  expect(current_card().architecture >= 90, "the card has tensor maps", CUDA_ERROR_NOT_SUPPORTED);
  expect((element != 2 || type == CU_TENSOR_MAP_DATA_TYPE_FLOAT16 ||
          type == CU_TENSOR_MAP_DATA_TYPE_BFLOAT16) &&
             rank >= 1 && rank <= 4 && interleave == CU_TENSOR_MAP_INTERLEAVE_NONE &&
             fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
         "this kind of tensor map is simulated");
  expect(address != nullptr && reinterpret_cast<size_t>(address) % 16 == 0,
         "a tensor starts at a multiple of 16 bytes");
  expect(swizzle >= CU_TENSOR_MAP_SWIZZLE_32B && swizzle <= CU_TENSOR_MAP_SWIZZLE_128B &&
             row_elements * element == 16U << swizzle,
         "a box's rows are as long as its swizzle");
  simulator::TensorMap map{.address = static_cast<const char*>(address),
                           .rank = static_cast<uint8_t>(rank),
                           .rounds_to_tf32 = is_tf32};
  for (size_t axis = 0; axis < rank; ++axis) {
    map.sizes[axis] = sizes[axis];
    map.byte_strides[axis] = axis == 0 ? element : strides[axis - 1];
    expect(sizes[axis] >= 1 && sizes[axis] <= uint64_t{1} << 32,
           "a tensor's sizes are from 1 to 2^32");
    expect(axis == 0 || (strides[axis - 1] % 16 == 0 && strides[axis - 1] < uint64_t{1} << 40),
           "a tensor's strides are multiples of 16 bytes, below 2^40");
  }
  return map;
}

void store(const simulator::TensorMap& map, CUtensorMap* encoded) {
  static_assert(sizeof(map) <= sizeof(*encoded));
  expect(reinterpret_cast<size_t>(encoded) % 64 == 0, "a tensor map is aligned to 64 bytes");
  std::memcpy(encoded->opaque, &map, sizeof(map));
}

}  // namespace

Allocation* find_allocation(const void* address, size_t bytes) {
  const auto holds = [&](const Allocation* allocation) {
    if (allocation == nullptr) return false;
    const size_t offset =
        reinterpret_cast<size_t>(address) - reinterpret_cast<size_t>(allocation->data);
    return offset < allocation->bytes && bytes <= allocation->bytes - offset;
  };
  for (Allocation* allocation : recent) {
    if (holds(allocation)) return allocation;
  }
  const auto after = allocations().upper_bound(address);
  if (after == allocations().begin() || !holds(&std::prev(after)->second)) return nullptr;
  recent = {&std::prev(after)->second, recent[0], recent[1]};
  return recent[0];
}

}  // namespace fake

using fake::expect;
using fake::in_context;

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return in_context([&] {
    fake::expect_no_global_capture();
    *address = reinterpret_cast<CUdeviceptr>(fake::allocate(bytes, false));
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return in_context([&] { fake::release(reinterpret_cast<void*>(address), false); });
}

CUresult cuMemHostAlloc(void** data, size_t bytes, unsigned /*flags*/) {
  return in_context([&] {
    fake::expect_no_global_capture();
    *data = fake::allocate(bytes, true);
  });
}

void fake_cuda_refuse_memory(int64_t spared, int64_t refused) {
  fake::guarded([&] {
    fake::allocations_to_spare = spared;
    fake::allocations_to_refuse = refused;
  });
}

CUresult cuMemFreeHost(void* data) {
  return in_context([&] { fake::release(data, true); });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** answers,
                                CUdeviceptr address) {
  return fake::guarded([&] {
    const fake::Allocation* allocation = fake::find_allocation(reinterpret_cast<void*>(address), 1);
    for (unsigned index = 0; index < count; ++index) {
      int& answer = *static_cast<int*>(answers[index]);
      if (attributes[index] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
        answer = allocation != nullptr ? allocation->device : CU_DEVICE_INVALID;
        continue;
      }
      expect(attributes[index] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE, "the attribute is simulated");
      answer = 0;
      if (allocation != nullptr) {
        answer = allocation->is_pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
      }
    }
  });
}

/// Pageable memory is read before the call returns.
CUresult cuMemcpyHtoDAsync(CUdeviceptr address, const void* host, size_t bytes, CUstream stream) {
  return in_context([&] {
    void* target = fake::on_device(address, bytes);
    if (fake::is_pinned(host, bytes)) {
      fake::enqueue(stream, [=] { std::memcpy(target, host, bytes); });
      return;
    }
    fake::enqueue(stream, [target, copy = std::string(static_cast<const char*>(host), bytes)] {
      std::ranges::copy(copy, static_cast<char*>(target));
    });
  });
}

CUresult cuMemcpyDtoHAsync(void* host, CUdeviceptr address, size_t bytes, CUstream stream) {
  return in_context([&] {
    fake::is_pinned(host, bytes);
    fake::enqueue(stream, [=, source = fake::on_device(address, bytes)] {
      std::memcpy(host, source, bytes);
    });
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return in_context([&] {
    expect(to + bytes <= from || from + bytes <= to, "a copy does not overlap itself");
    ++fake::observed().copies_within_device;
    fake::enqueue(stream,
                  [bytes, target = fake::on_device(to, bytes),
                   source = fake::on_device(from, bytes)] { std::memcpy(target, source, bytes); });
  });
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* copy, CUstream stream) {
  if (std::min(copy->srcPitch, copy->dstPitch) < copy->WidthInBytes)
    return CUDA_ERROR_INVALID_VALUE;
  CUresult status = CUDA_SUCCESS;
  for (size_t row = 0; row < copy->Height && status == CUDA_SUCCESS; ++row) {
    const size_t to = row * copy->dstPitch;
    const size_t from = row * copy->srcPitch;
    if (copy->srcMemoryType == CU_MEMORYTYPE_HOST) {
      status =
          cuMemcpyHtoDAsync(copy->dstDevice + to, static_cast<const char*>(copy->srcHost) + from,
                            copy->WidthInBytes, stream);
    } else if (copy->dstMemoryType == CU_MEMORYTYPE_HOST) {
      status = cuMemcpyDtoHAsync(static_cast<char*>(copy->dstHost) + to, copy->srcDevice + from,
                                 copy->WidthInBytes, stream);
    } else {
      status = cuMemcpyDtoDAsync(copy->dstDevice + to, copy->srcDevice + from, copy->WidthInBytes,
                                 stream);
    }
  }
  return status;
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes, CUstream stream) {
  return in_context([&] {
    fake::enqueue(stream, [=, target = fake::on_device(address, bytes)] {
      std::memset(target, value, bytes);
    });
  });
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* encoded, CUtensorMapDataType type, cuuint32_t rank,
                                void* address, const cuuint64_t* sizes, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion /*promotion*/,
                                CUtensorMapFloatOOBfill fill) {
  return in_context([&] {
    auto map = fake::describe_tensor(type, rank, address, sizes, strides, box[0], interleave,
                                     swizzle, fill);
    for (size_t axis = 0; axis < rank; ++axis) {
      expect(box[axis] >= 1 && box[axis] <= 256, "a box's sides are from 1 to 256");
      expect(steps[axis] == 1, "a tiled map skips no elements");
      map.box[axis] = static_cast<uint16_t>(box[axis]);
    }
    fake::store(map, encoded);
  });
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap* encoded, CUtensorMapDataType type, cuuint32_t rank,
                                 void* address, const cuuint64_t* sizes, const cuuint64_t* strides,
                                 const int* lower, const int* upper, cuuint32_t channels,
                                 cuuint32_t pixels, const cuuint32_t* steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion /*promotion*/,
                                 CUtensorMapFloatOOBfill fill) {
  return in_context([&] {
    auto map = fake::describe_tensor(type, rank, address, sizes, strides, channels, interleave,
                                     swizzle, fill);
    expect(rank == 4 && steps[0] == 1 && steps[3] == 1,
           "the map is of images, and skips only pixels");
    expect(pixels >= 1 && pixels <= 1024, "a copy takes from 1 to 1024 pixels");
    map.im2col = true;
    map.box = {static_cast<uint16_t>(channels), static_cast<uint16_t>(pixels)};
    for (const size_t axis : {0, 1}) {
      expect(
          std::min(lower[axis], upper[axis]) >= -128 && std::max(lower[axis], upper[axis]) <= 127,
          "the corners are from -128 to 127");
      expect(lower[axis] < static_cast<int64_t>(sizes[axis + 1]) + upper[axis],
             "the bounding box has an area");
      expect(steps[axis + 1] >= 1 && steps[axis + 1] <= 8, "the pixel strides are from 1 to 8");
      map.lower_corner[axis] = static_cast<int16_t>(lower[axis]);
      map.upper_corner[axis] = static_cast<int16_t>(upper[axis]);
      map.pixel_strides[axis] = static_cast<uint8_t>(steps[axis + 1]);
    }
    fake::store(map, encoded);
  });
}
