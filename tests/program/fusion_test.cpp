// What fusion makes of common patterns. That the results are right is the other suites' business.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "cuda/emit/launch.hpp"
#include "program/cell.hpp"
#include "program/lower.hpp"
#include "tests/support/layers.hpp"

namespace hotloop::test {
namespace {

using namespace ir;

constexpr Target kGpu{.precision = Precision::TF32,
                      .half_operands = true,
                      .fuses_attention = true,
                      .operand_alignment = 16,
                      .folds_taps = true,
                      .extends_concats = true,
                      .parallelism = 1 << 18};

class Fusion : public testing::Test {
 protected:
  Program lowered(const Values& outputs) { return lower({g.input_types(), outputs}, kGpu); }

  /// A letter for each step: Kernel, Matmul, Conv, Attention, Prefix, Sort, X for scatter, or Loop.
  std::string steps_of(const Values& outputs) {
    std::string letters;
    for (const Step& step : lowered(outputs).steps) letters += "KMCAPSXL"[step.work.index()];
    return letters;
  }

  Value image() { return g.input({g.size(0), 16, g.size(1), g.size(2)}); }

  Leaves g{{1, 12, 20}};
};

TEST_F(Fusion, NormsAndSoftmaxAreOneKernel) {
  const Value x = g.input({g.size(0), g.size(1), 96});
  EXPECT_EQ(steps_of({softmax(x, -1)}), "K");
  EXPECT_EQ(steps_of({normalized(x + g.input({96}), {-1}) * g.weights({96})}), "K");
}

TEST_F(Fusion, BiasActivationAndResidualJoinTheConvolution) {
  const Value x = relu(convolution(g, image(), 32, {3, 1}));
  EXPECT_EQ(steps_of({gelu(x + convolution(g, x, 32, {3, 1}))}), "KCC");
}

TEST_F(Fusion, GeluOfHalvesDoesNotDivide) {
  const auto rounded = [](const Value& x) { return cast(cast(x, DType::Float16), DType::Float32); };
  const Program program =
      lowered({map(ScalarOp::Erf, {rounded(linear(g, g.input({64, 96}), 32) / std::sqrt(2.0))})});
  EXPECT_TRUE(std::ranges::none_of(kernel_of(program.steps.back())->instructions,
                                   [](const auto& each) { return each.op == ScalarOp::Divide; }))
      << str(program);
}

TEST_F(Fusion, ManyHalvesAreStoredAsHalvesThoughTheyAreReadAsFloats) {
  const auto wide = [](const Value& x) { return cast(x, DType::Float32); };
  const Value x = wide(cast(normalized(g.input({4096, 96}), {-1}), DType::Float16));
  const Program program =
      lowered({sum(x, {0}), pool(ScalarOp::Max, reshape(x, {1, 64, 64, 96}), {3})});
  std::vector<DType> stored;
  for (const Buffer& buffer : program.buffers) {
    if (buffer.kind == Buffer::Kind::Temporary && buffer.count == 4096 * 96)
      stored.push_back(buffer.dtype);
  }
  EXPECT_EQ(stored, std::vector{DType::Float16}) << str(program);
}

TEST_F(Fusion, ScalingAColourImageJoinsItsCopyForTheConvolution) {
  const Value scaled = g.input({1, 3, 200, 200}) * g.weights({3, 1, 1});
  EXPECT_EQ(steps_of({convolution(g, scaled, 32, {3, 1})}), "KC");
}

TEST_F(Fusion, BranchesWriteTheirConcatenationInPlace) {
  const Value x = convolution(g, image(), 32, {1});
  const Value joined = concat({relu(convolution(g, x, 8, {1})), convolution(g, x, 24, {3, 1})}, 1);
  EXPECT_EQ(steps_of({convolution(g, joined, 8, {1})}), "KCCCC");
}

TEST_F(Fusion, GrowingConcatenationsStoreEachPartOnce) {
  const Program program = lowered({dense_block(g, convolution(g, image(), 32, {1}), 4)});
  size_t stores = 0;
  for (const Step& step : program.steps) stores += kernel_of(step)->stores.size();
  // The first part is also read by itself, and the others are only parts.
  EXPECT_EQ(stores, program.steps.size() + 1) << str(program);
}

TEST_F(Fusion, ResultsAreMadeInTheirPortsWithNoCopy) {
  const Value x = g.input({g.size(1), 96});
  EXPECT_EQ(steps_of({concat({linear(g, x, 8), linear(g, relu(x), 24)}, 1)}), "MKM");
  EXPECT_EQ(steps_of({prefix(ScalarOp::Add, x, 1)}), "P");
  const Value positions = g.input({g.size(2)}, DType::Int64);
  const Value updates = g.input({g.size(2), 96});
  EXPECT_EQ(steps_of({-scatter(scatter(x, positions, updates), positions, updates, ScalarOp::Add)}),
            "KXXK");
}

TEST_F(Fusion, SiblingConvolutionsAreOne) {
  const Value x = image();
  const auto branch = [&](int64_t width) {
    return convolution(g, relu(convolution(g, x, width, {1})), 8, {3, 1});
  };
  EXPECT_EQ(steps_of({branch(16) + branch(40)}), "KCCC");
}

TEST_F(Fusion, AGatedDepthwiseConvolutionIsOneKernel) {
  const Value both = convolution(g, convolution(g, image(), 30, {1}), 30, {3, 1}, 30);
  const Value gated = gelu(slice(both, 1, 0, 15)) * slice(both, 1, 15, 15);
  EXPECT_EQ(steps_of({convolution(g, gated, 8, {1})}), "KCKC");
}

TEST_F(Fusion, OddChannelsBetweenProductsArePaddedUnlessOthersReadThem) {
  const Value both = convolution(g, convolution(g, image(), 30, {1}), 30, {3, 1}, 30);
  const Value gated = gelu(slice(both, 1, 0, 15)) * slice(both, 1, 15, 15);
  const Value result = convolution(g, gated, 8, {1});
  const auto first_filters = [&](const Values& outputs) {
    return std::get<ConvStep>(lowered(outputs).steps[1].work).filters;
  };
  EXPECT_EQ(first_filters({result}), 32);
  EXPECT_EQ(first_filters({result, both}), 30);
}

TEST_F(Fusion, AttentionReadsAndWritesItsHeadsInPlace) {
  const Value x = g.input({g.size(0), g.size(1), 64});
  const auto heads = [&] {
    return swap_axes(reshape(linear(g, x, 64), {g.size(0), g.size(1), 4, 16}), 1, 2);
  };
  const Value scores = matmul(heads(), swap_axes(heads(), 2, 3)) * 0.25;
  const Value mixed = swap_axes(matmul(softmax(scores, -1), heads()), 1, 2);
  EXPECT_EQ(steps_of({linear(g, reshape(mixed, x.shape()), 64)}), "MAM");
}

TEST_F(Fusion, AttentionTakesInEveryUsualMask) {
  for (int masking = 0; masking < kMaskings; ++masking) {
    const std::string steps = steps_of({masked_attention(g, static_cast<Masking>(masking))});
    EXPECT_EQ(steps.substr(steps.find_first_not_of('K')), "A") << masking;
  }
}

TEST_F(Fusion, ConvolutionsInGroupsAndOverTimeReadTheirImagesInPlace) {
  const Value x = convolution(g, image(), 48, {});
  EXPECT_EQ(steps_of({convolution(g, convolution(g, x, 48, {3, 1}, 2), 8, {})}), "KCCC");
  const Value video = convolution(g, g.input({g.size(0), 16, 4, 6, 10}), 16, {});
  const Window over_time{{3, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 0, 0}, {4, 6, 10}};
  EXPECT_EQ(steps_of({conv(video, g.weights({8, 16, 3, 1, 1}), over_time, 1)}), "KCC");
}

TEST_F(Fusion, ChannelsThatAreSplitAndJoinedAgainAreNotCopied) {
  const Value x = convolution(g, image(), 32, {});
  const Value second = slice(x, 1, 16, 16);
  const Value joined = concat({slice(x, 1, 0, 16), second, convolution(g, second, 16, {3, 1})}, 1);
  EXPECT_EQ(steps_of({convolution(g, joined, 8, {})}), "KCCC");
}

TEST_F(Fusion, ANormOfEachHeadIsOneKernel) {
  const Value x = g.input({g.size(0), 256});
  EXPECT_EQ(steps_of({normalized(reshape(x, {g.size(0), 4, 64}), {-1})}), "K");
}

TEST_F(Fusion, RollsAreNotStored) {
  const Value x = g.input({g.size(0), 14, 14, 64});
  EXPECT_EQ(steps_of({x * g.input({64}) + rolled(x, 3, 32, true)}), "K");
  const Value halves = g.input({g.size(0), 64}, DType::Float16);
  EXPECT_EQ(steps_of({exp(widened(rolled(halves, 1, 32, true)))}), "K");
  EXPECT_EQ(steps_of({x + rolled(rolled(x, 1, 3), 2, 3)}), "K");
}

TEST_F(Fusion, ASpelledOutRecurrenceIsAProjectionAndOneKernel) {
  const Value x = g.input({g.size(1), g.size(0), 24});
  const Dim step = g.iteration(g.size(1));
  const Values states = begin_loop(step, {g.input({g.size(0), 40})});
  const Value gates = linear(g, take(x, 0, step), 80) + linear(g, states[0], 80);
  const Value next = sigmoid(slice(gates, 1, 0, 40)) * states[0] + tanh(slice(gates, 1, 40, 40));
  const Values outputs = {end_loop(step, states, {next}, {})[0]};
  EXPECT_EQ(steps_of(outputs), "MKLK");
  const Program program = lowered(outputs);
  EXPECT_NE(cuda::emit(program.steps[2], {program, cuda::capabilities_of(90, 132), kGpu.precision}),
            nullptr);
}

TEST_F(Fusion, ARecurrenceOfAnyWidthIsOneKernel) {
  for (const int64_t width : {5, 250, 501}) {
    const Dim step = g.iteration(g.size(1));
    const Values states = begin_loop(step, {g.input({g.size(0), width})});
    const Program program =
        lowered(end_loop(step, states, {tanh(linear(g, states[0], width))}, {}));
    EXPECT_TRUE(as_cell(std::get<LoopStep>(program.steps[1].work), program)) << str(program);
  }
}

TEST_F(Fusion, ANetworkOfOrdinaryLayersServesOtherSizes) {
  const Value x = relu(convolution(g, image(), 32, {3, 1, 2}));
  const Program program = lowered({mean(pool(ScalarOp::Max, x, {3, 1, 2}), {2, 3})});
  EXPECT_FALSE(program.wide_indices);
  EXPECT_TRUE(g.admits({7, 33, 101}));
  EXPECT_FALSE(g.admits({1 << 20, 33, 101}));
}

}  // namespace
}  // namespace hotloop::test
