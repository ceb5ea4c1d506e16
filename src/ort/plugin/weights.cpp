#include "ort/plugin/weights.hpp"

#include <cstring>
#include <utility>

#include "base/fail.hpp"
#include "onnx/read.hpp"
#include "onnx/read_tensor.hpp"
#include "ort/elements.hpp"

namespace hotloop::ort::plugin {
namespace {

/// A model with no weight of this size is not worth reading again.
constexpr size_t kLargeWeight = 256 << 10;

std::string_view bytes_of(Ort::ConstValue value) {
  return {static_cast<const char*>(value.GetTensorRawData()), value.GetTensorSizeInBytes()};
}

Weight weight_of(Ort::ConstValue value, bool copies) {
  const auto type = value.GetTensorTypeAndShapeInfo();
  const DType dtype = dtype_of(type.GetElementType());
  return onnx::from_bytes(dtype, type.GetShape(),
                          copies ? copy_bytes(bytes_of(value)) : SharedBytes{{}, bytes_of(value)});
}

bool are_equal(const Tensor& one, const Tensor& other) {
  return one.dtype() == other.dtype() && one.shape() == other.shape() &&
         (one.bytes() == 0 || std::memcmp(one.data(), other.data(), one.bytes()) == 0);
}

}  // namespace

DType dtype_of(ONNXTensorElementDataType element) {
  if (const std::optional<DType> dtype = dtype_of_element(element)) return *dtype;
  if (element == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) fail<UnsupportedError>("it uses strings");
  fail<UnsupportedError>("it uses the element type {}", static_cast<int>(element));
}

Weight borrow_weight(Ort::ConstValue value) { return weight_of(value, false); }

Weight copy_weight(Ort::ConstValue value) { return weight_of(value, true); }

Weight Weights::keep(const std::string& name, Ort::ConstValue value) {
  const Tensor wanted = borrow_weight(value)->tensor();
  if (!unread_.empty() && wanted.bytes() >= kLargeWeight) read_file();
  for (auto [known, end] = known_.equal_range(name); known != end; ++known) {
    if (are_equal(known->second->tensor(), wanted)) return known->second;
  }
  return known_.emplace(name, copy_weight(value))->second;
}

void Weights::read_file() try {
  const onnx::Model model = onnx::read_model(std::exchange(unread_, {}));
  std::multimap<std::string, Weight> found;
  size_t bytes = 0;
  for (const auto& [name, weight] : model.graph.initializers) {
    if (weight) bytes += found.emplace(name, weight)->second->bytes();
  }
  // A smaller file is read and not mapped, and one weight of it would keep all of it in memory.
  if (bytes > kLargestFileRead) known_.merge(found);
} catch (const Error&) {
  return;  // It is in ONNX Runtime's own format, or has gone. Copies serve as well.
}

}  // namespace hotloop::ort::plugin
