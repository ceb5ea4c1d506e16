#include "cuda/replay/ports.hpp"

#include <cstring>

#include "base/fail.hpp"
#include "cuda/replay/backlog.hpp"

namespace hotloop::cuda {
namespace {

/// The inputs' share of the mailbox. Beyond this, overlapping the host's copy with the transfer
/// gains more than the extra calls of the driver cost.
constexpr size_t kMailboxInputBytes = 1 << 20;

/// An output of up to this size is written over the bus by the kernel that computes it.
constexpr size_t kMostDirectBytes = 4 << 10;

constexpr size_t kMostStagingBytes = 256 << 20;
constexpr size_t kSmallestChunk = 192 << 10;
constexpr size_t kLargestChunk = 4 << 20;

/// As kernels/copy_ports.cuh has them.
struct Piece {
  uint64_t to;
  uint64_t from;
  uint64_t bytes;
};
using Pieces = std::array<Piece, 16>;
constexpr uint32_t kCopyThreads = 256;
constexpr uint32_t kCopyBlockBytes = kCopyThreads * 16;

Launch copy_launch(std::array<uint32_t, 3> grid, const Pieces& pieces) {
  return runtime_kernel("copy_ports", grid, kCopyThreads, pieces);
}

bool is_read(const CompiledProgram& program, BufferId buffer) {
  return std::ranges::any_of(program.steps(), [&](const CompiledStep& step) {
    return std::ranges::count(step.accesses.reads, buffer) > 0;
  });
}

/// Whether the buffer serves one output and nothing else, and is written by plain stores.
bool is_only_stored(const CompiledProgram& program, BufferId buffer) {
  const auto works_in_it = [&](const CompiledStep& step) {
    return kernel_of(*step.step) == nullptr && std::ranges::count(step.accesses.writes, buffer) > 0;
  };
  return program.program().buffers[buffer].kind == Buffer::Kind::Output &&
         std::ranges::count(program.program().outputs, buffer, &Port::buffer) == 1 &&
         !is_read(program, buffer) && std::ranges::none_of(program.steps(), works_in_it);
}

}  // namespace

Ports::Ports(const CompiledProgram& program, const Call& call, Layout& layout,
             ExecutionContext& context)
    : runtime_(program.runtime()), context_(context), layout_(layout) {
  const auto route_of = [&](const Port& port, Memory memory) {
    const DType dtype = program.program().buffers[port.buffer].dtype;
    Route route{port.buffer,
                {layout.addresses[port.buffer], size_of(dtype)},
                dtype,
                ir::evaluate(port.shape, {call.symbols}),
                memory};
    for (const int64_t size : route.shape) route.range.bytes *= static_cast<size_t>(size);
    return route;
  };
  size_t used = 0;
  const auto reserve_mailbox = [&](Route& route, const Port& port, size_t limit) {
    const size_t bytes =
        layout.room == Room::ToGrow ? layout.bytes[port.buffer] : route.range.bytes;
    if (route.memory == Memory::Host && runtime_.switches.mapping && route.range.bytes > 0 &&
        used + bytes <= limit) {
      route.mailbox = context.mailbox() + std::exchange(used, used + align_buffer(bytes));
    }
    return route.mailbox != nullptr;
  };

  const bool is_deferred = defers(call);
  const std::vector<Port>& outputs = program.program().outputs;
  for (const Port& port : program.program().inputs) {
    Route& route = inputs_.emplace_back(route_of(port, call.inputs[inputs_.size()].memory()));
    const bool is_unused =
        !is_read(program, port.buffer) && !std::ranges::count(outputs, port.buffer, &Port::buffer);
    if (is_unused || std::ranges::count(call.lasting_inputs, inputs_.size() - 1) > 0) {
      route.range.bytes = 0;
    }
    if (!is_deferred && !reserve_mailbox(route, port, kMailboxInputBytes) &&
        route.memory == Memory::Host && runtime_.copiers.has_helpers() &&
        staging_bytes_ + route.range.bytes <= kMostStagingBytes) {
      route.staging =
          std::exchange(staging_bytes_, staging_bytes_ + align_buffer(route.range.bytes));
    }
  }
  for (const Port& port : outputs) {
    Route& route = outputs_.emplace_back(route_of(port, placement_of(call, outputs_.size())));
    if (route.range.bytes > Device::kSmallResult ||
        !reserve_mailbox(route, port, ExecutionContext::kMailboxBytes)) {
      continue;
    }
    if (route.range.bytes <= kMostDirectBytes && route.range.bytes == layout.bytes[port.buffer] &&
        !runtime_.switches.guard && is_only_stored(program, port.buffer)) {
      layout.addresses[port.buffer] = route.range.address = address_of(route.mailbox);
    }
  }
}

Launch Ports::copy_kernel() { return copy_launch({1, 1, 1}, {}); }

std::vector<Task> Ports::copy_tasks(const std::vector<Route>& routes, bool inward) {
  std::vector<Task> tasks;
  for (auto route = routes.begin(); route != routes.end();) {
    Task task;
    Pieces pieces{};
    size_t longest = 0;
    for (; route != routes.end() && task.accesses.size() < pieces.size(); ++route) {
      const auto [arena, bytes] = route->range;
      const uint64_t mailbox = address_of(route->mailbox);
      if (mailbox == 0 || mailbox == arena) continue;
      pieces[task.accesses.size()] = {inward ? arena : mailbox, inward ? mailbox : arena, bytes};
      task.accesses.push_back({route->range, inward});
      longest = std::max(longest, bytes);
    }
    if (longest == 0) break;
    const std::array<uint32_t, 3> grid{static_cast<uint32_t>((longest - 1) / kCopyBlockBytes + 1),
                                       static_cast<uint32_t>(task.accesses.size()), 1};
    task.launches.push_back(copy_launch(grid, pieces));
    tasks.push_back(std::move(task));
  }
  return tasks;
}

std::vector<Task> Ports::first_tasks() const { return copy_tasks(inputs_, true); }

std::vector<Task> Ports::last_tasks() const { return copy_tasks(outputs_, false); }

/// Sends each chunk as soon as it is staged. The first is small, to get the bus going. Staging then
/// runs ahead of it, and each transfer leaves it idle for microseconds, so chunks double.
void Ports::stage(const Route& route, const Tensor& input, CopyTeam::Job& copies) const {
  struct {
    std::byte* staged;
    size_t sent = 0;
    CUresult status = CUDA_SUCCESS;
  } state{context_.staging(staging_bytes_) + *route.staging};
  const auto send_ready = [&](size_t ready) {
    const size_t chunk = std::clamp(state.sent, kSmallestChunk, kLargestChunk);
    const bool is_due = ready - state.sent >= chunk || ready == route.range.bytes;
    if (!is_due || state.status != CUDA_SUCCESS) return;
    state.status = driver().cuMemcpyHtoDAsync.attempt(route.range.address + state.sent,
                                                      state.staged + state.sent, ready - state.sent,
                                                      context_.stream());
    state.sent = ready;
  };
  copies.copy(state.staged, static_cast<const std::byte*>(input.data()), route.range.bytes,
              std::ref(send_ready));
  if (state.status != CUDA_SUCCESS) throw_status(state.status, "sending an input");
}

void Ports::send(std::span<const Tensor> inputs, CopyTeam::Job& copies) const {
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const Route& route = inputs_[index];
    const Tensor& input = inputs[index];
    const size_t bytes = route.range.bytes;
    if (bytes == 0 || is_borrowed(route, input)) continue;
    ensure(input.bytes() == bytes, "an input has the size of its port");
    if (route.mailbox != nullptr) {
      copies.copy(route.mailbox, static_cast<const std::byte*>(input.data()), bytes);
    } else if (route.staging && !is_pinned(input.data(), bytes)) {
      stage(route, input, copies);
    } else {
      context_.send(route.range.address, input);
    }
    if (route.memory == Memory::Host) runtime_.counters.bytes_in += static_cast<int64_t>(bytes);
  }
}

