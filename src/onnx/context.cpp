#include "onnx/context.hpp"

#include <algorithm>

#include "base/dtype.hpp"
#include "base/fail.hpp"
#include "ir/host_value.hpp"
#include "onnx/importer.hpp"

namespace hotloop::onnx {
namespace {

/// Null if the node has no such attribute.
template <class T>
const T* find(const Node& node, std::string_view name, std::string_view kind) {
  const Attribute* attribute = node.attribute(name);
  if (attribute == nullptr) return nullptr;
  const T* value = std::get_if<T>(&attribute->value);
  if (value == nullptr) fail<ModelError>("the attribute \"{}\" must be {}", name, kind);
  return value;
}

[[noreturn]] void fail_missing(std::string_view name) {
  fail<ModelError>("the attribute \"{}\" is missing", name);
}

template <class T, class Fallback>
T required(const Node& node, std::string_view name, std::string_view kind,
           const std::optional<Fallback>& fallback) {
  if (const T* value = find<T>(node, name, kind)) return *value;
  if (!fallback) fail_missing(name);
  return T(*fallback);
}

bool is_integral(const ir::Value& x) { return is_integer(x.dtype()) || x.dtype() == DType::Bool; }

}  // namespace

bool Context::has_input(size_t index) const {
  return index < inputs_.size() && operation_.inputs[index] != kNoSlot;
}

bool Context::has_output(size_t index) const {
  return index < output_count() && operation_.outputs[index] != kNoSlot;
}

const Item& Context::item(size_t index) const {
  if (!has_input(index)) fail<ModelError>("input {} is missing", index);
  return inputs_[index];
}

ir::Value Context::input(size_t index) const {
  const auto* value = std::get_if<ir::Value>(&item(index));
  if (value == nullptr) fail<ModelError>("input {} must be a tensor", index);
  return *value;
}

ir::Value Context::optional_input(size_t index) const {
  return has_input(index) ? input(index) : ir::Value();
}

ir::Values Context::inputs(size_t first) const {
  ir::Values values;
  for (size_t index = first; index < input_count(); ++index) values.push_back(input(index));
  return values;
}

int64_t Context::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return required<int64_t>(node_, name, "an integer", fallback);
}

bool Context::flag(std::string_view name, bool fallback) const {
  return integer(name, fallback ? 1 : 0) != 0;
}

double Context::real(std::string_view name, std::optional<double> fallback) const {
  return required<double>(node_, name, "a float", fallback);
}

std::string Context::text(std::string_view name, std::optional<std::string_view> fallback) const {
  return required<std::string>(node_, name, "a string", fallback);
}

DType Context::dtype(std::string_view name, std::optional<DType> fallback) const {
  return fallback && !has(name) ? *fallback : dtype_from_code(integer(name));
}

const Tensor& Context::tensor(std::string_view name) const {
  const auto* value = find<Tensor>(node_, name, "a tensor");
  if (value == nullptr) fail_missing(name);
  return *value;
}

size_t Context::choice(std::string_view name,
                       std::initializer_list<std::string_view> choices) const {
  const std::string given = text(name, *choices.begin());
  const auto* found = std::ranges::find(choices, given);
  if (found != choices.end()) return found - choices.begin();
  std::string list;
  for (const std::string_view option : choices) list += fmt::format(", \"{}\"", option);
  fail<UnsupportedError>("{} \"{}\" is not supported; use one of{}", name, given, list.substr(1));
}

std::vector<int64_t> Context::integers(std::string_view name, std::vector<int64_t> fallback) const {
  return required<std::vector<int64_t>>(node_, name, "a list of integers",
                                        std::optional(std::move(fallback)));
}

std::vector<double> Context::reals(std::string_view name, std::vector<double> fallback) const {
  return required<std::vector<double>>(node_, name, "a list of floats",
                                       std::optional(std::move(fallback)));
}

std::vector<std::string> Context::texts(std::string_view name) const {
  const auto* list = find<std::vector<std::string>>(node_, name, "a list of strings");
  return list == nullptr ? std::vector<std::string>() : *list;
}

ir::Shape Context::dims_of(const ir::Value& x) const {
  if (!is_integral(x)) fail<ModelError>("expected integers, but got {}", name_of(x.dtype()));
  ir::Shape dims = importer_.elements_of(x);
  if (!std::ranges::all_of(dims, ir::is_computable_in_kernel)) throw ir::DependsOnIteration{};
  return dims;
}

ir::Dim Context::dim_of(const ir::Value& x) const {
  if (ir::count_of(x.shape()) != 1) {
    fail<ModelError>("expected a single number, but got shape {}", ir::hint_str(x.shape()));
  }
  return dims_of(x).front();
}

std::vector<int64_t> Context::integers_of(const ir::Value& x) const {
  std::vector<int64_t> integers;
  for (const ir::Dim& dim : dims_of(x)) integers.push_back(dim.specialize());
  return integers;
}

std::optional<ir::Shape> Context::known_dims_of(const ir::Value& x) const {
  if (!is_integral(x)) return std::nullopt;
  std::optional<ir::Shape> dims = importer_.host_values().known(x);
  if (!dims || has_count(*dims)) return std::nullopt;
  return std::ranges::all_of(*dims, ir::is_computable_in_kernel) ? dims : std::nullopt;
}

void Context::wait_for(ir::Values values) const {
  throw NeedsData{std::move(values), operation_.settled};
}

ir::Values Context::settled() const { return importer_.settled(operation_); }

ir::Value Context::entropy() const { return importer_.entropy(); }

ir::Dim Context::new_iteration(const ir::Dim& trips) const {
  if (trips.mentions(ir::AtomKind::Iteration)) throw ir::DependsOnIteration{};
  return importer_.symbols().iteration(trips);
}

}  // namespace hotloop::onnx
