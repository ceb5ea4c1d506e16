#include "cuda/jit/stalls.hpp"

#include <elf.h>
#include <gtest/gtest.h>

#include <array>
#include <cstring>
#include <vector>

namespace hotloop::cuda {
namespace {

// From an attention kernel that NVRTC 13.0 compiled, and that read address 0 on an H100.
constexpr MachineInstruction kClear{0x00000000001c7805, 0x004fc4000001ff00};
constexpr MachineInstruction kWriteIf{0x000000020c1c8825, 0x000fc600078e0216};
constexpr MachineInstruction kCompare{0x000000ff1c00720c, 0x000fc80003f05070};

constexpr MachineInstruction kWriteOthersIf{0x000000020d148825, 0x000fc600078e0216};
constexpr MachineInstruction kWrite{0x000000020c1c7825, 0x000fc600078e0216};
constexpr MachineInstruction kLoadIf{0x0000000a5a1ca981, 0x000ee2000c1e1900};

constexpr uint64_t kCycle = uint64_t{1} << 41;

/// The cycles added to the clearing, which nothing else may change with.
uint64_t added_before(std::vector<MachineInstruction> rest) {
  std::vector code{kClear};
  code.insert(code.end(), rest.begin(), rest.end());
  lengthen_stalls(code);
  EXPECT_EQ(std::memcmp(&code[1], rest.data(), std::span(rest).size_bytes()), 0);
  EXPECT_EQ(code[0].low, kClear.low);
  EXPECT_EQ((code[0].high - kClear.high) % kCycle, 0);
  return (code[0].high - kClear.high) / kCycle;
}

TEST(Stalls, AClearingWaitsBeforeAPredicatedWrite) {
  EXPECT_EQ(added_before({kWriteIf, kCompare}), 8);
  EXPECT_EQ(added_before({kWriteOthersIf, kWriteIf, kCompare}), 5);
}

TEST(Stalls, OtherCodeIsLeftAlone) {
  EXPECT_EQ(added_before({kWrite, kCompare}), 0);
  EXPECT_EQ(added_before({kLoadIf, kCompare}), 0);
  EXPECT_EQ(added_before({kWriteOthersIf, kWriteOthersIf, kWriteOthersIf, kWriteIf}), 0);
}

TEST(Stalls, OnlyTheCodeOfACubinIsChanged) {
  struct {
    Elf64_Ehdr file{.e_machine = EM_CUDA,
                    .e_shoff = sizeof(Elf64_Ehdr),
                    .e_shentsize = sizeof(Elf64_Shdr),
                    .e_shnum = 2};
    Elf64_Shdr data_header{.sh_offset = 192, .sh_size = 48};
    Elf64_Shdr text_header{.sh_flags = SHF_EXECINSTR, .sh_offset = 240, .sh_size = 48};
    std::array<MachineInstruction, 3> data{kClear, kWriteIf, kCompare};
    std::array<MachineInstruction, 3> text{kClear, kWriteIf, kCompare};
  } image;
  std::memcpy(image.file.e_ident, ELFMAG, SELFMAG);
  const auto bytes = [&] { return std::string(reinterpret_cast<char*>(&image), sizeof image); };

  std::string cubin = bytes();
  lengthen_stalls(cubin);
  image.text[0].high += 8 * kCycle;
  EXPECT_EQ(cubin, bytes());
}

}  // namespace
}  // namespace hotloop::cuda
