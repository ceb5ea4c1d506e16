// Makes a segment: gives the importer its arguments from a frame, and notes how to put its results
// back there.
#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <unordered_map>

#include "ir/build.hpp"
#include "ir/match.hpp"
#include "ir/shape.hpp"
#include "onnx/importer.hpp"
#include "passes/appends.hpp"
#include "runtime/segments/segment.hpp"

namespace hotloop::runtime {

using namespace onnx;

namespace {

/// Results of up to this many elements go to the host, which is likely to want them.
constexpr int64_t kLargestForHost = 64;

/// A list of up to this many costs less to fetch whole than its true length does to wait for.
constexpr int64_t kLongestFetchedList = 1 << 15;

/// Fills in the segment's symbols, signature and inputs as the slots of a frame are first used.
class FrameArguments final : public Arguments {
 public:
  FrameArguments(const Plan& plan, const Frame& frame, const ToHost& to_host, Segment& segment)
      : plan_(plan), frame_(frame), to_host_(to_host), segment_(segment) {}

  ir::SymbolTable& symbols() override { return *segment_.symbols; }

  Item item(Slot slot) override {
    if (form_of(slot).kind == Datum().index()) return Nothing{};
    const auto* tensor = std::get_if<Tensor>(&frame_[slot].datum);
    if (tensor == nullptr) return Sequence{.held = slot};
    const ir::Value whole = add_argument({slot}, *tensor);
    return frame_[slot].used ? used_part(whole, slot) : whole;
  }

  // As one argument, the tensors need no program for each length of the sequence.
  Sequence open(Slot slot) override {
    const auto& list = std::get<std::vector<Tensor>>(frame_[slot].datum);
    return can_stack(list) ? Sequence{.stacked = add_argument({slot}, stack_on_host(list))}
                           : Sequence{.tail = each(slot)};
  }

  ir::Value joined(Slot slot, int64_t axis) override {
    const auto& list = std::get<std::vector<Tensor>>(frame_[slot].datum);
    if (!joined_shape(list, axis)) return {};
    return add_argument({.slot = slot, .joined_axis = axis}, join_on_host(list, axis, to_host_));
  }

  ir::Values each(Slot slot) override {
    if (form_of(slot).kind == Datum().index()) return {};
    const auto& list = std::get<std::vector<Tensor>>(frame_[slot].datum);
    form_of(slot).length = list.size();
    ir::Values values;
    for (size_t i = 0; i < list.size(); ++i) values.push_back(add_argument({slot, i}, list[i]));
    return values;
  }

  ir::Shape elements(size_t index) override {
    const Tensor tensor = to_host_(tensors_[index]);
    ir::check_host_count(tensor.count());
    ir::Shape elements;
    for (int64_t i = 0; i < tensor.count(); ++i) {
      elements.push_back(symbols().element(index, i, ir::host_number(ir::Scalar::at(tensor, i))));
    }
    return elements;
  }

 private:
  Signature::Form& form_of(Slot slot) {
    std::vector<Signature::Form>& forms = segment_.signature.forms;
    const auto [position, is_new] = form_positions_.try_emplace(slot, forms.size());
    if (is_new) forms.push_back({slot, frame_[slot].datum.index()});
    return forms[position->second];
  }

  /// `argument` need only say where the tensor comes from.
  ir::Value add_argument(Signature::Argument argument, const Tensor& tensor) {
    const size_t index = tensors_.size();
    const Slot slot = argument.slot;
    const Held& held = frame_[slot];
    argument.dtype = tensor.dtype();
    argument.is_writable = held.is_writable;
    if (held.used) argument.used_axis = held.used->axis;
    ir::Type type{tensor.dtype()};
    for (size_t axis = 0; axis < tensor.shape().size(); ++axis) {
      const int64_t size = tensor.shape()[axis];
      const bool is_fixed = (frame_[slot].fixed_axes & Held::bit_of(axis)) != 0;
      argument.sizes.push_back(is_fixed ? std::optional(size) : std::nullopt);
      if (is_fixed) {
        type.shape.emplace_back(size);
      } else if (const ir::Dim own = symbols().size(index, axis, size);
                 axis == argument.used_axis) {
        type.shape.push_back(first_equal(capacity_, own));
      } else {
        type.shape.push_back(shared_by_name(slot, axis, own));
      }
    }
    tensors_.push_back(tensor);
    segment_.signature.arguments.push_back(std::move(argument));
    segment_.graph.inputs.push_back(type);
    return ir::input(index, std::move(type));
  }

  /// One symbol for all the caches keeps their kernels' sizes few.
  static ir::Dim first_equal(std::optional<ir::Dim>& first, const ir::Dim& size) {
    if (!first) first = size;
    return *first == size ? *first : size;
  }

  ir::Value used_part(const ir::Value& whole, Slot slot) {
    const auto [axis, count] = frame_[slot].used.value();
    const ir::Dim length =
        symbols().size(whole.as<ir::Input>()->index, axis, count, ir::SymbolSource::Kind::Length);
    if (const ir::Atom* symbol = length.as_atom())
      segment_.graph.bounds.push_back({symbol->id, whole.shape()[axis]});
    ir::Shape shape = whole.shape();
    shape[axis] = shared_by_name(slot, axis,
                                 frame_[slot].is_writable ? first_equal(length_, length) : length);
    return reindex(whole, shape, axes_of(shape));
  }

