// The types and shapes of declarations and values.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "hotloop/session.hpp"
#include "ort/elements.hpp"

namespace hotloop::ort {

/// The values of ONNXType.
enum class Kind : int { Unknown = 0, Tensor = 1, Sequence = 2, Optional = 6 };

/// An OrtTensorTypeAndShapeInfo.
struct TensorType {
  int element = 0;  ///< An ONNXTensorElementDataType.
  bool has_shape = true;
  std::vector<int64_t> sizes;      ///< -1 where it is not fixed.
  std::vector<std::string> names;  ///< One for each size.
};

/// An OrtTypeInfo. It also serves as the OrtSequenceTypeInfo and the OrtOptionalTypeInfo.
struct Type {
  Kind kind = Kind::Unknown;
  TensorType tensor;
  std::shared_ptr<const Type> contained;
};

/// Raises a status for the types that ONNX Runtime packs several to a byte, and hotloop does not.
void require_unpacked(DType dtype);

/// Raises a status if a buffer cannot have that type.
DType buffer_dtype(int element);

/// `sizes` replaces the names of axes.
Type type_of(const TensorInfo& info, const std::map<std::string, int64_t>& sizes);
Type type_of(const Datum& datum);

}  // namespace hotloop::ort
