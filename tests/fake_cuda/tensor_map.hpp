// What the fake driver keeps in a CUtensorMap.
#pragma once

#include <array>
#include <cstdint>

namespace simulator {

struct TensorMap {
  static constexpr uint64_t kMagic = 0x70616d726f736e74;

  /// The flag that real drivers set wrongly for small tensors. It is set here for all.
  static constexpr uint64_t kReadsAhead = uint64_t{1} << 21;

  uint64_t magic = kMagic;
  uint64_t flags = kReadsAhead;
  const char* address;
  std::array<uint64_t, 4> sizes{1, 1, 1, 1};
  std::array<uint64_t, 4> byte_strides{};   ///< The first is the size of an element.
  std::array<uint16_t, 4> box{1, 1, 1, 1};  ///< Or the channels and the pixels.
  std::array<int16_t, 2> lower_corner{};
  std::array<int16_t, 2> upper_corner{};
  std::array<uint8_t, 2> pixel_strides{};
  uint8_t rank;
  bool im2col;
  bool rounds_to_tf32;

  size_t row_bytes() const { return box[0] * byte_strides[0]; }
};

}  // namespace simulator
