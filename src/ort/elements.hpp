// The values of ONNXTensorElementDataType. From 24 on they are not those of an ONNX file.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "hotloop/tensor.hpp"

namespace hotloop::ort {

using Element = std::pair<int, DType>;

inline constexpr auto kElements = std::to_array<Element>({
    {1, DType::Float32},
    {2, DType::UInt8},
    {3, DType::Int8},
    {4, DType::UInt16},
    {5, DType::Int16},
    {6, DType::Int32},
    {7, DType::Int64},
    {9, DType::Bool},
    {10, DType::Float16},
    {11, DType::Float64},
    {12, DType::UInt32},
    {13, DType::UInt64},
    {16, DType::BFloat16},
    {17, DType::Float8E4M3FN},
    {18, DType::Float8E4M3FNUZ},
    {19, DType::Float8E5M2},
    {20, DType::Float8E5M2FNUZ},
    {21, DType::UInt4},
    {22, DType::Int4},
    {23, DType::Float4E2M1},
    {24, DType::UInt2},
    {25, DType::Int2},
    {26, DType::Float8E8M0},
});

inline int element_of(DType dtype) {
  return std::ranges::find(kElements, dtype, &Element::second)->first;
}

/// Empty for what hotloop lacks, such as strings.
inline std::optional<DType> dtype_of_element(int element) {
  const auto* found = std::ranges::find(kElements, element, &Element::first);
  return found != kElements.end() ? std::optional(found->second) : std::nullopt;
}

/// Whether ONNX Runtime keeps several elements in a byte, where hotloop's tensors keep one.
inline bool is_packed(DType dtype) { return dtype >= DType::Float4E2M1; }

}  // namespace hotloop::ort
