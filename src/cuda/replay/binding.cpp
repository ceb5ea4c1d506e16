#include "cuda/replay/binding.hpp"

#include <algorithm>
#include <numeric>

#include "base/fail.hpp"
#include "base/interrupt.hpp"
#include "base/trace.hpp"
#include "cuda/debug/guards.hpp"

namespace hotloop::cuda {

namespace {

std::vector<std::vector<uint64_t>> places_copied(const std::vector<Task>& first,
                                                 const std::vector<Task>& last) {
  std::vector<std::vector<uint64_t>> places;
  for (const auto* tasks : {&first, &last}) {
    for (const Task& task : *tasks) {
      places.emplace_back();
      for (const Access& access : task.accesses) places.back().push_back(access.range.address);
    }
    places.emplace_back();
  }
  return places;
}

/// Runs a loaded launch to its end, and records its GPU time as a kernel of the call's trace.
void run_traced(const Launch& launch, const Step& step, ExecutionContext& context) {
  OwnedEvent before;
  OwnedEvent after;
  driver().cuEventCreate(before.receive(), CU_EVENT_DEFAULT);
  driver().cuEventCreate(after.receive(), CU_EVENT_DEFAULT);
  const trace::Clock::time_point start = trace::Clock::now();
  driver().cuEventRecord(before.get(), context.stream());
  enqueue(launch, context.stream());
  driver().cuEventRecord(after.get(), context.stream());
  context.wait();
  float milliseconds = 0;
  driver().cuEventElapsedTime(&milliseconds, before.get(), after.get());
  const auto length = std::chrono::nanoseconds(static_cast<int64_t>(milliseconds * 1e6));
  trace::record_kernel(kind_of(step), summary_of(step.origins), start,
                       std::min(start + length, trace::Clock::now()));
}

}  // namespace

Binding::Binding(const CompiledProgram& program, const Call& call, Choices choices,
                 ExecutionContext& context, Room room)
    : program_(program),
      runtime_(program.runtime()),
      context_(context),
      choices_(std::move(choices)),
      layout_(program.lay_out(call, program.workspace_bytes(call.symbols, choices_.steps), context,
                              runtime_.switches.guard ? Room::Exact : room)),
      ports_(std::in_place, program, call, layout_, context) {
  ++runtime_.counters.binds;
  if (program.is_too_long(call.symbols)) return;

  std::vector<Task> tasks = ports_->first_tasks();
  std::vector<Task> last = ports_->last_tasks();
  copied_ = places_copied(tasks, last);
  std::ranges::move(own_tasks(call.symbols, tasks.size()), std::back_inserter(tasks));
  std::ranges::move(last, std::back_inserter(tasks));
  runtime_.jit.load(tasks);
  if (!runtime_.switches.sync) {
    graph_.emplace(tasks, choices_.arrangement, runtime_.capabilities, context.stream());
  }
  if (graph_ && layout_.room == Room::Tight && !program.repeats_steps()) {
    borrowed_ = BorrowedPorts(program, call, choices_, layout_);
    symbols_.assign(call.symbols.begin(), call.symbols.end());
  }
}

std::vector<Task> Binding::own_tasks(Symbols symbols, size_t first_position) {
  std::vector<Task> tasks;
  std::vector<size_t> steps;  // Of the tasks.
  const auto add = [&](size_t step, Symbols current) {
    positions_[step] = first_position + tasks.size();
    steps.push_back(step);
    tasks.push_back(program_.task(step, current, choices_.steps[step], layout_));
    kernels_ += std::ssize(tasks.back().launches);
  };
  const auto enclose = [&](size_t step, const LoopStep& loop) {
    // No loop encloses an open one, so the steps after it that have run are its body.
    const auto outside = std::ranges::count_if(steps, [&](size_t other) { return other < step; });
    std::vector<Task> body(std::move_iterator(tasks.begin() + outside),
                           std::move_iterator(tasks.end()));
    tasks.resize(outside);
    steps.resize(outside);
    tasks.push_back(open_loop(std::move(body), condition_of(loop), layout_.fault));
    steps.push_back(step);
    return false;
  };
  positions_.resize(program_.steps().size());
  program_.for_each_run(symbols, add, enclose);
  return tasks;
}

uint64_t Binding::condition_of(const LoopStep& loop) const {
  return layout_.addresses[loop.condition.value()] + LoopStep::kNextHalf;
}

// A caller's memory overlaps nothing else that is written, so the graph's edges still hold.
void Binding::borrow_ports(const Call& call, std::span<const Tensor> results) {
  const std::set<size_t> changed = borrowed_.place(call, results, layout_);
  if (changed.empty() || !graph_) return;
  // If the graph cannot be changed whole, the kernels are launched one by one from now on.
  std::optional<Graph> graph = std::exchange(graph_, std::nullopt);
  for (const size_t step : changed) {
    Task task = program_.task(step, symbols_, choices_.steps[step], layout_);
    runtime_.jit.load({&task, 1});
    if (!graph->replace(positions_[step], task)) return;
  }
  graph_ = std::move(graph);
}

// Buffers keep their places, and the graph's edges follow from whole buffers, so they still hold.
bool Binding::move_on(const Call& call, const Choices& choices) {
  if (!graph_ || layout_.room != Room::ToGrow || choices != choices_ || program_.repeats_steps() ||
      !program_.fits(layout_, call.symbols, choices.steps)) {
    return false;
  }
  const std::vector<uint64_t> addresses = layout_.addresses;
  ports_.emplace(program_, call, layout_, context_);
  std::vector<Task> tasks = ports_->first_tasks();
  std::vector<Task> last = ports_->last_tasks();
  if (layout_.addresses != addresses || places_copied(tasks, last) != copied_) return false;

  std::vector<size_t> positions(tasks.size());
  std::iota(positions.begin(), positions.end(), 0);
  size_t position = tasks.size();
  program_.for_each_run(call.symbols, [&](size_t step, Symbols symbols) {
    if (program_.steps()[step].uses_symbols) {
      tasks.push_back(program_.task(step, symbols, choices_.steps[step], layout_));
      positions.push_back(position);
    }
    ++position;
  });
  for (Task& task : last) {
    tasks.push_back(std::move(task));
    positions.push_back(position++);
  }
  runtime_.jit.load(tasks);
  for (size_t i = 0; i < tasks.size(); ++i) {
    if (!graph_->replace(positions[i], tasks[i])) return false;
  }
  ++runtime_.counters.binds;
  return true;
}

void Binding::launch_plainly(std::vector<Task> tasks, const Step* step, Symbols symbols) {
  runtime_.jit.load(tasks);
  program_.send_live_sizes(symbols, context_);
  for (const Task& task : tasks) {
    for (const Launch& launch : task.launches) {
      try {
        if (step != nullptr && trace::wants_kernels()) {
          run_traced(launch, *step, context_);
        } else {
          enqueue(launch, context_.stream());
        }
        if (runtime_.switches.sync) context_.wait();
      } catch (const DeviceError& error) {
        fail<DeviceError>("{} for {}: {}", str(launch),
                          step != nullptr ? summary_of(step->origins) : "the inputs or outputs",
                          error.what());
      }
      if (step != nullptr) ++runtime_.counters.kernels;
    }
  }
}

/// With no graph, the host decides whether an open loop runs again.
bool Binding::goes_on(const LoopStep& loop) {
  allow_interrupt();
  bool condition = false;
  driver().cuMemcpyDtoHAsync(&condition, condition_of(loop), 1, context_.stream());
  context_.wait();
  context_.raise_fault();
  return condition;
}

void Binding::launch_plainly(Symbols symbols) {
  launch_plainly(ports_->first_tasks(), nullptr, symbols);
  program_.for_each_run(
      symbols,
      [&](size_t step, Symbols current) {
        launch_plainly({program_.task(step, current, choices_.steps[step], layout_)},
                       program_.steps()[step].step, current);
      },
      [&](size_t /*step*/, const LoopStep& loop) { return goes_on(loop); });
  launch_plainly(ports_->last_tasks(), nullptr, symbols);
}

void Binding::compute(Symbols symbols) {
  if (!graph_ || trace::wants_kernels()) {
    launch_plainly(symbols);
    return;
  }
  program_.send_live_sizes(symbols, context_);
  graph_->launch(context_.stream());
  ++runtime_.counters.graph_launches;
  runtime_.counters.kernels += kernels_;
}

void Binding::check_all_guards() const {
  for (size_t index = 0; index < program_.steps().size(); ++index) {
    const CompiledStep& step = program_.steps()[index];
    if (!step.own) continue;
    const auto writer =
        fmt::format("which step {} ({}) writes", index, summary_of(step.step->origins));
    check_guards(layout_.workspaces[index], "the workspace, " + writer, context_.stream());
    for (const BufferId buffer : step.accesses.writes) {
      const bool is_callers = program_.program().buffers[buffer].kind == Buffer::Kind::State;
      if (layout_.addresses[buffer] == 0 || is_callers) continue;
      check_guards(layout_.range_of(buffer), fmt::format("buffer {}, {}", buffer, writer),
                   context_.stream());
    }
  }
}

void Binding::wait() { program_.has_open_loop() ? context_.wait_interruptibly() : context_.wait(); }

bool Binding::can_start() const {
  return graph_ && !program_.has_open_loop() && !runtime_.switches.guard && !trace::wants_kernels();
}

void Binding::start(const Call& call, std::span<const Tensor> results) {
  const trace::Span span(trace::Phase::Launch);
  CopyTeam::Job copies(runtime_.copiers);
  borrow_ports(call, results);
  ports_->send(call.inputs, copies);
  compute(call.symbols);
  ports_->start_fetching(results);
}

void Binding::run(const Call& call, std::span<const Tensor> results) {
  using trace::Phase;
  trace::Span span(Phase::CopyIn, call.timing);
  const bool phases_apart = call.timing != nullptr || trace::wants_kernels();

  CopyTeam::Job copies(runtime_.copiers);
  try {
    if (runtime_.switches.guard) poison(layout_.arena, context_.stream());
    borrow_ports(call, results);
    ports_->send(call.inputs, copies);
    // A wait takes microseconds, so one is added only to set a transfer apart.
    if (phases_apart && ports_->transfers_inputs()) context_.wait();
    span.next(phases_apart ? Phase::Compute : Phase::Launch);
    compute(call.symbols);
    const bool fetches_apart = phases_apart && ports_->transfers_outputs();
    if (fetches_apart) {
      wait();
      span.next(Phase::CopyOut);
    }
    ports_->start_fetching(results);
    if (!phases_apart) span.next(Phase::Wait);
    wait();
    if (!fetches_apart) span.next(Phase::CopyOut);
    ports_->finish_fetching(results);
    if (runtime_.switches.guard) check_all_guards();
  } catch (...) {
    context_.drain();  // Copies may still be using the inputs and the results.
    throw;
  }
  context_.raise_fault();
}

}  // namespace hotloop::cuda
