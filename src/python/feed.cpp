#include "python/feed.hpp"

#include "base/fail.hpp"
#include "hotloop/gpu.hpp"
#include "python/arrays.hpp"
#include "python/gpu_array.hpp"

namespace nb = nanobind;

namespace hotloop::python {
namespace {

nb::object helper(const char* name) { return nb::module_::import_("hotloop._arrays").attr(name); }

const TensorInfo* find_input(const Session& session, std::string_view name, size_t likely) {
  const std::vector<TensorInfo>& inputs = session.inputs();
  if (likely < inputs.size() && inputs[likely].name == name) return &inputs[likely];
  for (const TensorInfo& input : inputs) {
    if (input.name == name) return &input;
  }
  return nullptr;
}

}  // namespace

nb::object to_str(std::string_view text, const char* errors) {
  PyObject* const result =
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), errors);
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

std::string from_str(nb::handle key) {
  if (!nb::isinstance<nb::str>(key)) {
    fail<InputError>("the feed has the key {}; use the names that session.inputs gives",
                     nb::repr(key).c_str());
  }
  Py_ssize_t size = 0;
  if (const char* text = PyUnicode_AsUTF8AndSize(key.ptr(), &size)) {
    return {text, static_cast<size_t>(size)};
  }
  PyErr_Clear();
  const nb::bytes raw(key.attr("encode")("utf-8", "surrogateescape"));
  return {raw.c_str(), raw.size()};
}

Feed::Feed(const Session& session, nb::handle feed) {
  const auto items = nb::isinstance<nb::dict>(feed) ? nb::borrow(feed) : helper("as_dict")(feed);
  for (const auto [key, value] : nb::borrow<nb::dict>(items)) {
    std::string name = from_str(key);
    Datum datum = to_datum(name, value, find_input(session, name, data_.size()));
    data_.emplace_back(std::move(name), std::move(datum));
  }
}

void Feed::await_inputs() const {
  for (const int ordinal : busy_gpus_) gpu::wait(ordinal);
}

NamedTensors Feed::tensors() const {
  NamedTensors tensors;
  for (const auto& [name, datum] : data_) {
    if (std::holds_alternative<std::vector<Tensor>>(datum)) {
      fail<InputError>("input \"{}\" is a sequence, which only run() takes", name);
    }
    if (const auto* tensor = std::get_if<Tensor>(&datum)) tensors.emplace_back(name, *tensor);
  }
  return tensors;
}

Datum Feed::to_datum(std::string_view name, nb::handle value, const TensorInfo* input) {
  if (value.is_none()) return {};
  const bool is_list = nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value);
  if (input == nullptr || !input->is_sequence || !is_list) return to_tensor(name, value, input);
  std::vector<Tensor> sequence;
  for (const nb::handle item : value) sequence.push_back(to_tensor(name, item, input));
  return sequence;
}

Tensor Feed::to_tensor(std::string_view name, nb::handle value, const TensorInfo* input) {
  if (is_plain_array(value) || nb::isinstance<GpuArray>(value)) {
    arrays_.push_back(nb::borrow(value));
  } else {
    const nb::handle declared = input != nullptr ? numpy_dtype(input->dtype) : Py_None;
    arrays_.push_back(helper("as_plain_array")(to_str(name), value, declared));
  }
  if (!nb::isinstance<GpuArray>(arrays_.back())) {
    return borrow_array(name, arrays_.back());
  }
  const auto& array = nb::cast<const GpuArray&>(arrays_.back());
  if (array.is_shared()) busy_gpus_.insert(array.ordinal());
  return array.tensor();
}

Links to_links(nb::handle map) {
  Links links;
  for (const auto [input, output] : nb::cast<nb::dict>(map))
    links[from_str(input)] = from_str(output);
  return links;
}

std::optional<Memory> memory_of(nb::handle to_gpu) {
  if (to_gpu.is_none()) return std::nullopt;
  return to_gpu.is(Py_True) ? Memory::Device : Memory::Host;
}

nb::object to_python(Datum datum) {
  if (auto* tensor = std::get_if<Tensor>(&datum)) {
    if (tensor->memory() == Memory::Host) return to_array(std::move(*tensor));
    const int ordinal = gpu::ordinal_of(tensor->data());
    return nb::cast(GpuArray(std::move(*tensor), ordinal));
  }
  auto* const sequence = std::get_if<std::vector<Tensor>>(&datum);
  if (sequence == nullptr) return nb::none();
  nb::list arrays;
  for (Tensor& tensor : *sequence) arrays.append(to_array(std::move(tensor)));
  return arrays;
}

}  // namespace hotloop::python
