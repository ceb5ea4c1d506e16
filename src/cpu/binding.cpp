#include "cpu/binding.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/interrupt.hpp"
#include "base/overloaded.hpp"
#include "ir/shape.hpp"
#include "program/symbol_use.hpp"

namespace hotloop::cpu {

Binding::Binding(const BindContext& context, const MemoryPlanner& planner)
    : program_(context.program),
      key_(context.symbols.begin(), context.symbols.end()),
      symbols_(key_),
      buffers_(context.product_buffer() + 1) {
  bind_all(program_.steps, context, 1);
  plan_memory(planner);
}

bool Binding::move_on(const BindContext& context, const MemoryPlanner& planner) {
  const auto is_loop = [](const Entry& entry) {
    return std::holds_alternative<LoopStep>(entry.step->work);
  };
  if (std::ranges::any_of(entries_, is_loop)) return false;
  std::vector<bool> has_changed(key_.size());
  for (size_t id = 0; id < key_.size(); ++id) has_changed[id] = key_[id] != context.symbols[id];

  for (Entry& entry : entries_) {
    if (!entry.symbols) entry.symbols = symbols_in(*entry.step);
    if (std::ranges::none_of(*entry.symbols, [&](size_t id) { return has_changed[id]; })) continue;
    entry.bound = std::visit(Overloaded{[](const LoopStep&) { return BoundStep(); },
                                        [&](const auto& work) { return bind_step(work, context); }},
                             entry.step->work);
  }
  key_.assign(context.symbols.begin(), context.symbols.end());
  symbols_ = key_;
  plan_memory(planner);
  return true;
}

void Binding::plan_memory(const MemoryPlanner& planner) {
  std::vector<size_t> workspaces;
  for (const Entry& entry : entries_) {
    workspaces.push_back(entry.bound.workspace_bytes);
    scratch_bytes_ = std::max(scratch_bytes_, entry.bound.scratch_bytes);
  }
  plan_ = planner.plan(key_, workspaces);
}

void Binding::bind_all(const std::vector<Step>& steps, const BindContext& context,
                       int64_t repeats) {
  for (const Step& step : steps) {
    const size_t position = entries_.size();
    entries_.push_back({&step});
    std::visit(Overloaded{
                   [&](const LoopStep& loop) {
                     const int64_t trips = std::max<int64_t>(context(loop.trips), 0);
                     entries_[position].trips = trips;
                     symbols_.resize(std::max(symbols_.size(), loop.iteration + 1));
                     bind_all(loop.body, context, repeats * trips);
                   },

                   [&](const auto& work) {
                     if (repeats > 0) entries_[position].bound = bind_step(work, context);
                     step_count_ += repeats;
                   },
               },
               step.work);
    entries_[position].end = entries_.size();
  }
}

bool Binding::is_for(std::span<const int64_t> symbols) const {
  return std::ranges::equal(key_, symbols);
}

std::vector<Tensor> Binding::run(std::span<const Tensor> inputs, std::byte* arena,
                                 const Observer& observer) {
  const auto address = [](const Tensor& tensor) { return static_cast<std::byte*>(tensor.data()); };
  for (BufferId id = 0; id < program_.buffers.size(); ++id) {
    const size_t offset = plan_.buffers[id];
    buffers_[id] =
        offset == MemoryPlan::kNotPlaced ? address(program_.buffers[id].contents) : arena + offset;
  }
  ensure(inputs.size() == program_.inputs.size(), "a call has each of the program's inputs");
  for (size_t i = 0; i < inputs.size(); ++i)
    buffers_[program_.inputs[i].buffer] = address(inputs[i]);

  std::vector<Tensor> outputs;
  outputs.reserve(program_.outputs.size());
  for (const Port& port : program_.outputs) {
    const Buffer& buffer = program_.buffers[port.buffer];
    outputs.push_back(Tensor::empty(buffer.dtype, ir::evaluate(port.shape, {key_})));
    if (buffer.kind == Buffer::Kind::Output) buffers_[port.buffer] = address(outputs.back());
  }

  Frame frame{.buffers = buffers_, .symbols = symbols_, .scratch = arena + plan_.bytes};
  run_range(0, entries_.size(), frame, arena, observer);

  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::byte* written = buffers_[program_.outputs[i].buffer];
    if (written != outputs[i].data()) std::copy_n(written, outputs[i].bytes(), address(outputs[i]));
  }
  return outputs;
}

void Binding::run_range(size_t first, size_t end, Frame& frame, std::byte* arena,
                        const Observer& observer) {
  for (size_t position = first; position < end; position = entries_[position].end) {
    const Entry& entry = entries_[position];
    if (const auto* loop = std::get_if<LoopStep>(&entry.step->work)) {
      const auto runs = [&](int64_t trip) {
        return trip < entry.trips ||
               (loop->condition && buffers_[*loop->condition][LoopStep::kNextHalf] != std::byte{0});
      };
      for (int64_t trip = 0; runs(trip); ++trip) {
        allow_interrupt();
        symbols_[loop->iteration] = trip;
        run_range(position + 1, entry.end, frame, arena, observer);
      }
      continue;
    }
    allow_interrupt();
    frame.workspace = arena + plan_.workspaces[position];
    try {
      const auto start = observer ? trace::Clock::now() : trace::Clock::time_point();
      entry.bound.run(frame);
      if (observer) observer(position, *entry.step, start, trace::Clock::now());
    } catch (const InputError& error) {
      std::string nodes;
      for (const std::string& origin : entry.step->origins) {
        nodes += (nodes.empty() ? ", in " : " or ") + origin;
      }
      throw InputError(error.what() + nodes);
    }
  }
}

}  // namespace hotloop::cpu
