// Random graphs on every back end. HOTLOOP_TEST_SEEDS=first:end chooses other seeds.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>

#include "tests/support/random_graph.hpp"

namespace hotloop::test {
namespace {

HOTLOOP_BACKEND_SUITE(RandomGraphs);

void for_each_seed(const Device& device, const std::function<void(uint64_t)>& test) {
  uint64_t first = 0;
  uint64_t end = device.options.device == "cpu" ? 300 : 12;
  if (const char* setting = std::getenv("HOTLOOP_TEST_SEEDS")) {
    const std::string seeds = setting;
    first = std::stoull(seeds);
    end = std::stoull(seeds.substr(seeds.find(':') + 1));
  }
  for (uint64_t seed = first; seed < end; ++seed) {
    SCOPED_TRACE("with seed " + std::to_string(seed));
    EXPECT_NO_THROW(test(seed));
  }
}

std::vector<Sizes> changing_sizes(uint64_t seed, int64_t least) {
  Random random(~seed);
  std::vector<Sizes> sizes(3, Sizes(3));
  for (Sizes& each : sizes) {
    for (int64_t& size : each) size = random.between(least, kLargestRandomSize);
  }
  return sizes;
}

TEST_P(RandomGraphs, MatchTheEvaluator) {
  for_each_seed(GetParam(), [&](uint64_t seed) {
    check([&](Leaves& leaves) { return random_graph(leaves, seed); }, changing_sizes(seed, 1), 1);
  });
}

TEST_P(RandomGraphs, PassInfinitiesAndNansOnAsTheEvaluatorDoes) {
  // Coarser rounding can change the sign of a number near zero, which an infinity then multiplies.
  if (GetParam().options.precision != Precision::FP32) GTEST_SKIP() << "it needs fp32";
  for_each_seed(GetParam(), [&](uint64_t seed) {
    const auto build = [&](Leaves& leaves) {
      leaves.sprinkle_edge_values(seed % 2 == 0 ? 20 : 300);
      return random_graph(leaves, seed);
    };
    check(build, changing_sizes(seed, 1), 1);
  });
}

/// Arithmetic on positions, sizes and the extremes of int64, which passes fold into indices.
ir::Values random_integers(Leaves& leaves, uint64_t seed) {
  using enum ir::ScalarOp;
  constexpr std::array kOperations = {Add, Add, Subtract, Multiply, Divide, Remainder, Min, Max};
  constexpr std::array<int64_t, 9> kEdges = {
      0, 1, -1, 7, INT32_MAX, INT32_MIN, int64_t{1} << 62, INT64_MAX, INT64_MIN};
  Random random(seed);
  const auto pick = [&](const auto& choices) {
    return choices[random.between(0, std::ssize(choices) - 1)];
  };
  const ir::Shape shape = {leaves.size(0), leaves.size(1)};
  const ir::Shape at = ir::axes_of(shape);
  ir::Values values = {iota(shape, at[0]), iota(shape, at[1]), ir::scalar(leaves.size(2)),
                       leaves.input(shape, DType::Int64)};
  for (int step = 0; step < 8; ++step) {
    const ir::Value a = pick(values);
    const ir::Value b = random.one_in(2) ? pick(values) : ir::scalar(ir::Dim(pick(kEdges)));
    values.push_back(binary(pick(kOperations), a, b));
  }
  return {values.end() - 4, values.end()};
}

TEST_P(RandomGraphs, IntegersWrapAsInTheEvaluator) {
  for_each_seed(GetParam(), [&](uint64_t seed) {
    check([&](Leaves& leaves) { return random_integers(leaves, seed); }, changing_sizes(seed, 0));
  });
}

/// Of any taps, strides, dilations, padding and groups, between channels-last tensors.
ir::Value random_convolution(Leaves& leaves, Random& random) {
  const int64_t groups = random.one_in(2) ? 1 : random.between(2, 19);
  const auto width = [&] { return groups > 3 && !random.one_in(4) ? 1 : random.between(1, 36); };
  Sizes weight_shape = {groups * width(), width()};
  ir::Shape image_shape = {random.between(1, 2)};
  ir::Window window;
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t taps = weight_shape.emplace_back(random.one_in(3) ? 1 : random.between(2, 7));
    const int64_t stride = window.strides.emplace_back(random.one_in(2) ? 1 : random.between(1, 4));
    const int64_t dilation =
        window.dilations.emplace_back(random.one_in(4) ? random.between(2, 4) : 1);
    const int64_t span = (taps - 1) * dilation + 1;
    const int64_t size = random.between(1, 20);
    const int64_t before = random.between(0, random.one_in(8) ? span + 1 : span - 1);
    const int64_t padded = std::max(span, before + size + random.between(0, span - 1));
    window.taps.emplace_back(taps);
    window.pads.emplace_back(before);
    window.sizes.push_back(ir::window_count(padded, taps, stride, dilation));
    image_shape.emplace_back(size);
  }
  image_shape.emplace_back(groups * weight_shape[1]);
  const ir::Value image = transpose(leaves.input(image_shape), {0, 3, 1, 2});
  const ir::Value sums = conv(image, leaves.weights(weight_shape), window, groups);
  return transpose(random.one_in(2) ? sums : sums + leaves.weights({weight_shape[0], 1, 1}),
                   {0, 2, 3, 1});
}

TEST_P(RandomGraphs, Convolutions) {
  for_each_seed(GetParam(), [&](uint64_t seed) {
    Random random(seed);
    check([&](Leaves& leaves) { return ir::Values{random_convolution(leaves, random)}; }, {{}},
          0.25);
  });
}

}  // namespace
}  // namespace hotloop::test
