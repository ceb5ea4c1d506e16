#include "cuda/jit/tensor_map.hpp"

#include <fmt/ranges.h>
#include <algorithm>
#include <cstring>

#include "base/fail.hpp"
#include "cuda/driver/driver.hpp"

namespace hotloop::cuda {
namespace {

constexpr size_t kMostAxes = 5;
constexpr CUtensorMapL2promotion kPromotion = CU_TENSOR_MAP_L2_PROMOTION_L2_128B;

CUtensorMapDataType element_type_of(DType dtype) {
  if (size_of(dtype) == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  if (dtype == DType::Float32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  if (dtype == DType::Float16) return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
  ensure(dtype == DType::BFloat16, "a tensor map holds bytes, or floats of 16 or 32 bits");
  return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
}

/// Drivers up to CUDA 13.1 set a flag that lets TMA touch memory beyond a tensor of
/// less than 128 KB. NVIDIA's remedy is to clear it.
void mend_small_map(const TensorMap& map, CUtensorMap& encoded) {
  uint64_t bytes = map.sizes[0] * size_of(map.dtype);
  for (size_t axis = 1; axis < map.sizes.size(); ++axis) {
    bytes += (map.sizes[axis] - 1) * map.byte_strides[axis - 1];
  }
  if (driver().version <= 13010 && bytes < 128 << 10) encoded.opaque[1] &= ~(uint64_t{1} << 21);
}

CUresult encode(const TensorMap& map, CUtensorMap& encoded) {
  const auto rank = static_cast<cuuint32_t>(map.sizes.size());
  std::array<cuuint64_t, kMostAxes> strides{};  // Never null, even for a single axis.
  std::ranges::copy(map.byte_strides, strides.begin());
  std::array<cuuint32_t, kMostAxes> steps{1, 1, 1, 1, 1};
  const size_t row_bytes = map.box[0] * size_of(map.dtype);
  const CUtensorMapSwizzle swizzle = row_bytes == 32   ? CU_TENSOR_MAP_SWIZZLE_32B
                                     : row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                       : CU_TENSOR_MAP_SWIZZLE_128B;
  if (!map.im2col) {
    return driver().cuTensorMapEncodeTiled.attempt(
        &encoded, element_type_of(map.dtype), rank, pointer_to(map.address), map.sizes.data(),
        strides.data(), map.box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
        kPromotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
  steps[1] = map.pixel_strides[0];
  steps[2] = map.pixel_strides[1];
  return driver().cuTensorMapEncodeIm2col.attempt(
      &encoded, element_type_of(map.dtype), rank, pointer_to(map.address), map.sizes.data(),
      strides.data(), map.lower_corner.data(), map.upper_corner.data(), map.box[0], map.box[1],
      steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, kPromotion,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

}  // namespace

void encode_tensor_maps(Launch& launch) {
  for (const TensorMap& map : launch.tensor_maps) {
    const size_t rank = map.sizes.size();
    ensure(rank <= kMostAxes && map.byte_strides.size() + 1 == rank &&
               (map.im2col ? rank == 4 && map.box.size() == 2 : map.box.size() == rank),
           "a tensor map's lists agree in length");
    ensure(map.argument_offset % 64 == 0 &&
               map.argument_offset + sizeof(CUtensorMap) <= launch.arguments.size(),
           "a tensor map has an aligned place among the arguments");
    CUtensorMap encoded{};
    if (const CUresult status = encode(map, encoded)) {
      throw_status(status,
                   fmt::format("encoding a tensor map for {} (address {:#x}; sizes {}; "
                               "strides {}; box {}; corners {} and {})",
                               launch.source->name, map.address, map.sizes, map.byte_strides,
                               map.box, map.lower_corner, map.upper_corner)
                       .c_str());
    }
    mend_small_map(map, encoded);
    std::memcpy(launch.arguments.data() + map.argument_offset, &encoded, sizeof(encoded));
  }
}

}  // namespace hotloop::cuda
