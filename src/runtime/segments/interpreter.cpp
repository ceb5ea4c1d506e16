#include "runtime/segments/interpreter.hpp"

#include <array>

#include "base/fail.hpp"
#include "base/hash.hpp"
#include "base/interrupt.hpp"
#include "base/scoped_value.hpp"
#include "ir/build.hpp"
#include "ir/evaluate.hpp"
#include "ir/host_value.hpp"

namespace hotloop::runtime {
namespace {

using onnx::Operation;
using Helds = Interpreter::Helds;

Held scalar(int64_t number, DType dtype) { return {ir::host_tensor({&number, 1}, dtype, {})}; }

const Tensor& tensor_in(const Held& held) {
  const auto* tensor = std::get_if<Tensor>(&held.datum);
  if (tensor == nullptr)
    fail<ModelError>("a body gives a sequence or nothing in place of a tensor");
  return *tensor;
}

Tensor computed(const ir::Value& x) { return ir::evaluate(ir::Values{x}).front(); }

/// Adds to a scan output. That is gathered on the host.
void push(std::vector<Tensor>& stack, const Tensor& part) {
  if (!stack.empty() && !can_stack(std::array{stack[0], part})) {
    fail<ModelError>("a scan output is {} in one iteration and {} in another",
                     onnx::describe(stack[0]), onnx::describe(part));
  }
  stack.push_back(part);
}

/// A state as the next iteration gets it. An axis that changes stops being a constant, so that a
/// state that grows costs one more compilation and not one for each size.
Held next_state(const Held& before, Held after) {
  const auto* old = std::get_if<Tensor>(&before.datum);
  const auto* now = std::get_if<Tensor>(&after.datum);
  after.fixed_axes &= before.fixed_axes;
  for (size_t axis = 0; old != nullptr && now != nullptr && axis < now->shape().size(); ++axis) {
    if (axis >= old->shape().size() || old->shape()[axis] != now->shape()[axis]) {
      after.fixed_axes &= ~Held::bit_of(axis);
    }
  }
  return after;
}

}  // namespace

void Entropy::renew(Frame& frame) {
  if (slot_ == kNoSlot) return;
  frame.set(slot_, scalar(static_cast<int64_t>(hash_combine(1, uses_++)), DType::UInt64));
}

Helds Interpreter::run(const onnx::Block& main) {
  Helds outputs = run_block(main);
  wait_for_backlog();
  return outputs;
}

void Interpreter::wait_for_backlog() {
  if (const std::unique_ptr<Backlog> backlog = std::move(backlog_)) backlog->wait();
}

// A backlog holds on to part of the device, which whoever is compiling may be waiting for.
Match Interpreter::program_for(const onnx::Block& block, size_t start) {
  if (backlog_) {
    if (auto match = programs_.find(block, start, frame_, to_host_)) return std::move(*match);
    wait_for_backlog();
  }
  return programs_.find_or_compile(block, start, frame_);
}

Helds Interpreter::run_block(const onnx::Block& block) {
  using Ending = Segment::Ending;
  for (size_t start = 0;;) {
    allow_interrupt();
    entropy_.renew(frame_);
    const Match match = program_for(block, start);
    const Segment& segment = match.compiled->segment;
    Helds results = run_segment(match);

    // What was settled for an operation must not outlast it into another iteration.
    for (const Slot slot : segment.spent) frame_.clear(slot);
    if (segment.ending == Ending::Finished) return results;
    for (size_t i = 0; i < results.size(); ++i) {
      frame_.set(segment.results[i].slot, std::move(results[i]));
    }
    start = segment.stop;
    stopped_at_ = &block.operations[start].node;
    if (segment.ending == Ending::ControlFlow) {
      const Operation& operation = block.operations[start++];
      results = std::visit([&](const auto& flow) { return run_flow(flow, operation.inputs); },
                           control_flow_of(operation));
      if (results.size() < operation.outputs.size()) {
        fail<ModelError>("node \"{}\" has more outputs than its body", operation.node.name);
      }
      for (size_t i = 0; i < operation.outputs.size(); ++i) {
        frame_.set(operation.outputs[i], std::move(results[i]));
      }
    }
  }
}

void Interpreter::check_updates(const Match& match) const {
  const Segment& segment = match.compiled->segment;
  bool overwrites = false;
  for (const Recipe& recipe : segment.results) {
    if (!recipe.is_in_place) continue;
    const size_t argument = std::get<Recipe::Argument>(recipe.parts[0]).index;
    const std::optional<Extent>& used = frame_[segment.signature.arguments[argument].slot].used;
    const int64_t length = recipe.length ? recipe.length->evaluate({match.symbols}) : 0;
    if (used && length > match.arguments[argument].shape()[used->axis]) throw NeedsRoom{length};
    overwrites = overwrites || !used || length <= used->length;
  }
  if (overwrites && manner_.overwrites != nullptr) *manner_.overwrites = true;
}

Helds Interpreter::run_segment(const Match& match) {
  const Segment& segment = match.compiled->segment;
  std::vector<Tensor> outputs;
  if (match.compiled->executable) {
    const bool to_gpu = manner_.results == Memory::Device;
    std::vector<size_t> lasting;
    if (!frame_.links.empty()) check_updates(match);
    for (size_t i = 0; i < match.arguments.size(); ++i) {
      if (frame_[segment.signature.arguments[i].slot].is_lasting) lasting.push_back(i);
    }
    const Call call{.symbols = match.symbols,
                    .inputs = match.arguments,
                    .placement = to_gpu ? segment.gpu_placement : segment.placement,
                    .timing = manner_.timing,
                    .tune = manner_.tuning != nullptr,
                    .progress = manner_.tuning,
                    .lasting_inputs = lasting,
                    .backlog = &backlog_,
                    .may_defer = is_in_body_ && manner_.timing == nullptr &&
                                 manner_.tuning == nullptr && manner_.costs == nullptr};
    if (manner_.costs != nullptr)
      manner_.costs->note(*match.compiled->executable, call, stopped_at_);
    outputs = match.compiled->executable->run(call);
  }
  Helds results;
  results.reserve(segment.results.size());
  for (const Recipe& recipe : segment.results) {
    results.push_back(
        recipe.make(frame_, match.arguments, outputs, match.symbols, manner_.results, to_host_));
  }
  return results;
}

Helds Interpreter::run_body(const onnx::Block& body, Helds inputs) {
  ensure(inputs.size() == body.inputs.size(), "a body has been checked by its builder");
  for (size_t i = 0; i < inputs.size(); ++i) frame_.set(body.inputs[i], std::move(inputs[i]));
  const ScopedValue outer(stopped_at_, stopped_at_);
  const ScopedValue inside(is_in_body_, true);
  return run_block(body);
}

Helds Interpreter::run_flow(const onnx::IfFlow& flow, Slots slots) {
  return run_body(number(frame_[slots[0]]) != 0 ? flow.if_true : flow.if_false, {});
}

Helds Interpreter::run_flow(const onnx::LoopFlow& flow, Slots slots) {
  const onnx::Block& body = flow.body;
  slots.resize(body.inputs.size(), kNoSlot);
  const int64_t most = slots[0] == kNoSlot ? INT64_MAX : number(frame_[slots[0]]);
  const size_t states = slots.size() - 2;

  Helds inputs = {{}, scalar(1, DType::Bool)};
  for (size_t i = 0; i < states; ++i) inputs.push_back(frame_[slots[2 + i]]);
  std::vector<std::vector<Tensor>> stacks(body.outputs.size() - 1 - states);
  bool goes_on = true;
  for (int64_t iteration = 0; iteration < most && goes_on; ++iteration) {
    inputs[0] = scalar(iteration, DType::Int64);
    Helds outputs = run_body(body, inputs);
    goes_on = number(outputs[0]) != 0;
    for (size_t i = 0; i < states; ++i) {
      inputs[2 + i] = next_state(inputs[2 + i], std::move(outputs[1 + i]));
    }
    for (size_t i = 0; i < stacks.size(); ++i)
      push(stacks[i], host_tensor(outputs[1 + states + i]));
  }
  inputs.erase(inputs.begin(), inputs.begin() + 2);
  for (const auto& stack : stacks) inputs.push_back({stack_on_host(stack)});
  return inputs;
}

Helds Interpreter::run_flow(const onnx::ScanFlow& flow, Slots slots) {
  const auto& [body, layout] = flow;
  const size_t states = layout.states();
  Helds inputs;
  for (const onnx::Slot slot : slots) inputs.push_back(frame_[slot]);
  ir::Values scanned;
  for (size_t i = states; i < inputs.size(); ++i) {
    const ir::Value x = layout.arrange_input(i - states, ir::constant(host_tensor(inputs[i])));
    scanned.push_back(ir::constant(computed(x)));
  }
  const int64_t length = scanned[0].size(0).constant();
  if (length == 0) {
    fail<UnsupportedError>("node \"{}\": a Scan whose shapes depend on data cannot be empty",
                           stopped_at_->name);
  }
  std::vector<std::vector<Tensor>> stacks(body.outputs.size() - states);
  for (int64_t iteration = 0; iteration < length; ++iteration) {
    for (size_t i = 0; i < scanned.size(); ++i) {
      inputs[states + i] = {computed(take(scanned[i], 0, iteration))};
    }
    Helds outputs = run_body(body, inputs);
    for (size_t i = 0; i < states; ++i) inputs[i] = next_state(inputs[i], std::move(outputs[i]));
    for (size_t i = 0; i < stacks.size(); ++i) push(stacks[i], host_tensor(outputs[states + i]));
  }
  inputs.resize(states);
  for (size_t i = 0; i < stacks.size(); ++i) {
    inputs.push_back({computed(layout.arrange_output(i, ir::constant(stack_on_host(stacks[i]))))});
  }
  return inputs;
}

Helds Interpreter::run_flow(const onnx::MapFlow& flow, Slots slots) {
  using List = std::vector<Tensor>;
  const onnx::Block& body = flow.body;
  const size_t length = std::get<List>(frame_[slots[0]].datum).size();
  Helds results(body.outputs.size(), {List()});
  for (size_t position = 0; position < length; ++position) {
    Helds inputs;
    for (const onnx::Slot slot : slots) {
      const auto* list = std::get_if<List>(&frame_[slot].datum);
      inputs.push_back(list != nullptr ? Held{list->at(position)} : frame_[slot]);
    }
    const Helds outputs = run_body(body, std::move(inputs));
    for (size_t i = 0; i < outputs.size(); ++i) {
      std::get<List>(results[i].datum).push_back(tensor_in(outputs[i]));
    }
  }
  return results;
}

Tensor Interpreter::fetched(const Tensor& tensor) {
  if (tensor.memory() != Memory::Host) wait_for_backlog();
  return backend_.to_host(tensor);
}

Tensor Interpreter::host_tensor(const Held& held) { return fetched(tensor_in(held)); }

int64_t Interpreter::number(const Held& held) {
  const Tensor tensor = host_tensor(held);
  if (tensor.count() != 1) {
    fail<ModelError>("a condition or a trip count must be one number, but is {}",
                     onnx::describe(tensor));
  }
  return ir::host_number(ir::Scalar::at(tensor, 0));
}

}  // namespace hotloop::runtime
