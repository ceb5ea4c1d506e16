// Makes a segment: gives the importer its arguments from a frame, and decides where it ends.
#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "base/fail.hpp"
#include "ir/build.hpp"
#include "ir/match.hpp"
#include "ir/shape.hpp"
#include "onnx/importer.hpp"
#include "passes/appends.hpp"
#include "runtime/segments/exporter.hpp"
#include "runtime/segments/segment.hpp"

namespace hotloop::runtime {

using namespace onnx;

namespace {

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

/// One try at a segment, which leaves up to an allowance of counts on the device.
class Attempt {
 public:
  Attempt(const Plan& plan, const Block& block, size_t start, const Frame& frame,
          const ToHost& to_host, size_t allowance)
      : block_(block),
        start_(start),
        frame_(frame),
        is_main_(&block == &plan.main),
        arguments_(plan, frame, to_host, segment_),
        importer_(plan, arguments_, allowance) {
    segment_.signature.links = frame.links;
  }

  /// Nothing if it has left counts on the device to no purpose.
  std::optional<Segment> run(bool waits_are_dear) {
    if (!build_operations()) return std::nullopt;
    const bool finished = segment_.ending == Segment::Ending::Finished;
    Exporter exporter(importer_, segment_, finished && is_main_);
    for (const Slot slot : results()) exporter.add(slot, importer_.item(slot));
    for (const auto& [settling, slot] : needs_) exporter.add(slot, Sequence{.tail = settling});
    if (kept() > 0 && !pays(finished ? 0 : exporter.lengths_on_device(), waits_are_dear))
      return std::nullopt;
    if (finished && is_main_) place_linked_outputs(segment_, importer_, frame_);
    try {
      segment_.graph.outputs = pad_to_capacity(segment_.graph.outputs, importer_.counts().values());
    } catch (const ir::DependsOnCount&) {
      return std::nullopt;
    }
    return std::move(segment_);
  }

  size_t kept() { return importer_.counts().kept(); }

 private:
  /// False if a count on the device is in the way.
  bool build_operations() {
    size_t spent = 0;
    size_t kept_before = 0;
    const auto rest = [&] { return std::span(block_.operations).subspan(segment_.stop); };
    try {
      for (segment_.stop = start_; segment_.stop < block_.operations.size(); ++segment_.stop) {
        importer_.build(block_.operations[segment_.stop], segment_.stop == start_);
        spent = importer_.used_settled().size();
        kept_before = kept();
      }
    } catch (const NeedsData& need) {
      segment_.ending = Segment::Ending::Wait;
      needs_ = importer_.later_needs(rest());
      if (!need.settling.empty()) needs_.push_back(need);
    } catch (const NeedsHost&) {
      segment_.ending = Segment::Ending::ControlFlow;
    } catch (const ir::DependsOnCount&) {
      // The operation that gave the count can share its wait with later ones, and this one cannot.
      if (Importer::has_later_waits(rest())) return false;
      segment_.ending = Segment::Ending::Wait;
    } catch (const Error&) {
      // The sizes may well fit together, once it is known which lists are empty.
      if (kept() > 0) return false;
      throw;
    }
    segment_.spent = importer_.used_settled();
    segment_.spent.resize(spent);
    return kept() == kept_before;
  }

  /// Whether the padding is worth it, if the next segment gets this many lengths from the device.
  /// Each length that the host knows costs a wait, and if it lies beside others, it also doubles
  /// the programs that empty lists may call for.
  bool pays(size_t lengths, bool waits_are_dear) {
    const Counts& counts = importer_.counts();
    return counts.side_by_side() > std::max<size_t>(lengths, 1) ||
           (waits_are_dear && counts.saved_a_wait() && counts.kept() > lengths);
  }

  std::vector<Slot> results() const {
    if (segment_.ending == Segment::Ending::Finished) return block_.outputs;
    std::set<Slot> live = live_slots(block_, start_, segment_.stop);
    const std::vector<Slot>& next_inputs = block_.operations[segment_.stop].inputs;
    if (segment_.ending == Segment::Ending::ControlFlow)
      live.insert(next_inputs.begin(), next_inputs.end());
    live.erase(kNoSlot);
    return {live.begin(), live.end()};
  }

  const Block& block_;
  size_t start_;
  const Frame& frame_;
  bool is_main_;
  Segment segment_;
  FrameArguments arguments_;
  Importer importer_;
  std::vector<NeedsData> needs_;
};

}  // namespace

// It tries to leave every count on the device, then all but the last that it met, and then none.
Segment import_segment(const Plan& plan, const Block& block, size_t start, const Frame& frame,
                       const ToHost& to_host, bool waits_are_dear) {
  for (size_t most = frame.links.empty() ? SIZE_MAX : 0;;) {
    Attempt attempt(plan, block, start, frame, to_host, most);
    if (std::optional<Segment> segment = attempt.run(waits_are_dear)) return std::move(*segment);
    ensure(most > 0, "with no count on the device, none is in the way");
    most = most == SIZE_MAX ? attempt.kept() - 1 : 0;
  }
}

}  // namespace hotloop::runtime
