#include "python/gpu_array.hpp"

#include "base/byte_count.hpp"
#include "base/fail.hpp"
#include "hotloop/gpu.hpp"
#include "python/arrays.hpp"
#include "python/dlpack.hpp"
#include "python/gil.hpp"

namespace nb = nanobind;

namespace hotloop::python {
namespace {

std::vector<int64_t> numbers_in(nb::handle items) {
  std::vector<int64_t> numbers;
  for (const nb::handle item : items) numbers.push_back(nb::cast<int64_t>(item));
  return numbers;
}

nb::tuple shape_of(const GpuArray& array) {
  nb::list sizes;
  for (const int64_t size : array.tensor().shape()) sizes.append(size);
  return nb::tuple(sizes);
}

bool is_row_major(const StridedTensor& array) {
  auto expected = static_cast<int64_t>(size_of(array.tensor.dtype()));
  for (size_t axis = array.byte_strides.size(); axis-- > 0;) {
    const int64_t size = array.tensor.shape().at(axis);
    if (size != 1 && array.byte_strides[axis] != expected) return false;
    expected *= size;
  }
  return true;
}

/// A strided array is copied, after the work on the default stream.
GpuArray view_of(StridedTensor array, nb::object owner) {
  if (byte_count(array.tensor.dtype(), array.tensor.shape()) == 0 || is_row_major(array)) {
    return {std::move(array.tensor), array.ordinal, std::move(owner)};
  }
  return {without_gil([&] { return gpu::packed(array.tensor, array.byte_strides); }),
          array.ordinal};
}

GpuArray view_at(uint64_t address, nb::handle shape, nb::handle dtype, nb::handle byte_strides,
                 nb::object owner) {
  Tensor tensor = gpu::borrow(dtype_of("the array", dtype), numbers_in(shape),
                              reinterpret_cast<const void*>(address));
  const int ordinal = tensor.count() == 0 ? 0 : gpu::ordinal_of(tensor.data());
  return view_of({std::move(tensor), numbers_in(byte_strides), ordinal}, std::move(owner));
}

/// A GpuArray, or a NumPy array if the capsule's tensor is on the host.
nb::object view_dlpack(nb::handle capsule) {
  auto [view, owner, is_read_only] = from_dlpack(capsule);
  const Tensor& tensor = view.tensor;
  if (tensor.memory() == Memory::Device) return nb::cast(view_of(view, owner));
  if (tensor.count() != 0 && !is_row_major(view)) {
    fail<InputError>("the capsule's tensor is not row-major; pass the array, or a packed copy");
  }
  nb::object array =
      to_array({tensor.dtype(), tensor.shape(), {tensor.data(), [kept = owner](void*) {}}});
  if (is_read_only) array.attr("flags").attr("writeable") = false;
  return array;
}

nb::object to_host(const GpuArray& array) {
  const Tensor copy = Tensor::empty(array.tensor().dtype(), array.tensor().shape());
  without_gil([&] { gpu::copy(copy, array.tensor()); });
  return to_array(copy);
}

nb::object as_array(const GpuArray& array, nb::handle dtype, nb::handle copy) {
  if (copy.is(Py_False)) throw nb::value_error("a GPU array reaches NumPy only as a copy");
  return dtype.is_none() ? to_host(array) : to_host(array).attr("astype")(dtype);
}

/// `source` is a GpuArray or a plain array.
void assign(const GpuArray& array, nb::handle source) {
  const Tensor from = nb::isinstance<GpuArray>(source) ? nb::cast<const GpuArray&>(source).tensor()
                                                       : borrow_array("the array", source);
  without_gil([&] { gpu::copy(array.tensor(), from); });
}

/// The elements are complete, so the consumer's stream has nothing to wait for.
nb::object dlpack_of(nb::handle_t<GpuArray> self, const nb::kwargs& options) {
  GpuArray& array = nb::cast<GpuArray&>(self);
  const nb::object device = options.attr("get")("dl_device");
  if (!device.is_none() && !device.equal(self.attr("__dlpack_device__")())) {
    throw nb::buffer_error("a GpuArray stays on its GPU; call numpy() for a copy on the host");
  }
  const nb::object newest = options.attr("get")("max_version");
  const bool versioned = !newest.is_none() && nb::cast<int>(newest[0]) >= 1;
  if (!options.attr("get")("copy").is(Py_True))
    return to_dlpack(array.lend(), array.ordinal(), self, versioned);
  const Tensor& source = array.tensor();
  const nb::object copy = nb::cast(
      GpuArray(gpu::empty(source.dtype(), source.shape(), array.ordinal()), array.ordinal()));
  assign(nb::cast<const GpuArray&>(copy), self);
  return to_dlpack(nb::cast<GpuArray&>(copy).lend(), array.ordinal(), copy, versioned);
}

nb::dict cuda_interface_of(GpuArray& array) {
  const Tensor& tensor = array.lend();
  nb::dict fields;
  fields["version"] = 3;
  fields["shape"] = shape_of(array);
  fields["typestr"] = numpy_dtype(tensor.dtype()).attr("str");
  fields["data"] =
      nb::make_tuple(tensor.count() != 0 ? reinterpret_cast<uint64_t>(tensor.data()) : 0, false);
  fields["strides"] = nb::none();
  fields["stream"] = nb::none();
  return fields;
}

void define_class(nb::module_& module) {
  using Array = const GpuArray&;
  nb::class_<GpuArray>(module, "GpuArray",
                       "A row-major array in GPU memory, which PyTorch, CuPy and JAX take through "
                       "DLPack with no copy.")
      .def_prop_ro("shape", shape_of)
      .def_prop_ro("dtype", [](Array array) { return numpy_dtype(array.tensor().dtype()); })
      .def_prop_ro("nbytes", [](Array array) { return array.tensor().bytes(); })
      .def_prop_ro("device", [](Array array) { return nb::str("cuda:{}").format(array.ordinal()); })
      .def("numpy", to_host, "Returns a copy on the host.")
      .def("data_ptr",
           [](GpuArray& array) { return reinterpret_cast<uint64_t>(array.lend().data()); })
      .def("_assign", assign)
      .def("__array__", as_array, nb::arg("dtype") = nb::none(), nb::arg("copy") = nb::none())
      .def("__dlpack__", dlpack_of)
      .def("__dlpack_device__", [](Array array) { return nb::make_tuple(2, array.ordinal()); })
      .def_prop_ro("__cuda_array_interface__", cuda_interface_of)
      .def("__repr__", [](nb::handle self) {
        return nb::str("GpuArray(shape={}, dtype={}, device={!r})")
            .format(self.attr("shape"), self.attr("dtype"), self.attr("device"));
      });
}

}  // namespace

GpuArray::~GpuArray() {
  if (is_lent_ && !owner_.is_valid()) gpu::release_when_idle(std::move(tensor_), ordinal_);
}

void define_gpu_arrays(nb::module_& module) {
  define_class(module);
  module.def("view_dlpack", view_dlpack, nb::arg().none());
  module.def("view_at", view_at);
  module.def("gpu_empty", [](nb::handle shape, nb::handle dtype, int ordinal) {
    const DType element = dtype_of("the array", dtype);
    const std::vector<int64_t> sizes = numbers_in(shape);
    return GpuArray(without_gil([&] { return gpu::empty(element, sizes, ordinal); }), ordinal);
  });
  module.def("pinned_empty", [](nb::handle shape, nb::handle dtype, int ordinal) {
    const DType element = dtype_of("the array", dtype);
    const std::vector<int64_t> sizes = numbers_in(shape);
    return to_array(without_gil([&] { return gpu::pinned_empty(element, sizes, ordinal); }));
  });
  module.def("ordinal_in_use", [] { return without_gil(gpu::ordinal_in_use); });
  module.def("wait_for_stream", [](int ordinal, uint64_t stream) {
    without_gil([&] { gpu::wait(ordinal, reinterpret_cast<gpu::Stream>(stream)); });
  });
  module.def("wait_for_all", [](int ordinal) { without_gil([&] { gpu::wait_for_all(ordinal); }); });
  module.def("ordinal_of",
             [](uint64_t address) { return gpu::ordinal_of(reinterpret_cast<void*>(address)); });
}

}  // namespace hotloop::python