std::vector<Tensor> Ports::new_results() const {
  std::vector<Tensor> results;
  results.reserve(outputs_.size());
  for (const Route& route : outputs_) {
    results.push_back(
        runtime_.device.new_result(route.dtype, route.shape, route.memory, runtime_.counters));
  }
  return results;
}

void Ports::start_fetching(std::span<const Tensor> results) const {
  for (size_t index = 0; index < outputs_.size(); ++index) {
    const Route& route = outputs_[index];
    const Tensor& result = results[index];
    const auto [address, bytes] = route.range;
    ensure(result.bytes() == bytes && result.memory() == route.memory, "a result fits its port");
    if (bytes == 0 || is_borrowed(route, result)) continue;
    if (route.memory == Memory::Device) {
      driver().cuMemcpyDtoDAsync(address_of(result.data()), address, bytes, context_.stream());
      continue;
    }
    if (route.mailbox == nullptr) {
      driver().cuMemcpyDtoHAsync(result.data(), address, bytes, context_.stream());
    }
    runtime_.counters.bytes_out += static_cast<int64_t>(bytes);
  }
}

void Ports::finish_fetching(std::span<const Tensor> results) const {
  for (size_t index = 0; index < outputs_.size(); ++index) {
    const Route& route = outputs_[index];
    if (route.mailbox != nullptr)
      std::memcpy(results[index].data(), route.mailbox, route.range.bytes);
  }
}

}  // namespace hotloop::cuda
