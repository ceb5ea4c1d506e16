#include "ort/values.hpp"

#include "hotloop/gpu.hpp"
#include "ort/entry.hpp"
#include "ort/types.hpp"

namespace hotloop::ort {

const Tensor& Value::tensor() const {
  const auto* found = std::get_if<Tensor>(&datum);
  if (found == nullptr) refuse(Code::InvalidArgument, "the value is no tensor; ask IsTensor first");
  return *found;
}

namespace {

/// A tensor with no elements behind it yet, whose count of bytes is known to fit.
Tensor outline(const int64_t* sizes, size_t rank, int element) {
  const DType dtype = buffer_dtype(element);
  const std::span<const int64_t> shape(rank == 0 ? sizes : &required(sizes), rank);
  auto bytes = static_cast<int64_t>(size_of(dtype));
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) {
      refuse(Code::InvalidArgument, "a tensor cannot have the size {}; give its real sizes", size);
    }
  }
  return Tensor::borrow(dtype, {shape.begin(), shape.end()}, nullptr);
}

Value* value_in(const MemoryInfo& memory, const Tensor& outline, void* data, size_t bytes,
                Allocator* owner) {
  memory.require_served();
  if (bytes < outline.bytes() || (data == nullptr && outline.bytes() != 0)) {
    refuse(Code::InvalidArgument, "the tensor needs {} bytes, but its buffer has {}",
           outline.bytes(), data != nullptr ? bytes : 0);
  }
  const std::shared_ptr<void> elements(data, [owner](void* owned) {
    if (owner != nullptr && owned != nullptr) owner->free(owner, owned);
  });
  return new Value{Tensor(outline.dtype(), outline.shape(), elements, memory.memory()), memory};
}

const std::vector<Tensor>& sequence_in(const Value& value) {
  const auto* found = std::get_if<std::vector<Tensor>>(&value.datum);
  if (found == nullptr) refuse(Code::Fail, "the value is no sequence; ask GetValueType first");
  return *found;
}

Value* allocated(Allocator& allocator, const Tensor& outline) {
  const MemoryInfo& memory = required(allocator.info(&allocator));
  return value_in(memory, outline, allocator.allocate(outline.bytes()), outline.bytes(),
                  &allocator);
}

Value* copy_of_item(const Value& value, int index, Allocator& allocator) {
  const std::vector<Tensor>& items = sequence_in(value);
  if (index < 0 || index >= std::ssize(items)) {
    refuse(Code::InvalidArgument, "the index is {}, but the sequence has {} items", index,
           items.size());
  }
  const Tensor& item = items[static_cast<size_t>(index)];
  Value* const copy = allocated(allocator, item);
  gpu::copy(copy->tensor(), item);
  return copy;
}

void* element_at(const Tensor& tensor, std::span<const int64_t> place) {
  if (place.size() != tensor.shape().size()) {
    refuse(Code::InvalidArgument, "the tensor has {} axes; give an index for each",
           tensor.shape().size());
  }
  int64_t offset = 0;
  for (size_t axis = 0; axis < place.size(); ++axis) {
    const int64_t size = tensor.shape()[axis];
    if (place[axis] < 0 || place[axis] >= size) {
      refuse(Code::InvalidArgument, "the index is {}, but axis {} has the size {}", place[axis],
             axis, size);
    }
    offset = offset * size + place[axis];
  }
  return static_cast<std::byte*>(tensor.data()) +
         static_cast<size_t>(offset) * size_of(tensor.dtype());
}

}  // namespace

Entries value_entries() {
  using Sizes = const int64_t*;
  const Entry data = entry([](const Value& value) { return value.tensor().data(); });
  return {
      {"CreateTensorAsOrtValue",
       entry([](Allocator& allocator, Sizes sizes, size_t rank, int element) {
         return allocated(allocator, outline(sizes, rank, element));
       })},
      {"CreateTensorWithDataAsOrtValue",
       entry([](const MemoryInfo& memory, void* buffer, size_t bytes, Sizes sizes, size_t rank,
                int element) {
         return value_in(memory, outline(sizes, rank, element), buffer, bytes, nullptr);
       })},
      {"CreateTensorWithDataAndDeleterAsOrtValue",
       entry(
           [](Allocator& owner, void* buffer, size_t bytes, Sizes sizes, size_t rank, int element) {
             return value_in(required(owner.info(&owner)), outline(sizes, rank, element), buffer,
                             bytes, &owner);
           })},
      {"CreateValue", entry([](const Value* const& first, size_t count, Kind kind) {
         if (kind != Kind::Sequence)
           refuse(Code::NotImplemented, "hotloop has no maps; use a sequence of tensors");
         std::vector<Tensor> items;
         for (const Value* item : std::span(&first, count))
           items.push_back(required(item).tensor());
         return new Value{std::move(items)};
       })},
      {"GetValue", entry([](const Value& value, int index, Allocator& allocator) {
         return copy_of_item(value, index, allocator);
       })},
      {"GetValueCount", entry([](const Value& value) { return sequence_in(value).size(); })},
      {"IsTensor", entry([](const Value& value) -> int {
         return std::holds_alternative<Tensor>(value.datum);
       })},
      {"IsSparseTensor", entry([](const Value& /*value*/) { return 0; })},
      {"HasValue", entry([](const Value& value) -> int {
         return !std::holds_alternative<std::monostate>(value.datum);
       })},
      {"GetValueType", entry([](const Value& value) { return type_of(value.datum).kind; })},
      {"GetTypeInfo", entry([](const Value& value) { return new Type(type_of(value.datum)); })},
      {"GetTensorTypeAndShape",
       entry([](const Value& value) { return new TensorType(type_of(value.tensor()).tensor); })},
      {"GetTensorElementTypeAndShapeDataReference",
       entry([](const Value& value, int& element, Sizes& sizes, size_t& rank) {
         element = element_of(value.tensor().dtype());
         rank = value.tensor().shape().size();
         sizes = rank != 0 ? value.tensor().shape().data() : nullptr;
       })},
      {"GetTensorMutableData", data},
      {"GetTensorData", data},
      {"GetTensorSizeInBytes", entry([](const Value& value) { return value.tensor().bytes(); })},
      {"GetTensorMemoryInfo", entry([](const Value& value) { return &value.memory; })},
      {"TensorAt", entry([](const Value& value, Sizes place, size_t rank) {
         return element_at(value.tensor(), {place, rank});
       })},
      {"ReleaseValue", release<Value>()},
  };
}

}  // namespace hotloop::ort
