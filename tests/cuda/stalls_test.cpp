#include "cuda/jit/stalls.hpp"
#include "cuda/replay/runtime.hpp"
#include "tests/cuda/fixture.hpp"

#include <elf.h>
#include <gtest/gtest.h>

#include <fmt/format.h>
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

/// Runs kernels whose source has no fault and no race: each thread adds up addresses that it chose
/// with `inside ? address : nullptr`, and stores the total in a place of its own.
class StallsOnAGpu : public test::OnGpu {
 protected:
  /// How many threads got a wrong total, over loops of several lengths.
  int wrong_totals(bool stall_patch) {
    Runtime runtime{Device::get(0), counters, {}};
    const ContextScope scope(runtime.device.context());
    Jit jit(runtime.device.context(), runtime.device.capabilities(), counters, stall_patch);
    const Allocation totals(Memory::Host, kThreads * sizeof(uint64_t), counters);
    const ContextPool::Lease context = runtime.contexts.take();
    int wrong = 0;
    for (const int turns : {2, 3, 4, 6, 8, 12, 16}) {
      for (const int count : {5, 40, 100}) {
        Task task{{runtime_kernel("choose", {1, 1, 1}, kThreads,
                                  Arguments{totals.address(), kBase, count})}};
        task.launches[0].source = source(turns);
        jit.load({&task, 1});
        enqueue(task.launches[0], context->stream());
        driver().cuStreamSynchronize(context->stream());
        for (int thread = 0; thread < kThreads; ++thread) {
          const uint64_t total = reinterpret_cast<const uint64_t*>(totals.data())[thread];
          wrong += total != expected(thread, turns, count) ? 1 : 0;
        }
      }
    }
    return wrong;
  }

 private:
  static constexpr int kThreads = 32;
  static constexpr uint64_t kBase = 0x7000'0000'1000;

  struct Arguments {
    uint64_t totals;
    uint64_t base;
    int64_t count;
  };

  static std::shared_ptr<Source> source(int turns) {
    return std::make_shared<Source>(Source{"choose", fmt::format(R"(
      #include "prelude.cuh"
      struct Arguments {{ unsigned long long* totals; const short* base; int count, unused; }};
      HOTLOOP_KERNEL(choose, 32, 1) {{
        await_inputs();
        unsigned long long total = 0;
        #pragma unroll
        for (int turn = 0; turn < {}; ++turn) {{
          const int line = threadIdx.x + turn * 32;
          const short* from =
              line < arguments.count ? arguments.base + line * arguments.count : nullptr;
          total += from != nullptr ? (unsigned long long)(from + 8) : 1;
        }}
        arguments.totals[threadIdx.x] = total;
      }})",
                                                                 turns)});
  }

  static uint64_t expected(int thread, int turns, int count) {
    uint64_t total = 0;
    for (int64_t line = thread; line < int64_t{turns} * kThreads; line += kThreads) {
      total += line < count ? kBase + sizeof(short) * (line * count + 8) : 1;
    }
    return total;
  }
};

TEST_F(StallsOnAGpu, PatchedCodeIsRight) { EXPECT_EQ(wrong_totals(true), 0); }

TEST_F(StallsOnAGpu, UnpatchedCodeIsWrong) {
  if (test::from_the_fake<void()>("fake_cuda_observations") != nullptr) {
    GTEST_SKIP() << "the simulated GPU runs no machine code";
  }
  EXPECT_GT(wrong_totals(false), 0) << "this compiler may not need the patch: see has_short_stalls";
}

}  // namespace
}  // namespace hotloop::cuda
