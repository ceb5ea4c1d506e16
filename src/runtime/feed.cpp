#include "runtime/feed.hpp"

#include <algorithm>
#include <map>

#include "base/fail.hpp"
#include "base/limits.hpp"

namespace hotloop::runtime {
namespace {

using Declared = std::vector<DeclaredSize>;

/// As in ONNX Runtime, one element in any number of axes will do for a scalar.
bool fits(const Declared& declared, std::span<const int64_t> shape) {
  if (declared.empty()) return std::ranges::count(shape, 1) == std::ssize(shape);
  return std::ranges::equal(declared, shape, [](const DeclaredSize& expected, int64_t size) {
    const auto* fixed = std::get_if<int64_t>(&expected);
    return fixed == nullptr || *fixed == size;
  });
}

std::string expectation(const TensorInfo& info) {
  return fmt::format("{}{}{}", info.is_sequence ? "a sequence of " : "", name_of(info.dtype),
                     info.shape ? " " + onnx::str(*info.shape) : "");
}

std::string shape_remedy(const Declared& declared, std::vector<int64_t> shape) {
  const auto with = [&](const auto& change) {
    std::vector<int64_t> changed = shape;
    change(changed);
    return fits(declared, changed);
  };
  if (with([](auto& sizes) { sizes.insert(sizes.begin(), 1); })) return "add a batch axis";
  if (declared.size() != shape.size()) {
    return fmt::format("reshape it to {} {}", declared.size(),
                       declared.size() == 1 ? "axis" : "axes");
  }
  if (shape.size() == 4) {
    if (with([](auto& sizes) { std::rotate(&sizes[1], &sizes[3], &sizes[3] + 1); })) {
      return "put the channels first with transpose(0, 3, 1, 2)";
    }
    if (with([](auto& sizes) { std::rotate(&sizes[1], &sizes[2], &sizes[3] + 1); })) {
      return "put the channels last with transpose(0, 2, 3, 1)";
    }
  }
  size_t axis = 0;
  while (fits({declared[axis]}, {&shape[axis], 1})) ++axis;
  return fmt::format("give axis {} the size {} (or export the model with that axis dynamic)", axis,
                     std::get<int64_t>(declared[axis]));
}

Held checked(const TensorInfo& info, Datum datum) {
  Held held{std::move(datum)};
  const auto* tensor = std::get_if<Tensor>(&held.datum);
  const auto* list = std::get_if<std::vector<Tensor>>(&held.datum);
  if (info.is_sequence ? tensor != nullptr : list != nullptr) {
    fail<InputError>("input \"{}\": expected {}, got {}; pass {}", info.name, expectation(info),
                     info.is_sequence ? "a tensor" : "a sequence",
                     info.is_sequence ? "a list of tensors" : "one tensor");
  }
  if (list != nullptr) {
    for (const Tensor& element : *list) check_tensor(info, element);
  } else if (tensor != nullptr) {
    check_tensor(info, *tensor);
    if (info.shape && info.shape->empty()) held.fixed_axes = UINT64_MAX;
    for (size_t axis = 0; info.shape && axis < info.shape->size(); ++axis) {
      if (std::holds_alternative<int64_t>((*info.shape)[axis])) {
        held.fixed_axes |= Held::bit_of(axis);
      }
    }
  }
  return held;
}

std::string input_names(const onnx::Plan& plan) {
  std::string names;
  for (size_t i = 0; i < plan.inputs_without_initializer; ++i) {
    names += fmt::format("{}\"{}\"", i == 0 ? "" : ", ", plan.inputs[i].name);
  }
  return names.empty() ? "no inputs" : names;
}

template <class Feed>
Frame checked_frame(const onnx::Plan& plan, const Feed& feed) {
  Frame frame(plan.inputs_without_initializer);
  const auto is_fed = [&](onnx::Slot slot) {
    return !std::holds_alternative<std::monostate>(frame[slot].datum);
  };
  onnx::Slot slot = 0;
  for (const auto& [name, datum] : feed) {
    // Feeds are usually in the model's order.
    if (slot >= plan.inputs.size() || plan.inputs[slot].name != name) {
      slot = std::ranges::find(plan.inputs, name, &TensorInfo::name) - plan.inputs.begin();
    }
    if (slot == plan.inputs.size()) {
      fail<InputError>("the model has no input \"{}\"; it takes {}", name, input_names(plan));
    }
    if (is_fed(slot)) fail<InputError>("input \"{}\" is given twice; give it once", name);
    frame.set(slot, checked(plan.inputs[slot], datum));
    ++slot;
  }
  for (slot = 0; slot < plan.inputs_without_initializer; ++slot) {
    const TensorInfo& info = plan.inputs[slot];
    if (!is_fed(slot) && !info.is_optional) {
      fail<InputError>("input \"{}\" is missing; add it to the feed as {}", info.name,
                       expectation(info));
    }
  }
  return frame;
}

/// Raises an InputError if two axes that the model gives one name differ in size.
void check_named_sizes(const onnx::Plan& plan, const Frame& frame, const ModelError& error) {
  std::map<std::string, std::pair<onnx::Slot, int64_t>> seen;
  for (onnx::Slot slot = 0; slot < plan.inputs.size(); ++slot) {
    const TensorInfo& info = plan.inputs[slot];
    const auto* tensor = std::get_if<Tensor>(&frame[slot].datum);
    for (size_t axis = 0; tensor != nullptr && info.shape && axis < info.shape->size(); ++axis) {
      const auto* name = std::get_if<std::string>(&(*info.shape)[axis]);
      if (name == nullptr || *name == "?") continue;
      const int64_t size = tensor->shape()[axis];
      const auto [other, other_size] = seen.try_emplace(*name, slot, size).first->second;
      if (size == other_size) continue;
      fail<SizeError>(
          "the size \"{}\" is {} in input \"{}\" but {} in input \"{}\"; make them agree. It "
          "failed at {}",
          *name, other_size, plan.inputs[other].name, size, info.name, error.what());
    }
  }
}

}  // namespace

// The tensors of a sequence may differ in shape, whatever the model declares.
void check_tensor(const TensorInfo& info, const Tensor& tensor) {
  const bool shape_fits = !info.shape || info.is_sequence || fits(*info.shape, tensor.shape());
  if (!shape_fits || tensor.dtype() != info.dtype) {
    std::string remedy = shape_fits ? "" : shape_remedy(*info.shape, tensor.shape());
    if (tensor.dtype() != info.dtype) {
      remedy += fmt::format("{}use astype(\"{}\")", shape_fits ? "" : " and ", name_of(info.dtype));
    }
    fail<InputError>("input \"{}\": expected {}, got {}; {}", info.name, expectation(info),
                     onnx::describe(tensor), remedy);
  }
  if (tensor.shape().size() > limits::kHighestRank) {
    fail<InputError>("input \"{}\" has {} axes, and the limit is {}; reshape it", info.name,
                     tensor.shape().size(), limits::kHighestRank);
  }
  if (std::ranges::any_of(tensor.shape(), [](int64_t size) { return size < 0; }) ||
      (tensor.data() == nullptr && tensor.count() != 0)) {
    fail<InputError>(
        "input \"{}\": the tensor {} has no elements behind it; make it with "
        "Tensor::empty or Tensor::borrow",
        info.name, onnx::describe(tensor));
  }
}

void blame_sizes(const onnx::Plan& plan, const Frame& frame, const ModelError& error) {
  check_named_sizes(plan, frame, error);
  std::string chosen;
  for (onnx::Slot slot = 0; slot < plan.inputs.size(); ++slot) {
    const TensorInfo& info = plan.inputs[slot];
    const auto* tensor = std::get_if<Tensor>(&frame[slot].datum);
    const auto is_fixed = [](const auto& size) { return std::holds_alternative<int64_t>(size); };
    if (tensor == nullptr || (info.shape && std::ranges::all_of(*info.shape, is_fixed))) continue;
    chosen += fmt::format(", \"{}\" is {}", info.name, onnx::describe(*tensor));
  }
  if (chosen.empty()) return;
  fail<SizeError>("{}. In this call{}; use sizes that the model was made for", error.what(),
                  chosen);
}

Frame frame_for(const onnx::Plan& plan, const NamedTensors& feed) {
  return checked_frame(plan, feed);
}

Frame frame_for(const onnx::Plan& plan, const NamedData& feed) { return checked_frame(plan, feed); }

}  // namespace hotloop::runtime
