#include "runtime/state/links.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/printable.hpp"
#include "onnx/caches.hpp"

namespace hotloop::runtime {
namespace {

bool is_free(const DeclaredSize& size) { return !std::holds_alternative<int64_t>(size); }

std::string_view suffix_of(std::string_view name) {
  const size_t at = name.find(name.find('.') != std::string_view::npos ? '.' : '_');
  return at == std::string_view::npos ? "" : name.substr(at + 1);
}

Links default_links(const onnx::Plan& plan) {
  Links links;
  for (const TensorInfo& input : std::span(plan.inputs).first(plan.inputs_without_initializer)) {
    for (const TensorInfo& output : plan.outputs) {
      if (input.name.starts_with("past") && output.name.starts_with("present") &&
          suffix_of(input.name) == suffix_of(output.name)) {
        links.emplace(input.name, output.name);
      }
    }
  }
  if (links.empty()) {
    fail<InputError>(
        R"(no input "past..." has an output "present..." to match; pass links, from each input to the output that it takes)");
  }
  return links;
}

size_t position_of(std::span<const TensorInfo> infos, const std::string& name,
                   std::string_view kind) {
  const auto found = std::ranges::find(infos, name, &TensorInfo::name);
  if (found == infos.end()) {
    fail<InputError>(
        "a link names the {0} \"{1}\", and the model has no such {0}; links go from inputs to "
        "outputs",
        kind, printable(name));
  }
  return found - infos.begin();
}

std::string describe(const TensorInfo& info) {
  return fmt::format("\"{}\" ({}{}{})", printable(info.name),
                     info.is_sequence ? "a sequence of " : "", name_of(info.dtype),
                     info.shape ? " " + onnx::str(*info.shape) : "");
}

void check_types(const TensorInfo& input, const TensorInfo& output) {
  const auto may_agree = [](const DeclaredSize& a, const DeclaredSize& b) {
    return is_free(a) || is_free(b) || a == b;
  };
  // Exporters write an unknown rank as no axes, too.
  const bool has_shapes = input.shape && output.shape && !output.shape->empty();
  if (input.dtype != output.dtype || input.is_sequence || output.is_sequence ||
      (has_shapes && !std::ranges::equal(*input.shape, *output.shape, may_agree))) {
    fail<InputError>("the input {} cannot take the output {}; link tensors of one type and shape",
                     describe(input), describe(output));
  }
}

/// The size of the first fed axis whose position and declaration pass the test.
template <class Test>
std::optional<int64_t> fed_size(const onnx::Plan& plan, const NamedData& feed, const Test& test) {
  for (const TensorInfo& info : plan.inputs) {
    const auto fed = std::ranges::find(feed, info.name, &NamedData::value_type::first);
    const Tensor* tensor = fed != feed.end() ? std::get_if<Tensor>(&fed->second) : nullptr;
    if (tensor == nullptr || !info.shape || info.shape->size() != tensor->shape().size()) continue;
    for (size_t axis = 0; axis < info.shape->size(); ++axis) {
      if (test(axis, *info.shape)) return tensor->shape()[axis];
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<Link> checked_links(const onnx::Plan& plan, const std::optional<Links>& given) {
  std::vector<Link> links;
  for (const auto& [input, output] : given ? *given : default_links(plan)) {
    const Link link{
        static_cast<Slot>(position_of(std::span(plan.inputs).first(plan.inputs_without_initializer),
                                      input, "input")),
        position_of(plan.outputs, output, "output")};
    check_types(plan.inputs[link.input], plan.outputs[link.output]);
    links.push_back(link);
  }
  std::ranges::sort(links, {}, &Link::input);
  return links;
}

// Recurrent states, and caches that stack keys on values, have another axis before the batch.
size_t batch_axis_of(const TensorInfo& input, std::optional<size_t> growing_axis) {
  const bool is_second = input.shape && input.shape->size() > 2 && !is_free((*input.shape)[0]) &&
                         is_free((*input.shape)[1]);
  return (is_second && growing_axis != 1) || growing_axis == 0 ? 1 : 0;
}

std::vector<int64_t> implied_shape(const onnx::Plan& plan, Slot slot,
                                   std::optional<size_t> growing_axis, const NamedData& feed) {
  const TensorInfo& info = plan.inputs[slot];
  if (!info.shape) {
    fail<InputError>(
        "the model does not declare the shape of \"{}\"; give it a first value in initial",
        printable(info.name));
  }
  const auto size_of_axis = [&](size_t axis, const DeclaredSize& declared) -> int64_t {
    if (!is_free(declared)) return std::get<int64_t>(declared);
    if (axis == growing_axis) return 0;
    const auto* name = std::get_if<std::string>(&declared);
    const auto has_name = [&](size_t other, const auto& shape) {
      return name != nullptr && *name != "?" && shape[other] == declared;
    };
    if (const std::optional<int64_t> size = fed_size(plan, feed, has_name)) return *size;
    if (axis != batch_axis_of(info, growing_axis)) return 0;
    const auto is_batch = [](size_t other, const auto& shape) {
      return other == 0 && shape.size() > 1;
    };
    return fed_size(plan, feed, is_batch).value_or(1);
  };
  std::vector<int64_t> shape;
  for (const DeclaredSize& declared : *info.shape)
    shape.push_back(size_of_axis(shape.size(), declared));
  return shape;
}

}  // namespace hotloop::runtime
