// Matmul, convolution, attention and small networks of them, on every back end.
#include <cmath>

#include "tests/support/every_backend.hpp"
#include "tests/support/layers.hpp"

namespace hotloop::test {
namespace {

using namespace ir;

HOTLOOP_BACKEND_SUITE(Products);

TEST_P(Products, MatMulWithEitherOperandTransposed) {
  for (const int transposed : {0, 1, 2, 3}) {
    SCOPED_TRACE(transposed);
    check(
        [&](Leaves& g) {
          const auto matrix = [&](const Dim& rows, const Dim& columns, bool swapped) {
            return swapped ? swap_axes(g.input({columns, rows}), 0, 1) : g.input({rows, columns});
          };
          const Value a = matrix(g.size(0), g.size(1), (transposed & 1) != 0);
          return Values{matmul(a, matrix(g.size(1), g.size(2), (transposed & 2) != 0))};
        },
        {{5, 7, 3}, {64, 32, 64}, {67, 131, 35}, {1, 40, 9}, {9, 1, 1}});
  }
}

TEST_P(Products, BatchesBroadcast) {
  check(
      [](Leaves& g) {
        const Value a = g.input({g.size(0), 1, g.size(1), 12});
        return Values{matmul(a, g.input({3, 12, 20})), matmul(a, g.weights({3, 12, 5})),
                      matmul(g.weights({7, 12}), swap_axes(a, -1, -2)), matmul(a, g.input({12}))};
      },
      {{2, 5}, {1, 1}, {4, 70}});
}

TEST_P(Products, OperandsThatAreSlices) {
  check(
      [](Leaves& g) {
        const Value x = g.input({g.size(0), 48});
        const Value middle = slice(x, 1, 16, 16);
        return Values{linear(g, middle, 8), linear(g, slice(x, 1, 1, 20, 2), 8),
                      matmul(middle, swap_axes(slice(x, 1, 3, 16), 0, 1)),
                      matmul(broadcast_to(take(x, 0, 0), {4, 48}), swap_axes(x, 0, 1))};
      },
      {{6}, {1}, {41}});
}

TEST_P(Products, Epilogues) {
  check(
      [](Leaves& g) {
        const Value x = g.input({2, g.size(0), 40});
        const Value hidden = linear(g, x, 127);
        const Value active = gelu(hidden);
        return Values{linear(g, active, 40) + x, hidden, swap_axes(relu(linear(g, x, 16)), 1, 2),
                      cast(linear(g, x, 8), DType::Float16)};
      },
      {{5}, {1}, {77}});
}

TEST_P(Products, ALongDepth) {
  check(
      [](Leaves& g) {
        const Value x = g.input({2, 6, g.size(0)});
        return Values{matmul(x, swap_axes(x + g.input(x.shape()), 1, 2))};
      },
      {{9000}, {33}});
}

TEST_P(Products, OneRowOfALongDepth) {
  check([](Leaves& g) { return Values{linear(g, linear(g, g.input({1, 333}), 640), 517)}; });
}

TEST_P(Products, OtherTypes) {
  for (const DType dtype :
       {DType::Int32, DType::Int64, DType::Float16, DType::BFloat16, DType::Float64}) {
    SCOPED_TRACE(name_of(dtype));
    check([&](Leaves& g) {
      return Values{linear(g, g.input({9, 24}, dtype), 16),
                    convolution(g, g.input({1, 8, 5, 6}, dtype), 8, {3, 1})};
    });
  }
}

TEST_P(Products, OfDoublesInEitherOrientation) {
  check(
      [](Leaves& g) {
        const Value a = g.input({2, g.size(0), g.size(1)}, DType::Float64);
        const Value b = g.input({2, g.size(1), 70}, DType::Float64);
        return Values{matmul(a, b) + g.input({70}, DType::Float64), matmul(swap_axes(b, 1, 2), b),
                      matmul(a, swap_axes(a, 1, 2))};
      },
      {{67, 35}, {9, 1500}, {6, 5}});
}

TEST_P(Products, QuantisedOperandsStayExact) {
  for (const int64_t depth : {40, 3000}) {
    check([&](Leaves& g) {
      Random random(0);
      const auto codes = [&](Sizes shape) {
        return cast(constant(random_tensor(DType::Int8, std::move(shape), {100, 127}, random)),
                    DType::Int32);
      };
      const Value x = cast(g.input({1, depth, 3, 4}, DType::UInt8, {200, 255}), DType::Int32) -
                      cast(g.input(Shape{}, DType::UInt8), DType::Int32);
      const Value rows = reshape(x, {12, depth});
      return Values{conv(x, codes({5, depth, 1, 1}), window_over(x, {}), 1),
                    matmul(rows, codes({depth, 5})), matmul(rows, swap_axes(rows, 0, 1))};
    });
  }
}

TEST_P(Products, AnImageOfOneColumn) {
  check(
      [](Leaves& g) {
        const Value x = g.input({2, 8, g.size(0), 1});
        const Window window = {{5, 1}, {2, 1}, {1, 1}, {2, 0}, {ceil_div(g.size(0), 2), 1}};
        return Values{conv(x, g.weights({12, 8, 5, 1}), window, 1)};
      },
      {{21}, {1}});
}

TEST_P(Products, WeightsWithOtherUses) {
  check(
      [](Leaves& g) {
        const Value square = g.weights({16, 16});
        const Value x = g.input({g.size(0), 16});
        return Values{matmul(x, square) + take(square, 0, 0), matmul(x, swap_axes(square, 0, 1)),
                      matmul(g.input({16, 16}), square) * square, square};
      },
      {{1}, {7}, {1}});
}

TEST_P(Products, ConvolutionWindows) {
  for (const Sliding& sliding : {Sliding{1},
                                 {1, 0, 2},
                                 {1, 1},
                                 {2, 0, 2},
                                 {3},
                                 {3, 1},
                                 {3, 1, 2},
                                 {3, 6, 1, 6},
                                 {3, 4},
                                 {7, 3, 2}}) {
    SCOPED_TRACE(testing::PrintToString(Sizes{sliding.taps, sliding.pad, sliding.stride}));
    check(
        [&](Leaves& g) {
          return Values{
              convolution(g, g.input({g.size(0), 16, g.size(1), g.size(2)}), 24, sliding)};
        },
        {{2, 8, 9}, {1, 3, 3}, {3, 15, 22}});
  }
}

TEST_P(Products, ConvolutionsThatPadUnevenlyOrCrop) {
  check([](Leaves& g) {
    const Value x = g.input({2, 8, 9, 10});
    const Value weights = g.weights({8, 8, 3, 2});
    return Values{conv(x, weights, {{3, 2}, {2, 1}, {1, 3}, {0, 2}, {5, 9}}, 1),
                  conv(x, weights, {{3, 2}, {1, 1}, {1, 1}, {-2, 1}, {3, 14}}, 1)};
  });
}

TEST_P(Products, AConvolutionOfManyPixelsWithOddSizesAndNoBias) {
  check(
      [](Leaves& g) {
        const Value x = g.input({2, 17, g.size(0), 23});
        const Dim height = g.size(0) - 1;
        return Values{
            conv(x, g.weights({19, 17, 2, 3}), {{2, 3}, {1, 2}, {1, 2}, {0, 1}, {height, 11}}, 1)};
      },
      {{4}, {58}});
}

TEST_P(Products, OddChannelCounts) {
  check(
      [](Leaves& g) {
        const Value x = g.input({1, 3, g.size(0), g.size(1)});
        const Value wide = relu(convolution(g, x, 127, {3, 1}));
        return Values{convolution(g, convolution(g, wide, 5, {}), 1, {3, 1}),
                      convolution(g, x, 16, {7, 3, 2})};
      },
      {{6, 7}, {1, 1}, {13, 18}});
}

TEST_P(Products, OddWidthsBetweenProducts) {
  check(
      [](Leaves& g) {
        const Value x = g.input({2, g.size(0), 16});
        const Value both = linear(g, x, 38);
        const Value gated = sigmoid(slice(both, 2, 19, 19)) * slice(both, 2, 0, 19);
        const Value pruned = relu(linear(g, relu(linear(g, x, 21)), 9));
        const Value shared = linear(g, x, 11);
        return Values{linear(g, gated * g.input({g.size(0), 1}), 8), linear(g, pruned, 8),
                      linear(g, shared + linear(g, shared, 11), 8)};
      },
      {{5}, {70}});
}

TEST_P(Products, GroupedAndDepthwise) {
  check(
      [](Leaves& g) {
        const Value x = convolution(g, g.input({2, 8, g.size(0), g.size(1)}), 24, {});
        return Values{clamp(convolution(g, x, 24, {3, 1}, 24), 0, 1),
                      convolution(g, x, 24, {5, 2, 2}, 24), convolution(g, x, 48, {3, 1}, 24),
                      convolution(g, x, 16, {3, 1}, 2), convolution(g, x, 9, {}, 3)};
      },
      {{5, 6}, {1, 2}, {14, 19}});
}

TEST_P(Products, LargeDepthwiseFilters) {
  for (const DType dtype : {DType::Float32, DType::Float16}) {
    const auto filtered = [&](Leaves& g, const Shape& shape, const Sliding& sliding) {
      const Value x = transpose(g.input(shape, dtype), {0, 3, 1, 2});
      const Value weights = g.weights({12, 1, sliding.taps, sliding.taps}, dtype);
      return transpose(conv(x, weights, window_over(x, sliding), 12), {0, 2, 3, 1});
    };
    check([&](Leaves& g) {
      return Values{filtered(g, {2, 6, 14, 12}, {7, 3}), filtered(g, {1, 9, 20, 12}, {5, 2, 2})};
    });
    check(
        [&](Leaves& g) {
          return Values{filtered(g, {2, g.size(0), g.size(1), 12}, {5, 2})};
        },
        {{8, 12}, {3, 2}, {5, 7}});
  }
}

TEST_P(Products, GroupsOfManyWidths) {
  for (const int64_t width : {8, 16, 22, 24, 64}) {
    check(
        [&](Leaves& g) {
          const Value x = g.input({2, 3 * width, g.size(0), g.size(1)});
          return Values{relu(convolution(g, x, 3 * width, {3, 1}, 3)),
                        convolution(g, x, 105, {3, 1, 2}, 3)};
        },
        {{5, 6}, {14, 19}});
  }
  check([](Leaves& g) { return Values{convolution(g, g.input({2, 144, 9, 11}), 80, {}, 2)}; });
}

TEST_P(Products, ANanStaysInItsGroup) {
  for (const int64_t width : {8, 24, 40}) {
    check([&](Leaves& g) {
      const Value nans = full({1, width, 6, 7}, DType::Float32, NAN);
      const Value x = concat({g.input(nans.shape()), nans}, 1);
      return Values{slice(convolution(g, x, 2 * width, {3, 1}, 2), 1, 0, width)};
    });
  }
}

TEST_P(Products, PatchesAndFrames) {
  check(
      [](Leaves& g) {
        const Value video = g.input({2, 12, 5, g.size(0), 6});
        const Window over_time{{3, 1, 1}, {2, 1, 1}, {1, 1, 1}, {1, 0, 0}, {3, g.size(0), 6}};
        return Values{convolution(g, g.input({2, 3, g.size(0) + 14, 45}), 20, {14, 0, 14}),
                      conv(video, g.weights({10, 12, 3, 1, 1}), over_time, 1)};
      },
      {{14}, {3}});
}

TEST_P(Products, OneAndThreeDimensions) {
  check(
      [](Leaves& g) {
        return Values{convolution(g, g.input({2, 6, g.size(0)}), 10, {5, 2, 2}),
                      convolution(g, g.input({1, 4, 3, g.size(0), 5}), 6, {3, 1})};
      },
      {{9}, {1}, {30}});
}

TEST_P(Products, WeightsThatAreInputs) {
  check([](Leaves& g) {
    const Value x = g.input({2, 6, 7, 8});
    return Values{conv(x, g.input({10, 6, 3, 3}), window_over(x, {3, 1}), 1),
                  conv(x, g.input({6, 1, 3, 3}), window_over(x, {3, 1}), 6)};
  });
}

TEST_P(Products, AResidualNetwork) {
  check(
      [](Leaves& g) {
        Value x =
            relu(convolution(g, g.input({g.size(0), 3, g.size(1), g.size(1)}), 16, {3, 1, 2}));
        x = pool(ScalarOp::Max, x, {3, 1, 2});
        const Value scaled = convolution(g, x, 16, {3, 1}) * g.weights({16, 1, 1});
        x = relu(convolution(g, relu(scaled), 16, {}) + x);
        x = x * sigmoid(convolution(g, mean(x, {2, 3}), 16, {}));
        return Values{softmax(linear(g, reshape(mean(x, {2, 3}), {g.size(0), 16}), 10), 1)};
      },
      {{2, 16}, {1, 31}});
}

TEST_P(Products, BranchesThatAreConcatenated) {
  check(
      [](Leaves& g) {
        const Value x = relu(convolution(g, g.input({2, 4, g.size(0), g.size(1)}), 12, {}));
        const Value narrow = relu(convolution(g, x, 5, {}));
        const Value wide = relu(convolution(g, narrow, 8, {3, 1}));
        const Value joined = concat({narrow, wide, pool(ScalarOp::Max, x, {3, 1}), x}, 1);
        return Values{convolution(g, joined, 8, {3, 1}), joined};
      },
      {{5, 6}, {12, 17}});
}

TEST_P(Products, ConcatenationsThatGrow) {
  check(
      [](Leaves& g) {
        const Value x = convolution(g, g.input({2, 8, g.size(0), 7}), 24, {1});
        const Value y = convolution(g, x, 8, {1});
        const Value start = concat({x, y}, 1);
        return Values{dense_block(g, x, 4), start, concat({x, y, -y}, 1), concat({x, y, x}, 1),
                      start * 2};
      },
      {{5}, {9}});
}

TEST_P(Products, ChannelNormAndAGateBetweenConvolutions) {
  check(
      [](Leaves& g) {
        const Value x = convolution(g, g.input({1, 3, g.size(0), g.size(1)}), 24, {3, 1});
        const Value tokens = swap_axes(reshape(x, {1, 24, g.size(0) * g.size(1)}), 1, 2);
        const Value normal = reshape(swap_axes(normalized(tokens, {2}), 1, 2), x.shape());
        const Value both = convolution(g, convolution(g, normal, 30, {}), 30, {3, 1}, 30);
        const Value gated = gelu(slice(both, 1, 0, 15)) * slice(both, 1, 15, 15);
        return Values{x + convolution(g, gated, 24, {})};
      },
      {{4, 6}, {15, 13}});
}

TEST_P(Products, AttentionOverTokens) {
  for (const int64_t width : {12, 64}) {
    check(
        [&](Leaves& g) {
          const Value x = g.input({g.size(0), g.size(1), 2 * width});
          const auto heads = [&] {
            return swap_axes(reshape(linear(g, x, 2 * width), {g.size(0), g.size(1), 2, width}), 1,
                             2);
          };
          const Value mask = g.input({g.size(0), 1, 1, g.size(1)}, DType::Bool);
          const Value queries = heads();
          const Value scores =
              matmul(queries, swap_axes(heads(), 2, 3)) * 0.25 - cast(mask, DType::Float32) * 20;
          const Value mixed = matmul(softmax(scores, -1), heads());
          return Values{reshape(swap_axes(mixed, 1, 2), x.shape())};
        },
        {{2, 9}, {1, 70}, {1, 1}});
  }
}

TEST_P(Products, AttentionWithEveryUsualMask) {
  for (int masking = 0; masking < kMaskings; ++masking) {
    check([&](Leaves& g) { return Values{masked_attention(g, static_cast<Masking>(masking))}; },
          {{2, 9}, {1, 70}});
  }
}

TEST_P(Products, SiblingsThatShareAnInput) {
  check(
      [](Leaves& g) {
        const Value x = g.input({2, 12, g.size(0), 5});
        const auto branch = [&](int64_t width, double floor) {
          return convolution(g, maximum(convolution(g, x, width, {3, 1}), floor), 4, {1});
        };
        return Values{branch(8, 0), branch(24, 0), branch(16, -0.25)};
      },
      {{4}, {9}});
}

TEST_P(Products, AttentionOverChannels) {
  check(
      [](Leaves& g) {
        const Value x = convolution(g, g.input({2, 8, g.size(0), g.size(1)}), 36, {});
        const auto part = [&](int64_t first) {
          return reshape(slice(x, 1, first, 12), {2, 2, 6, g.size(0) * g.size(1)});
        };
        const auto unit = [](const Value& v) { return v / sqrt(sum(v * v, {-1}) + 0.01); };
        const Value scores = matmul(unit(part(0)), swap_axes(unit(part(12)), 2, 3));
        const Value mixed = matmul(softmax(scores, -1), part(24));
        return Values{convolution(g, reshape(mixed, {2, 12, g.size(0), g.size(1)}), 8, {})};
      },
      {{4, 6}, {25, 31}});
}

}  // namespace
}  // namespace hotloop::test
