// Tuning may pick any variant of a step, so each must be right.
#include "cuda/driver/device.hpp"
#include "cuda/emit/launch.hpp"
#include "ir/composites.hpp"
#include "tests/cuda/fixture.hpp"

namespace hotloop::test {
namespace {

using namespace ir;

class Variants : public OnGpu {
 protected:
  void check_each(const Model::Build& build) {
    Leaves leaves({});
    const Values outputs = build(leaves);
    const Program program = lower({leaves.input_types(), outputs}, new_backend()->target());
    const cuda::EmitContext context{program, cuda::Device::get(0).capabilities(), Precision::TF32};
    size_t most = 1;
    for (const Step& step : program.steps) {
      const auto kernels = cuda::emit(step, context);
      if (kernels) most = std::max(most, kernels->variants(leaves.symbols_for({})));
    }

    std::optional<Model::Feed> feed;
    std::vector<Tensor> expected;
    for (size_t variant = 0; variant < most; ++variant) {
      set("HOTLOOP_CUDA", "guard,variant=" + std::to_string(variant));
      const auto backend = new_backend();
      Model model(*backend, build);
      if (!feed) {
        feed = model.feed();
        expected = evaluate(outputs, feed->inputs, feed->symbols);
      }
      EXPECT_TRUE(agree(model.run(*feed)[0], expected[0], 5e-3)) << "in variant " << variant;
    }
  }
};

TEST_F(Variants, OfAWideMatMulWithAResidual) {
  check_each([](Leaves& g) {
    return Values{linear(g, g.input({500, 72}), 380) + g.input({500, 380})};
  });
}

TEST_F(Variants, OfManyRowsWithPackedWeights) {
  check_each([](Leaves& g) {
    Random random(1);
    const Value codes = constant(random_tensor(DType::UInt8, {150, 128}, {0, 255}, random));
    const Value scales = constant(random_tensor(DType::Float16, {150, 8}, {0.01, 0.02}, random));
    return Values{packed_matmul(g.input({200, 256}, DType::Float16), {codes, scales, {}, 4, 32})};
  });
}

TEST_F(Variants, OfADeepConvolution) {
  check_each([](Leaves& g) {
    return Values{relu(convolution(g, g.input({2, 72, 9, 7}), 40, {3, 1}))};
  });
}

/// It has as many pixels as fill the card, for which narrow convolutions take strips.
TEST_F(Variants, OfNarrowConvolutions) {
  const int64_t multiprocessors = cuda::Device::get(0).info().multiprocessors;
  for (const auto& [channels, sliding] :
       {std::pair<int64_t, Sliding>{40, {3, 1}}, {12, {2, 3, 1, 5}}}) {
    check_each([&, channels = channels, sliding = sliding](Leaves& g) {
      const Value x = convolution(g, g.input({2, channels, 4 * multiprocessors, 37}), 24, sliding);
      return Values{relu(x + g.input(x.shape()))};
    });
  }
}

TEST_F(Variants, OfAConvolutionInGroups) {
  const int64_t multiprocessors = cuda::Device::get(0).info().multiprocessors;
  check_each([&](Leaves& g) {
    return Values{relu(convolution(g, g.input({1, 48, 2 * multiprocessors, 37}), 60, {3, 1}, 3))};
  });
}

TEST_F(Variants, OfANormAndADepthwiseConvolution) {
  check_each([](Leaves& g) {
    return Values{convolution(g, normalized(g.input({2, 24, 9, 12}), {1}), 24, {3, 1}, 24)};
  });
}

TEST_F(Variants, OfAttention) {
  check_each([](Leaves& g) {
    const Value scores = matmul(g.input({2, 70, 32}), swap_axes(g.input({2, 45, 32}), 1, 2));
    return Values{matmul(softmax(scores * 0.25, -1), g.input({2, 45, 32}))};
  });
}

TEST_F(Variants, OfAttentionInHalves) {
  for (const int64_t width : {32, 64, 96, 128}) {
    check_each([&](Leaves& g) {
      const auto rows = [&](int64_t count) { return g.input({2, count, width}, DType::Float16); };
      const Value queries = rows(140);
      const Value keys = rows(270);
      return Values{attention(queries, keys, rows(270), 0.25, {})};
    });
  }
}

TEST_F(Variants, OfARecurrence) {
  check_each([](Leaves& g) {
    const Dim iteration = g.iteration(4);
    const Values state = begin_loop(iteration, {g.input({5, 72})});
    return end_loop(iteration, state, {tanh(linear(g, state[0], 72))}, {});
  });
}

}  // namespace
}  // namespace hotloop::test
