#include "ort/types.hpp"

#include <algorithm>

#include "ort/entry.hpp"

namespace hotloop::ort {
namespace {

Type wrapped(Kind kind, Type contained) {
  return {kind, {}, std::make_shared<const Type>(std::move(contained))};
}

Type tensor_type(const Tensor& tensor) {
  const std::vector<int64_t>& shape = tensor.shape();
  return {Kind::Tensor,
          {element_of(tensor.dtype()), true, shape, std::vector<std::string>(shape.size())}};
}

template <Kind Wanted>
Entry cast_to_wrapper() {
  return entry([](const Type& type) { return type.kind == Wanted ? &type : nullptr; });
}

}  // namespace

void require_unpacked(DType dtype) {
  if (is_packed(dtype)) {
    refuse(Code::NotImplemented,
           "hotloop cannot use packed buffers of {}; cast it inside the model", name_of(dtype));
  }
}

DType buffer_dtype(int element) {
  const std::optional<DType> dtype = dtype_of_element(element);
  if (!dtype) {
    refuse(Code::NotImplemented, "hotloop has no element type {}; use numbers or booleans",
           element);
  }
  require_unpacked(*dtype);
  return *dtype;
}

Type type_of(const TensorInfo& info, const std::map<std::string, int64_t>& sizes) {
  Type type{Kind::Tensor, {element_of(info.dtype), info.shape.has_value()}};
  for (const DeclaredSize& axis : info.shape.value_or(std::vector<DeclaredSize>())) {
    int64_t& size = type.tensor.sizes.emplace_back(-1);
    std::string& name = type.tensor.names.emplace_back();
    if (const auto* fixed = std::get_if<int64_t>(&axis)) size = *fixed;
    if (const auto* given = std::get_if<std::string>(&axis)) name = *given;
    if (const auto found = sizes.find(name); found != sizes.end()) {
      size = found->second;
      name.clear();
    }
  }
  if (info.is_sequence) type = wrapped(Kind::Sequence, type);
  return info.is_optional ? wrapped(Kind::Optional, type) : type;
}

Type type_of(const Datum& datum) {
  if (const auto* tensor = std::get_if<Tensor>(&datum)) return tensor_type(*tensor);
  const auto* sequence = std::get_if<std::vector<Tensor>>(&datum);
  if (sequence == nullptr) return {};
  const int element = sequence->empty() ? 0 : element_of(sequence->front().dtype());
  return wrapped(Kind::Sequence, {Kind::Tensor, {element, false}});
}

Entries type_entries() {
  const Entry contained =
      entry([](const Type& type) { return new Type(required(type.contained.get())); });
  return {
      {"GetOnnxTypeFromTypeInfo", entry([](const Type& type) { return type.kind; })},
      {"CastTypeInfoToTensorInfo",
       entry([](const Type& type) { return type.kind == Kind::Tensor ? &type.tensor : nullptr; })},
      {"CastTypeInfoToSequenceTypeInfo", cast_to_wrapper<Kind::Sequence>()},
      {"CastTypeInfoToOptionalTypeInfo", cast_to_wrapper<Kind::Optional>()},
      {"CastTypeInfoToMapTypeInfo", entry([](const Type& /*type*/) -> void* { return nullptr; })},
      {"GetSequenceElementType", contained},
      {"GetOptionalContainedTypeInfo", contained},
      {"ReleaseTypeInfo", release<Type>()},
      {"CreateTensorTypeAndShapeInfo", create<TensorType>()},
      {"SetTensorElementType",
       entry([](TensorType& type, int element) { type.element = element; })},
      {"SetDimensions", entry([](TensorType& type, const int64_t* sizes, size_t rank) {
         type.sizes.assign(sizes, sizes + rank);
         type.names.resize(rank);
       })},
      {"GetTensorElementType", entry([](const TensorType& type) { return type.element; })},
      {"GetDimensionsCount", entry([](const TensorType& type) { return type.sizes.size(); })},
      {"GetDimensions", entry([](const TensorType& type, int64_t* sizes, size_t room) {
         std::copy_n(type.sizes.begin(), std::min(room, type.sizes.size()), sizes);
       })},
      {"GetSymbolicDimensions", entry([](const TensorType& type, const char** names, size_t room) {
         for (size_t axis = 0; axis < std::min(room, type.names.size()); ++axis) {
           names[axis] = type.names[axis].c_str();
         }
       })},
      {"GetTensorShapeElementCount", entry([](const TensorType& type) {
         size_t count = 1;
         for (const int64_t size : type.sizes) {
           if (size < 0) return SIZE_MAX;
           count *= static_cast<size_t>(size);
         }
         return count;
       })},
      {"TensorTypeAndShape_HasShape",
       plain([](const TensorType* type) { return type->has_shape; })},
      {"ReleaseTensorTypeAndShapeInfo", release<TensorType>()},
  };
}

}  // namespace hotloop::ort