  // Exporters give one name to axes that need not agree, so a name is a hint, held by a guard.
  ir::Dim shared_by_name(Slot slot, size_t axis, const ir::Dim& size) {
    if (slot >= plan_.inputs.size()) return size;
    const TensorInfo& info = plan_.inputs[slot];
    if (info.is_sequence || !info.shape || axis >= info.shape->size()) return size;
    const auto* name = std::get_if<std::string>(&(*info.shape)[axis]);
    if (name == nullptr || *name == "?") return size;
    const ir::Dim& first = named_sizes_.emplace(*name, size).first->second;
    return first == size ? first : size;
  }

  const Plan& plan_;
  const Frame& frame_;
  const ToHost& to_host_;
  Segment& segment_;
  std::unordered_map<Slot, size_t> form_positions_;
  std::map<std::string, ir::Dim> named_sizes_;
  std::optional<ir::Dim> capacity_;
  std::optional<ir::Dim> length_;
  std::vector<Tensor> tensors_;  ///< Of the graph's inputs.
};

/// Turns the items that leave a segment into the graph's outputs and recipes.
class Exporter {
 public:
  /// What goes to the caller is on the host, and shares no memory with inputs or weights.
  Exporter(Importer& importer, Segment& segment, bool to_caller)
      : importer_(importer), segment_(segment), to_caller_(to_caller) {}

  void add(Slot slot, const Item& item) {
    Recipe recipe{slot};
    if (const auto* value = std::get_if<ir::Value>(&item)) {
      recipe.kind = Recipe::Kind::Tensor;
      recipe.parts = {part(*value)};
      if (to_caller_) segment_.gpu_placement.back() = Memory::Device;
      for (size_t axis = 0; axis < value->rank(); ++axis) {
        if (value->shape()[axis].is_constant()) recipe.fixed_axes |= Held::bit_of(axis);
      }
    } else if (const auto* sequence = std::get_if<Sequence>(&item)) {
      recipe.copies_held = to_caller_;
      recipe.kind = Recipe::Kind::Sequence;
      recipe.held = sequence->held;
      if (sequence->stacked) recipe.stacked = output(sequence->stacked, Memory::Host);
      for (const ir::Value& element : sequence->tail) recipe.parts.push_back(part(element));
    }
    segment_.results.push_back(std::move(recipe));
  }

  /// Adds what the model's last operation settles. If that is a count and a list, the model's
  /// result may well be the start of the list, which so goes where results do.
  void add_last_settled(Slot slot, const ir::Values& settling) {
    add(slot, Sequence{.tail = settling});
    const auto* list = std::get_if<Recipe::Output>(&segment_.results.back().parts.back());
    if (settling.size() != 2 || list == nullptr) return;
    segment_.gpu_placement[list->index] = Memory::Device;
    if (settling[1].rank() > 1 && ir::count_of(settling[1].shape()).hint() <= kLongestFetchedList) {
      segment_.placement[list->index] = Memory::Host;
    }
  }

  /// Adds such a result, which needs no program. False if `item` is something else.
  bool add_settled_rows(Slot slot, const Item& item, Slot settled) {
    const auto* value = std::get_if<ir::Value>(&item);
    if (value == nullptr || !is_view(*value) || value->rank() == 0) return false;
    const ir::Value& list = value->operand(0);
    const auto* input = list.as<ir::Input>();
    if (input == nullptr || segment_.signature.arguments[input->index].slot != settled ||
        segment_.signature.arguments[input->index].element != 1 ||
        !same(value->as<ir::Reindex>()->coordinates, axes_of(value->shape())) ||
        !std::ranges::equal(std::span(value->shape()).subspan(1),
                            std::span(list.shape()).subspan(1))) {
      return false;
    }
    segment_.results.push_back({.slot = slot,
                                .kind = Recipe::Kind::Tensor,
                                .parts = {Recipe::Rows{input->index, value->size(0)}}});
    return true;
  }

 private:
  Recipe::Part part(const ir::Value& value) {
    if (to_caller_) return output(value, Memory::Host);
    if (const auto* input = value.as<ir::Input>()) return Recipe::Argument{input->index};
    if (const auto* constant = value.as<ir::Constant>()) return constant->tensor;
    if (std::optional<ir::Shape> elements = importer_.host_values().known(value)) {
      return Recipe::Numbers{value.dtype(), ir::evaluate(value.shape(), {}), std::move(*elements)};
    }
    const ir::Dim count = ir::count_of(value.shape());
    const bool is_small = count.is_constant() && count.constant() <= kLargestForHost;
    return output(value, is_small ? Memory::Host : Memory::Device);
  }

  Recipe::Output output(const ir::Value& value, Memory memory) {
    segment_.graph.outputs.push_back(value);
    segment_.placement.push_back(memory);
    segment_.gpu_placement.push_back(memory);
    return {segment_.placement.size() - 1};
  }

