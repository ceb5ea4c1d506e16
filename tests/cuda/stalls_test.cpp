#include "cuda/jit/stalls.hpp"
#include "cuda/replay/runtime.hpp"
#include "tests/cuda/fixture.hpp"

#include <elf.h>
#include <gtest/gtest.h>

#include <algorithm>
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
  edit_code(cubin, lengthen_stalls);
  image.text[0].high += 8 * kCycle;
  EXPECT_EQ(cubin, bytes());
}

/// Whether the compiler writes those three instructions so close together depends on all the code
/// around them. So they are put, as they were written, into a program of a few instructions.
class StallsOnAGpu : public test::OnGpu {
 protected:
  /// 1 if the comparison saw what the registers held before they were cleared, and otherwise 0.
  int sees_the_old_value(bool stall_patch) {
    constexpr MachineInstruction kWait{0x0000000000007918, 0x000fde0000000000};
    std::vector<MachineInstruction> program = {
        {0x00008400ff027b82, 0x000e220000000a00},  // LDC.64 R2, the argument
        {0x0000820000047ab9, 0x000fde0000000a00},  // ULDC.64 UR4, the memory descriptor
        {0x00000001001c7802, 0x000fde0000000f00},  // MOV R28, 1
        {0x000000ffff00720c, 0x000fde0003f02070},  // ISETP.EQ P0, RZ, RZ
        kClear,
        kWriteIf,
        kCompare,
        kWait,
        {0x00000001ff047807, 0x000fde0004000000},  // SEL R4, RZ, 1, !P0
        {0x0000000402007986, 0x001fe2000c101904},  // STG [R2], R4
        {0x000000000000794d, 0x000fea0003800000},  // EXIT
    };
    if (stall_patch) lengthen_stalls(program);

    // The kernel that it replaces only lends it a name, an argument and enough registers.
    Device& device = Device::get(0);
    std::string cubin = Compiler(device.capabilities(), false).compile({"host", R"(
      extern "C" __global__ void host(volatile int* out) {
        int words[40];
        for (int i = 0; i < 40; ++i) words[i] = out[i];
        for (int i = 0; i < 40; ++i) out[i] = words[39 - i];
      })"});
    edit_code(cubin, [&](auto code) { std::ranges::copy(program, code.begin()); });

    const ContextScope scope(device.context());
    const auto function = std::make_shared<Function>();
    driver().cuModuleLoadData(function->module.receive(), cubin.data());
    driver().cuModuleGetFunction(&function->handle, function->module.get(), "host");
    const Allocation result(Memory::Host, sizeof(int), counters);
    std::memset(result.data(), -1, sizeof(int));
    Launch launch = runtime_kernel("host", {1, 1, 1}, 32, result.address());
    launch.function = function;
    enqueue(launch, nullptr);
    driver().cuStreamSynchronize(nullptr);
    return *reinterpret_cast<const int*>(result.data());
  }
};

TEST_F(StallsOnAGpu, TheCompilersSpacingReadsAStaleRegisterAndThePatchedOneDoesNot) {
  if (test::from_the_fake<void()>("fake_cuda_observations") != nullptr ||
      !Device::get(0).capabilities().wgmma) {
    GTEST_SKIP() << "it needs a real GPU that runs sm_90's machine code";
  }
  EXPECT_EQ(sees_the_old_value(false), 1);
  EXPECT_EQ(sees_the_old_value(true), 0);
}

}  // namespace
}  // namespace hotloop::cuda
