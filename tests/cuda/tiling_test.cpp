// How much of a Hopper GPU a product takes.
#include "cuda/emit/tiling.hpp"

#include <cmath>

#include "tests/cuda/fixture.hpp"

namespace hotloop::test {
namespace {

using namespace ir;

Program program_of(const Model::Build& build) {
  Leaves leaves({});
  const Values outputs = build(leaves);
  return lower({leaves.input_types(), outputs}, {.operand_alignment = 16, .weight_alignment = 128});
}

/// It must not be so tiny that it does without tensor cores.
cuda::Launch product(int64_t rows, int64_t depth, int64_t columns, double width) {
  const Program program = program_of([&](Leaves& g) {
    return Values{linear(g, g.input({rows, depth}), columns)};
  });
  const std::vector<uint64_t> nowhere(program.buffers.size());
  const auto kernels = cuda::emit(
      program.steps.at(0), {program, cuda::capabilities_of(90, 132), Precision::TF32, width});
  return kernels->launches({}, 0, {nowhere}).at(0);
}

TEST(Width, IsTheStepsOverTheirLongestChain) {
  const auto chain = [](Leaves& g) { return linear(g, relu(linear(g, g.input({8, 64}), 64)), 32); };
  EXPECT_EQ(width_of(program_of([&](Leaves& g) { return Values{chain(g)}; })), 1);
  EXPECT_EQ(width_of(program_of([&](Leaves& g) {
              return Values{chain(g), chain(g), chain(g)};
            })),
            3);
}

TEST(Tilings, LeaveRoomForOtherBranches) {
  const auto held = [](const cuda::Launch& launch) { return launch.grid[0] * launch.shared_bytes; };
  EXPECT_LT(held(product(784, 1152, 128, 2)), held(product(784, 1152, 128, 1)));
}

TEST(Tilings, OfAnEmptyProductHaveATime) {
  const cuda::GemmSizes sizes{.batches = 1, .rows = 0, .columns = 64, .steps = 4};
  const cuda::Capabilities card = cuda::capabilities_of(90, 132);
  for (const cuda::Tiling& tiling :
       cuda::best_tilings(cuda::GemmKernel::Wgmma, sizes, card, 1, 12)) {
    EXPECT_TRUE(std::isfinite(cuda::cycles_of(tiling, sizes, card)));
  }
}

TEST(Tilings, OfANarrowConvolutionFetchEachPixelOnceForARowOfTaps) {
  const cuda::GemmSizes sizes{
      .batches = 1, .rows = 65536, .columns = 32, .steps = 36, .strip = {3, 2}, .lines = 256};
  const auto best =
      cuda::best_tilings(cuda::GemmKernel::Wgmma, sizes, cuda::capabilities_of(90, 132), 1, 1);
  EXPECT_EQ(best.at(0).strip.taps, 3);
}

TEST(Tilings, KeepEightPortableWarpsOnAMultiprocessorOfEveryCard) {
  const cuda::GemmSizes sizes{.batches = 1, .rows = 8192, .columns = 8192, .steps = 64};
  for (const auto& [architecture, bytes] :
       {std::pair{75, 64 << 10}, {80, 162 << 10}, {86, 98 << 10}}) {
    const auto best = cuda::best_tilings(cuda::GemmKernel::Portable, sizes,
                                         cuda::capabilities_of(architecture, 40), 1, 6);
    EXPECT_GE(best.at(0).rows * best.at(0).columns, 128 * 128);
    for (const cuda::Tiling& tiling : best) {
      EXPECT_EQ(tiling.blocks * tiling.threads(), 8 * 32);
      EXPECT_LE(tiling.blocks * tiling.shared_bytes(), bytes);
    }
  }
}

TEST(Tilings, ReadShortRowsOfWeightsWhole) {
  const std::vector<cuda::TensorMap> maps = product(6400, 12, 32, 1).tensor_maps;
  EXPECT_EQ(maps.at(0).sizes[0], 12);
  EXPECT_EQ(maps.at(1).sizes[0], 32);
  EXPECT_EQ(maps.at(1).byte_strides[0], 128);
}

TEST(Tilings, PadNoWeightsThatWouldGrowByMuch) {
  EXPECT_EQ(product(64, 12, 100'000, 1).tensor_maps.at(1).byte_strides[0], 48);
}

TEST(Tilings, TakeNoSharedMemoryForStagesThatTheyNeverReach) {
  const cuda::Launch one_step = product(2112, 32, 32, 1);
  const cuda::Launch two_steps = product(2112, 64, 32, 1);
  EXPECT_EQ(two_steps.shared_bytes - one_step.shared_bytes, (64 + 32) * 128);
}

}  // namespace
}  // namespace hotloop::test