  Importer& importer_;
  Segment& segment_;
  bool to_caller_;
};

/// The graph's input for a slot that is known to be one.
size_t argument_of(const Segment& segment, Slot slot) {
  const std::vector<Signature::Argument>& arguments = segment.signature.arguments;
  return std::ranges::find(arguments, slot, &Signature::Argument::slot) - arguments.begin();
}

/// Keeps the linked outputs on the device, and in their inputs' own memory where that can be done.
void place_linked_outputs(Segment& segment, Importer& importer, const Frame& frame) {
  std::vector<passes::Cache> caches;
  std::vector<Link> links;
  for (const Link& link : frame.links) {
    const size_t output = std::get<Recipe::Output>(segment.results[link.output].parts.at(0)).index;
    segment.placement[output] = Memory::Device;
    const Held& held = frame[link.input];
    if (!held.is_writable) continue;
    const auto past = std::get<ir::Value>(importer.item(link.input));
    const size_t argument = argument_of(segment, link.input);
    const bool is_empty = source_of(past).as<ir::Input>() == nullptr;  // Then it views nothing.
    const ir::Value memory =
        is_empty ? ir::input(argument, segment.graph.inputs[argument]) : source_of(past);
    caches.push_back(
        {memory, past, held.used ? std::optional(held.used->axis) : std::nullopt, output});
    links.push_back(link);
  }
  const auto lengths = passes::update_in_place(segment.graph.outputs, caches);
  for (size_t i = 0; i < caches.size(); ++i) {
    const auto& [memory, past, axis, output] = caches[i];
    const std::optional<ir::Dim>& length = lengths[i];
    if (!length) continue;
    Recipe& recipe = segment.results[links[i].output];
    recipe.parts = {Recipe::Argument{memory.as<ir::Input>()->index}};
    recipe.is_in_place = true;
    segment.placement[output] = segment.gpu_placement[output] = Memory::Host;  // It is empty.
    if (!axis) continue;
    if (length->hint() > memory.shape()[*axis].hint()) throw NeedsRoom{length->hint()};
    recipe.length = length;
    recipe.axis = *axis;
  }
}

/// The slots that operations [start, stop) give and that something later reads.
std::set<Slot> live_slots(const Block& block, size_t start, size_t stop) {
  std::set<Slot> read(block.outputs.begin(), block.outputs.end());
  for (const Operation& operation : std::span(block.operations).subspan(stop)) {
    read.insert(operation.reads.begin(), operation.reads.end());
  }
  std::set<Slot> live;
  for (const Operation& operation : std::span(block.operations).subspan(start, stop - start)) {
    for (const Slot slot : operation.outputs) {
      if (read.contains(slot)) live.insert(slot);
    }
  }
  return live;
}

}  // namespace

Segment import_segment(const Plan& plan, const Block& block, size_t start, const Frame& frame,
                       const ToHost& to_host) {
  Segment segment;
  segment.signature.links = frame.links;
  FrameArguments arguments(plan, frame, to_host, segment);
  Importer importer(plan, arguments);
  std::vector<NeedsData> needs;
  size_t spent = 0;
  try {
    for (segment.stop = start; segment.stop < block.operations.size(); ++segment.stop) {
      importer.build(block.operations[segment.stop], segment.stop == start);
      spent = importer.used_settled().size();
    }
  } catch (const NeedsData& need) {
    segment.ending = Segment::Ending::Wait;
    needs = importer.later_needs(std::span(block.operations).subspan(segment.stop));
    if (!need.settling.empty()) needs.push_back(need);
  } catch (const NeedsHost&) {
    segment.ending = Segment::Ending::ControlFlow;
  }
  segment.spent = importer.used_settled();
  segment.spent.resize(spent);

  const bool finished = segment.ending == Segment::Ending::Finished;
  Exporter exporter(importer, segment, finished && &block == &plan.main);
  const auto is_last = [&](size_t operation) {
    return &block == &plan.main && operation + 1 == block.operations.size();
  };
  if (finished) {
    bool may_take_rows = is_last(start) && frame.links.empty();
    for (const Slot slot : block.outputs) {
      const Item item = importer.item(slot);
      if (may_take_rows && exporter.add_settled_rows(slot, item, block.operations[start].settled)) {
        may_take_rows = false;
      } else {
        exporter.add(slot, item);
      }
    }
    if (&block == &plan.main) place_linked_outputs(segment, importer, frame);
    return segment;
  }
  const Operation& next = block.operations[segment.stop];
  std::set<Slot> live = live_slots(block, start, segment.stop);
  if (segment.ending == Segment::Ending::ControlFlow)
    live.insert(next.inputs.begin(), next.inputs.end());
  live.erase(kNoSlot);
  for (const Slot slot : live) exporter.add(slot, importer.item(slot));
  for (const auto& [settling, slot] : needs) {
    if (is_last(segment.stop) && slot == next.settled) {
      exporter.add_last_settled(slot, settling);
    } else {
      exporter.add(slot, Sequence{.tail = settling});
    }
  }
  return segment;
}

}  // namespace hotloop::runtime
