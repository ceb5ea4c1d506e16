#include "cuda/replay/compiled_program.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/dump.hpp"
#include "cuda/debug/guards.hpp"
#include "cuda/library/library_step.hpp"
#include "program/symbol_use.hpp"

namespace hotloop::cuda {
namespace {

constexpr double kMostRuns = 1 << 17;

PlanOptions plan_options(double width, const Switches& switches) {
  const bool spread = switches.arrangement.branches && width > 1;
  return {.place_ports = true, .spread = spread, .slack = spread ? size_t{1} << 20 : 0};
}

}  // namespace

CompiledProgram::CompiledProgram(Program program, Runtime& runtime)
    : runtime_(runtime),
      program_(std::move(program)),
      width_(width_of(program_)),
      planner_(program_, plan_options(width_, runtime.switches)),
      shared_stores_(program_) {
  add_steps(program_.steps, true);
  if (!program_.bounds.empty()) bounded_extents_ = find_bounded_extents();
}

void CompiledProgram::upload() {
  if (!constants_.empty()) return;
  const ContextScope scope(runtime_.device.context());
  constants_ = runtime_.constants.upload(program_, *runtime_.contexts.take(), runtime_.counters);
  for (Buffer& buffer : program_.buffers) buffer.contents = {};
}

std::vector<Launch> CompiledProgram::unplaced_launches(size_t step, Symbols symbols,
                                                       Choice choice) const {
  const std::vector<uint64_t> nowhere(program_.buffers.size());
  return steps_[step].kernels(choice).launches(symbols, choice.variant, {nowhere});
}

std::optional<ir::Shape> CompiledProgram::find_bounded_extents() const {
  const auto is_bounded = [&](const ir::Dim& size) { return program_.is_bounded(size); };
  for (const Port& port : program_.outputs) {
    if (std::ranges::any_of(port.shape, is_bounded)) return std::nullopt;
  }
  ir::Shape extents;
  const auto note = [&](const ir::Dim& extent) {
    const auto is_it = [&](const ir::Dim& known) { return known.same(extent); };
    if (is_bounded(extent) && std::ranges::none_of(extents, is_it)) extents.push_back(extent);
  };
  for (const CompiledStep& step : steps_) {
    if (!uses_bounded_sizes(*step.step, program_)) continue;
    if (!step.own || !step.own->serves_smaller_sizes()) return std::nullopt;
    std::ranges::for_each(kernel_of(*step.step)->outer, note);
  }
  for (const Buffer& buffer : program_.buffers) note(buffer.count);
  return extents;
}

std::optional<std::vector<int64_t>> CompiledProgram::at_bounds(Symbols symbols) const {
  if (!bounded_extents_) return std::nullopt;
  std::vector<int64_t> bounds(symbols.begin(), symbols.end());
  for (const auto& [symbol, capacity] : program_.bounds)
    bounds[symbol] = capacity.evaluate({symbols});
  for (const ir::Dim& extent : *bounded_extents_) {
    const int64_t now = extent.evaluate({symbols});
    if (now < 1 || now > extent.evaluate({bounds})) return std::nullopt;
  }
  return bounds;
}

void CompiledProgram::send_live_sizes(Symbols symbols, ExecutionContext& context) const {
  if (program_.bounds.empty()) return;
  // The driver has read pageable memory by the time that it returns.
  const std::vector<uint64_t> values = live_sizes_.values_at(symbols);
  context.send(context.live_table(),
               Tensor::borrow(DType::UInt64, {std::ssize(values)}, values.data()));
}

void CompiledProgram::add_steps(const std::vector<Step>& steps, bool with_kernels) {
  const EmitContext emitting{program_, runtime_.capabilities, runtime_.options.precision, width_};
  for (const Step& step : steps) {
    const size_t index = steps_.size();
    CompiledStep compiled{&step, accesses_of(step), uses_symbols(step)};
    if (with_kernels) compiled.own = emit(step, emitting);
    if (compiled.own && runtime_.switches.libraries != Switches::Libraries::Never) {
      compiled.library = library_variants(step, emitting, runtime_.libraries);
    }
    const bool repeated = with_kernels && !(compiled.own && compiled.own->takes_all_sizes());
    repeats_steps_ |= repeated;
    steps_.push_back(std::move(compiled));
    step_ends_.emplace_back();
    if (const auto* loop = std::get_if<LoopStep>(&step.work)) {
      has_open_loop_ |= loop->condition.has_value();
      add_steps(loop->body, repeated);
    }
    step_ends_[index] = steps_.size();
  }
}

void CompiledProgram::visit_runs(size_t first, size_t end, std::vector<int64_t>& symbols,
                                 const RunVisitor& visitor, const Repeater& repeater) const {
  for (size_t step = first; step < end; step = step_ends_[step]) {
    if (runs_itself(step, symbols)) {
      visitor(step, symbols);
      continue;
    }
    const auto& loop = std::get<LoopStep>(steps_[step].step->work);
    const int64_t trips = loop.trips.evaluate({symbols});
    const auto repeats = [&] { return loop.condition && repeater && repeater(step, loop); };
    for (int64_t trip = 0; trip < trips || repeats(); ++trip) {
      symbols.at(loop.iteration) = trip;
      visit_runs(step + 1, step_ends_[step], symbols, visitor, repeater);
    }
    symbols.at(loop.iteration) = 0;
  }
}

void CompiledProgram::for_each_run(Symbols symbols, const RunVisitor& visitor,
                                   const Repeater& repeater) const {
  std::vector<int64_t> changing(symbols.begin(), symbols.end());
  visit_runs(0, steps_.size(), changing, visitor, repeater);
}

std::vector<size_t> CompiledProgram::running_steps(Symbols symbols) const {
  std::vector<size_t> running;
  for (size_t step = 0; step < steps_.size();) {
    const bool runs = runs_itself(step, symbols);
    if (runs) running.push_back(step);
    step = runs ? step_ends_[step] : step + 1;
  }
  return running;
}

double CompiledProgram::count_runs(size_t first, size_t end, Symbols symbols) const {
  double runs = 0;
  for (size_t step = first; step < end; step = step_ends_[step]) {
    if (runs_itself(step, symbols)) {
      ++runs;
      continue;
    }
    const int64_t trips = std::get<LoopStep>(steps_[step].step->work).trips.evaluate({symbols});
    if (trips > 0)
      runs += static_cast<double>(trips) * count_runs(step + 1, step_ends_[step], symbols);
  }
  return runs;
}

bool CompiledProgram::is_too_long(Symbols symbols) const {
  return count_runs(0, steps_.size(), symbols) > kMostRuns;
}

std::vector<size_t> CompiledProgram::workspace_bytes(Symbols symbols,
                                                     std::span<const Choice> choices) const {
  std::vector<size_t> bytes(steps_.size());
  for (size_t step = 0; step < steps_.size(); ++step) {
    if (!steps_[step].own) continue;
    bytes[step] =
        steps_[step].kernels(choices[step]).workspace_bytes(symbols, choices[step].variant);
  }
  return bytes;
}

Layout CompiledProgram::lay_out(const Call& call, std::span<const size_t> workspace_bytes,
                                ExecutionContext& context, Room room) const {
  const Symbols symbols = call.symbols;
  MemoryPlan plan = planner_.plan(symbols, workspace_bytes, room);
  dump("memory.txt", [&] {
    return fmt::format("arena {}, most alive at once {}, largest workspace {}\n", plan.bytes,
                       plan.live_bytes,
                       workspace_bytes.empty() ? 0 : std::ranges::max(workspace_bytes));
  });
  Layout layout{.disjoint_stores = shared_stores_.disjoint(symbols),
                .fault = context.fault_address(),
                .live_table = program_.bounds.empty() ? 0 : context.live_table(),
                .room = room};
  for (const Buffer& buffer : program_.buffers) {
    const int64_t count = std::max<int64_t>(buffer.count.evaluate({symbols}), 0);
    layout.bytes.push_back(with_room(count, buffer.count, room) * size_of(buffer.dtype));
  }
  if (runtime_.switches.guard) plan = with_guards(plan, layout.bytes, workspace_bytes);

  layout.arena = {context.arena(plan.bytes), plan.bytes};
  for (BufferId buffer = 0; buffer < plan.buffers.size(); ++buffer) {
    const size_t offset = plan.buffers[buffer];
    layout.addresses.push_back(offset == MemoryPlan::kNotPlaced ? constants_[buffer].address()
                                                                : layout.arena.address + offset);
  }
  for (const size_t input : call.lasting_inputs) {
    const BufferId buffer = program_.inputs[input].buffer;
    layout.addresses[buffer] = address_of(call.inputs[input].data());
    layout.bytes[buffer] = call.inputs[input].bytes();
  }
  for (size_t step = 0; step < steps_.size(); ++step) {
    layout.workspaces.push_back(
        {layout.arena.address + plan.workspaces[step], workspace_bytes[step]});
  }
  return layout;
}

bool CompiledProgram::fits(const Layout& layout, Symbols symbols,
                           std::span<const Choice> choices) const {
  for (BufferId id = 0; id < program_.buffers.size(); ++id) {
    const Buffer& buffer = program_.buffers[id];
    const auto room = static_cast<int64_t>(layout.bytes[id] / size_of(buffer.dtype));
    if (checked_count(buffer.count, symbols) > room) return false;
  }
  for (size_t step = 0; step < steps_.size(); ++step) {
    if (!steps_[step].own || !steps_[step].uses_symbols) continue;
    const size_t needed =
        steps_[step].kernels(choices[step]).workspace_bytes(symbols, choices[step].variant);
    if (needed > layout.workspaces[step].bytes) return false;
  }
  return shared_stores_.disjoint(symbols) == layout.disjoint_stores;
}

Task CompiledProgram::task(size_t step, Symbols symbols, Choice choice,
                           const Layout& layout) const {
  const CompiledStep& compiled = steps_[step];
  const Addresses addresses{layout.addresses, layout.workspaces[step].address, layout.fault,
                            &live_sizes_, layout.live_table};
  Task task{compiled.kernels(choice).launches(symbols, choice.variant, addresses)};
  for (const BufferId buffer : compiled.accesses.reads) {
    if (program_.buffers[buffer].kind != Buffer::Kind::Constant)
      task.accesses.push_back({layout.range_of(buffer)});
  }
  for (const BufferId buffer : compiled.accesses.writes) {
    const size_t team = layout.disjoint_stores[buffer] ? buffer + 1 : 0;
    task.accesses.push_back({layout.range_of(buffer), true, team});
  }
  task.accesses.push_back({layout.workspaces[step], true});
  return task;
}

}  // namespace hotloop::cuda
