#include "cuda/replay/borrowed_ports.hpp"

#include <algorithm>

#include "cuda/replay/ports.hpp"

namespace hotloop::cuda {
namespace {

constexpr size_t kLeastBytes = 1 << 20;
constexpr size_t kMostSteps = 8;

/// That are copied in the time that it takes to point one step elsewhere, or to reload a graph.
constexpr size_t kBytesAChange = 8 << 20;

bool overlap(const Tensor& a, const Tensor& b) {
  const uint64_t first = address_of(a.data());
  const uint64_t second = address_of(b.data());
  return &a != &b && first < second + b.bytes() && second < first + a.bytes();
}

}  // namespace

BorrowedPorts::BorrowedPorts(const CompiledProgram& program, const Call& call,
                             const Choices& choices, const Layout& layout)
    : ordinal_(program.runtime().device.ordinal()) {
  const Program& parts = program.program();
  const auto consider = [&](bool is_output, size_t index, BufferId buffer) {
    const bool serves_one =
        std::ranges::count(parts.outputs, buffer, &Port::buffer) == (is_output ? 1 : 0);
    const auto kind = is_output ? Buffer::Kind::Output : Buffer::Kind::Input;
    if (layout.bytes[buffer] < kLeastBytes || !serves_one || parts.buffers[buffer].kind != kind)
      return;
    Candidate port{is_output, index, buffer, layout.addresses[buffer]};
    for (size_t step = 0; step < program.steps().size(); ++step) {
      const auto& [reads, writes] = program.steps()[step].accesses;
      if (!std::ranges::binary_search(reads, buffer) && !std::ranges::binary_search(writes, buffer))
        continue;
      if (choices.steps[step].library) return;  // Its recording holds the address.
      if (program.steps()[step].own) port.steps.push_back(step);
    }
    if (port.steps.size() <= kMostSteps) candidates_.push_back(std::move(port));
  };
  for (size_t input = 0; input < parts.inputs.size(); ++input) {
    const BufferId buffer = parts.inputs[input].buffer;
    if (parts.buffers[buffer].kind == Buffer::Kind::State) states_.push_back(input);
    const bool is_lasting = std::ranges::count(call.lasting_inputs, input) > 0;
    if (call.inputs[input].memory() == Memory::Device && !is_lasting)
      consider(false, input, buffer);
  }
  for (size_t output = 0; output < parts.outputs.size(); ++output) {
    if (placement_of(call, output) == Memory::Device)
      consider(true, output, parts.outputs[output].buffer);
  }
}

/// Whether using it in place would change what some step reads, or what some result holds.
bool BorrowedPorts::is_overwritten(const Candidate& port, const Call& call,
                                   std::span<const Tensor> results) const {
  const Tensor& own = port.is_output ? results[port.index] : call.inputs[port.index];
  const auto meets = [&](const Tensor& other) { return overlap(own, other); };
  if (port.is_output)
    return std::ranges::any_of(call.inputs, meets) || std::ranges::any_of(results, meets);
  return std::ranges::any_of(states_, [&](size_t state) { return meets(call.inputs[state]); });
}

std::set<size_t> BorrowedPorts::place(const Call& call, std::span<const Tensor> results,
                                      Layout& layout) {
  std::set<size_t> changed;
  for (Candidate& port : candidates_) {
    const Tensor& tensor = port.is_output ? results[port.index] : call.inputs[port.index];
    const uint64_t address = address_of(tensor.data());
    const bool pays = std::exchange(port.latest, address) == address ||
                      tensor.bytes() >= (port.steps.size() + 1) * kBytesAChange;
    const bool borrows =
        pays && address % kBufferAlignment == 0 && !is_overwritten(port, call, results) &&
        (address == layout.addresses[port.buffer] || gpu_holding(tensor.data()) == ordinal_);
    const uint64_t wanted = borrows ? address : port.home;
    if (std::exchange(layout.addresses[port.buffer], wanted) != wanted)
      changed.insert(port.steps.begin(), port.steps.end());
  }
  return changed;
}

}  // namespace hotloop::cuda
