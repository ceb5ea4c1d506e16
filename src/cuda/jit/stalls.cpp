#include "cuda/jit/stalls.hpp"

#include <elf.h>

#include <cstring>
#include <vector>

#include "base/fail.hpp"

namespace hotloop::cuda {
namespace {

constexpr uint64_t kClearPair = 0x805;
constexpr uint64_t kAlways = 7;
constexpr int kStallShift = 41;

/// From the clearing to the predicated write. A reader is at least three cycles behind that.
constexpr uint64_t kLeastCycles = 10;

uint64_t opcode(MachineInstruction at) { return at.low & 0xfff; }
uint64_t predicate(MachineInstruction at) { return at.low >> 12 & 0xf; }
uint64_t target_pair(MachineInstruction at) { return at.low >> 17 & 0x7f; }

/// 0 waits for the whole pipeline.
uint64_t stall(MachineInstruction at) { return at.high >> kStallShift & 0xf; }

/// The others, such as loads, are slower than the clearing, and their readers wait for a signal.
bool has_fixed_latency(MachineInstruction at) { return (opcode(at) & 0x100) == 0; }

/// What the first instruction, which clears a pair, must add to its stall.
uint64_t missing_cycles(std::span<const MachineInstruction> code) {
  uint64_t cycles = 0;
  for (size_t i = 1; i < code.size() && stall(code[i - 1]) != 0; ++i) {
    cycles += stall(code[i - 1]);
    if (cycles >= kLeastCycles) break;
    if (has_fixed_latency(code[i]) && predicate(code[i]) != kAlways &&
        target_pair(code[i]) == target_pair(code[0])) {
      return kLeastCycles - cycles;
    }
  }
  return 0;
}

std::span<char> part_of(std::string& cubin, size_t offset, size_t bytes) {
  ensure(offset <= cubin.size() && bytes <= cubin.size() - offset, "a cubin is whole");
  return {cubin.data() + offset, bytes};
}

template <class Header>
Header header_at(std::string& cubin, size_t offset) {
  Header header;
  std::memcpy(&header, part_of(cubin, offset, sizeof header).data(), sizeof header);
  return header;
}

}  // namespace

void lengthen_stalls(std::span<MachineInstruction> code) {
  for (size_t i = 0; i < code.size(); ++i) {
    if (opcode(code[i]) == kClearPair)
      code[i].high += missing_cycles(code.subspan(i)) << kStallShift;
  }
}

void edit_code(std::string& cubin, const std::function<void(std::span<MachineInstruction>)>& edit) {
  if (!cubin.starts_with(ELFMAG)) return;
  const auto file = header_at<Elf64_Ehdr>(cubin, 0);
  for (size_t i = 0; file.e_machine == EM_CUDA && i < file.e_shnum; ++i) {
    const auto section = header_at<Elf64_Shdr>(cubin, file.e_shoff + i * file.e_shentsize);
    if ((section.sh_flags & SHF_EXECINSTR) == 0) continue;
    std::vector<MachineInstruction> code(section.sh_size / sizeof(MachineInstruction));
    const auto text = part_of(cubin, section.sh_offset, std::span(code).size_bytes());
    std::memcpy(code.data(), text.data(), text.size());
    edit(code);
    std::memcpy(text.data(), code.data(), text.size());
  }
}

}  // namespace hotloop::cuda
