#include "python/dlpack.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"

namespace nb = nanobind;

namespace hotloop::python {
namespace {

/// The values of DLDeviceType.
enum DeviceType : int32_t { kHost = 1, kCuda = 2, kPinned = 3, kManaged = 13 };

/// Has the layout of DLTensor.
struct Description {
  void* data;
  int32_t device_type;
  int32_t ordinal;
  int32_t rank;
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
  const int64_t* shape;
  const int64_t* strides;  ///< In elements.
  uint64_t byte_offset;
};

/// Has the layout of DLManagedTensor.
struct Unversioned {
  static constexpr const char* kName = "dltensor";
  static constexpr const char* kUsedName = "used_dltensor";

  Description description;
  void* context;
  void (*release)(Unversioned*);

  bool is_read_only() const { return false; }
};

/// Has the layout of DLManagedTensorVersioned.
struct Versioned {
  static constexpr const char* kName = "dltensor_versioned";
  static constexpr const char* kUsedName = "used_dltensor_versioned";

  uint32_t major = 1;
  uint32_t minor = 1;  ///< The first that has the 8-bit floats.
  void* context;
  void (*release)(Versioned*);
  uint64_t flags = 0;
  Description description;

  bool is_read_only() const { return (flags & 1) != 0; }
};

template <class Managed>
struct Lent {
  Managed managed;
  std::vector<int64_t> strides;
  PyObject* owner;
};

/// DLPack's code for each DType, up to those that it would pack several to a byte.
constexpr std::array<uint8_t, 18> kCodes = {6, 0, 0, 0, 0,  1,  1,  1,  1,
                                            2, 4, 2, 2, 10, 11, 12, 13, 14};
static_assert(kCodes.size() == static_cast<size_t>(DType::Float4E2M1));

DType dtype_of(const Description& description) {
  for (size_t index = 0; index < kCodes.size(); ++index) {
    const auto dtype = static_cast<DType>(index);
    if (kCodes[index] == description.code && 8 * size_of(dtype) == description.bits &&
        description.lanes == 1) {
      return dtype;
    }
  }
  fail<InputError>("DLPack's type {} of {} bits is not supported", description.code,
                   description.bits);
}

Memory memory_of(const Description& description) {
  switch (description.device_type) {
    case kHost:
    case kPinned: return Memory::Host;
    case kCuda:
    case kManaged: return Memory::Device;
    default:
      fail<InputError>("DLPack's device type {} is not supported; pass host or CUDA memory",
                       description.device_type);
  }
}

StridedTensor view_of(const Description& description) {
  const DType dtype = dtype_of(description);
  void* const first = static_cast<char*>(description.data) + description.byte_offset;
  StridedTensor view{{dtype,
                      {description.shape, description.shape + description.rank},
                      {std::shared_ptr<void>(), first},
                      memory_of(description)},
                     {},
                     description.ordinal};
  for (int axis = 0; description.strides != nullptr && axis < description.rank; ++axis) {
    view.byte_strides.push_back(description.strides[axis] * static_cast<int64_t>(size_of(dtype)));
  }
  return view;
}

/// Null if the object is no unused capsule of this kind.
template <class Managed>
Managed* contents_of(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, Managed::kName) == 0) return nullptr;
  return static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName));
}

template <class Managed>
void call_release(void* pointer) noexcept {
  auto* const managed = static_cast<Managed*>(pointer);
  if (managed != nullptr && managed->release != nullptr) managed->release(managed);
}

/// A consumer renames the capsule, which then no longer releases the tensor.
template <class Managed>
Imported take_over(nb::handle capsule, Managed* managed) {
  StridedTensor view = view_of(managed->description);
  PyCapsule_SetName(capsule.ptr(), Managed::kUsedName);
  return {std::move(view), nb::capsule(managed, call_release<Managed>), managed->is_read_only()};
}

/// A consumer may call it on any thread, and even once the interpreter has gone.
template <class Managed>
void release_lent(Managed* managed) {
  const std::unique_ptr<Lent<Managed>> lent(static_cast<Lent<Managed>*>(managed->context));
  if (Py_IsInitialized() == 0) return;
  const nb::gil_scoped_acquire gil;
  Py_DECREF(lent->owner);
}

template <class Managed>
nb::object lend(const Tensor& tensor, int ordinal, nb::handle owner) {
  const auto index = static_cast<size_t>(tensor.dtype());
  if (index >= kCodes.size()) throw nb::buffer_error("DLPack has no unpacked form of this dtype");
  const std::vector<int64_t>& shape = tensor.shape();
  auto* const lent = new Lent<Managed>{.strides = std::vector<int64_t>(shape.size(), 1),
                                       .owner = owner.inc_ref().ptr()};
  for (size_t axis = shape.size(); axis-- > 1;)
    lent->strides[axis - 1] = lent->strides[axis] * shape[axis];
  lent->managed.description = {.data = tensor.data(),
                               .device_type = kCuda,
                               .ordinal = ordinal,
                               .rank = static_cast<int32_t>(shape.size()),
                               .code = kCodes[index],
                               .bits = static_cast<uint8_t>(8 * size_of(tensor.dtype())),
                               .lanes = 1,
                               .shape = shape.data(),
                               .strides = lent->strides.data()};
  lent->managed.context = lent;
  lent->managed.release = release_lent<Managed>;
  const auto release_if_unused = [](PyObject* capsule) {
    call_release<Managed>(contents_of<Managed>(capsule));
  };
  nb::object capsule = nb::steal(PyCapsule_New(&lent->managed, Managed::kName, release_if_unused));
  if (capsule.is_valid()) return capsule;
  release_lent(&lent->managed);
  throw nb::python_error();
}

}  // namespace

Imported from_dlpack(nb::handle capsule) {
  if (auto* managed = contents_of<Unversioned>(capsule.ptr())) return take_over(capsule, managed);
  auto* const managed = contents_of<Versioned>(capsule.ptr());
  if (managed == nullptr) {
    throw nb::type_error("this is no DLPack capsule, or it has been used; call __dlpack__ again");
  }
  if (managed->major != 1) {
    fail<InputError>("the capsule is of DLPack {}; ask for one with max_version=(1, 0)",
                     managed->major);
  }
  return take_over(capsule, managed);
}

nb::object to_dlpack(const Tensor& tensor, int ordinal, nb::handle owner, bool versioned) {
  return (versioned ? lend<Versioned> : lend<Unversioned>)(tensor, ordinal, owner);
}

}  // namespace hotloop::python
