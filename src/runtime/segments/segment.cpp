#include "runtime/segments/segment.hpp"

#include <algorithm>

#include "base/overloaded.hpp"
#include "ir/host_value.hpp"
#include "ir/shape.hpp"

namespace hotloop::runtime {
namespace {

bool suits(const Signature::Argument& argument, const Datum& datum) {
  const auto* list = std::get_if<std::vector<Tensor>>(&datum);
  const auto agree = [](const auto& fixed, int64_t size) { return !fixed || fixed == size; };
  if (list != nullptr && argument.joined_axis) {
    const auto shape = joined_shape(*list, *argument.joined_axis);
    return shape && list->front().dtype() == argument.dtype &&
           std::ranges::equal(argument.sizes, *shape, agree);
  }
  const bool stacks = list != nullptr && !argument.element;
  if (stacks && !can_stack(*list)) return false;
  const Tensor& tensor =
      list != nullptr ? (*list)[argument.element.value_or(0)] : std::get<Tensor>(datum);
  return tensor.dtype() == argument.dtype &&
         std::ranges::equal(std::span(argument.sizes).subspan(stacks ? 1 : 0), tensor.shape(),
                            agree);
}

Tensor tensor_for(const Signature::Argument& argument, const Frame& frame, const ToHost& to_host) {
  const Datum& datum = frame[argument.slot].datum;
  const auto* list = std::get_if<std::vector<Tensor>>(&datum);
  if (list == nullptr) return std::get<Tensor>(datum);
  if (argument.joined_axis) return join_on_host(*list, *argument.joined_axis, to_host);
  return argument.element ? (*list)[*argument.element] : stack_on_host(*list);
}

Tensor host_copy(const Tensor& tensor, const ToHost& to_host) {
  if (tensor.memory() != Memory::Host) return to_host(tensor);
  return stack_on_host({&tensor, 1}).reshaped(tensor.shape());
}

Tensor start_of(const Tensor& whole, const Tensor& shape) {
  const std::span<const int64_t> sizes = shape.elements<int64_t>();
  return {whole.dtype(),
          {sizes.begin(), sizes.end()},
          {std::make_shared<Tensor>(whole), whole.data()},
          whole.memory()};
}

void append_slices(const Tensor& stacked, std::vector<Tensor>& list) {
  const std::vector<int64_t> shape(stacked.shape().begin() + 1, stacked.shape().end());
  const auto owner = std::make_shared<Tensor>(stacked);
  const size_t bytes = Tensor(stacked.dtype(), shape, nullptr).bytes();
  for (int64_t i = 0; i < stacked.shape()[0]; ++i) {
    void* data = static_cast<char*>(stacked.data()) + i * bytes;
    list.emplace_back(stacked.dtype(), shape, std::shared_ptr<void>(owner, data));
  }
}

}  // namespace

bool Signature::admits(const Frame& frame) const {
  if (links != frame.links) return false;
  for (const Form& form : forms) {
    const Datum& datum = frame[form.slot].datum;
    if (datum.index() != form.kind) return false;
    if (form.length && std::get<std::vector<Tensor>>(datum).size() != *form.length) return false;
  }
  return std::ranges::all_of(arguments, [&](const Argument& argument) {
    const Held& held = frame[argument.slot];
    return argument.used_axis == (held.used ? std::optional(held.used->axis) : std::nullopt) &&
           argument.is_writable == held.is_writable && suits(argument, held.datum);
  });
}

std::vector<Tensor> Signature::arguments_in(const Frame& frame, const ToHost& to_host) const {
  std::vector<Tensor> tensors;
  tensors.reserve(arguments.size());
  for (const Argument& argument : arguments)
    tensors.push_back(tensor_for(argument, frame, to_host));
  return tensors;
}

Held Recipe::make(const Frame& frame, std::span<const Tensor> arguments,
                  std::span<const Tensor> outputs, std::span<const int64_t> symbols, Memory results,
                  const ToHost& to_host) const {
  const Overloaded tensor_of{[&](Output output) { return outputs[output.index]; },
                             [&](Argument argument) { return arguments[argument.index]; },
                             [&](const Numbers& numbers) {
                               return ir::host_tensor(ir::evaluate(numbers.elements, {symbols}),
                                                      numbers.dtype, numbers.shape);
                             },
                             [&](const Start& start) {
                               const Tensor view = start_of(outputs[start.elements.index],
                                                            outputs[start.shape.index]);
                               const bool copies = start.is_for_caller && results == Memory::Host;
                               return copies ? host_copy(view, to_host) : view;
                             },
                             [](const Tensor& constant) { return constant; }};
  if (kind == Kind::Nothing) return {};
  if (kind == Kind::Tensor) {
    Held result{std::visit(tensor_of, parts.front()), fixed_axes};
    if (length) result.used = Extent{axis, length->evaluate({symbols})};
    return result;
  }
  std::vector<Tensor> list;
  if (held) list = std::get<std::vector<Tensor>>(frame[*held].datum);
  if (copies_held) {
    for (Tensor& tensor : list) tensor = host_copy(tensor, to_host);
  }
  if (stacked) append_slices(outputs[stacked->index], list);
  for (const Part& part : parts) list.push_back(std::visit(tensor_of, part));
  return {std::move(list)};
}

bool Segment::is_whole_call() const {
  const auto is_computed = [](const Recipe& recipe) {
    return recipe.kind == Recipe::Kind::Tensor &&
           std::holds_alternative<Recipe::Output>(recipe.parts[0]);
  };
  return ending == Ending::Finished && std::ranges::all_of(results, is_computed) &&
         std::ranges::count(symbols->sources(), ir::SymbolSource::Kind::Element,
                            &ir::SymbolSource::kind) == 0;
}

std::vector<int64_t> Segment::symbols_for(const Frame& frame, std::span<const Tensor> arguments,
                                          const ToHost& to_host) const {
  const std::vector<ir::SymbolSource>& sources = symbols->sources();
  std::vector<int64_t> values(sources.size());
  Tensor on_host;
  for (size_t id = 0; id < sources.size(); ++id) {
    const auto& [kind, input, position] = sources[id];
    if (kind == ir::SymbolSource::Kind::Size) values[id] = arguments[input].shape()[position];
    if (kind == ir::SymbolSource::Kind::Length)
      values[id] = frame[signature.arguments[input].slot].used.value().length;
    if (kind != ir::SymbolSource::Kind::Element) continue;

    // An input's elements are numbered in order. If it has too few, a guard on its size fails.
    if (position == 0) on_host = to_host(arguments[input]);
    const auto at = static_cast<int64_t>(position);
    if (at < on_host.count()) values[id] = ir::host_number(ir::Scalar::at(on_host, at));
  }
  return values;
}

}  // namespace hotloop::runtime
