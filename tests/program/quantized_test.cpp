// Products of bytes, of packed weights and of very few rows, on every back end.
#include <optional>
#include <tuple>

#include "ir/build.hpp"
#include "ir/composites.hpp"
#include "tests/support/every_backend.hpp"
#include "tests/support/layers.hpp"

namespace hotloop::test {
namespace {

using namespace ir;

HOTLOOP_BACKEND_SUITE(Quantized);

Range whole_range(DType bytes) { return bytes == DType::Int8 ? Range{-128, 127} : Range{0, 255}; }

Value fixed(DType dtype, Sizes shape, Range range) {
  static Random random(1);
  return constant(random_tensor(dtype, std::move(shape), range, random));
}

Value centered(const Value& codes, const Value& zero) {
  return cast(codes, DType::Int32) - cast(zero, DType::Int32);
}

/// Weights over the whole range of their type, with a zero point for each of the first axis.
Value centered_weights(DType dtype, const Sizes& shape) {
  Sizes each(shape.size(), 1);
  each[0] = shape[0];
  return centered(fixed(dtype, shape, whole_range(dtype)), fixed(dtype, each, whole_range(dtype)));
}

Value centered_input(Leaves& g, const Shape& shape, DType dtype) {
  return centered(g.input(shape, dtype, whole_range(dtype)),
                  g.input(Shape{}, dtype, whole_range(dtype)));
}

TEST_P(Quantized, MatMulsOfBytesAreExactForEverySignAndZeroPoint) {
  for (const auto& [rows, weights, depth] : {std::tuple(DType::UInt8, DType::Int8, 200),
                                             {DType::Int8, DType::Int8, 37},
                                             {DType::UInt8, DType::UInt8, 64},
                                             {DType::Int8, DType::UInt8, 17}}) {
    SCOPED_TRACE(depth);
    check(
        [&, rows = rows, weights = weights, depth = depth](Leaves& g) {
          return Values{matmul(centered_input(g, {g.size(0), depth}, rows),
                               swap_axes(centered_weights(weights, {45, depth}), 0, 1))};
        },
        {{67}, {1}});
  }
}

// Without VNNI, the usual instruction for bytes saturates at a sum of two such products.
TEST_P(Quantized, TheLargestCodesDoNotSaturate) {
  check([](Leaves& g) {
    const Value x = cast(g.input({70, 512}, DType::UInt8, {255, 255}), DType::Int32);
    const auto times = [&](double code) {
      return matmul(x, cast(fixed(DType::Int8, {512, 40}, {code, code + 1}), DType::Int32));
    };
    return Values{times(126), times(-128)};
  });
}

TEST_P(Quantized, APaddedWindowSeesTheZeroPoint) {
  for (const auto& [channels, groups, sliding] : {std::tuple(32, 1, Sliding{3, 1}),
                                                  {3, 1, Sliding{7, 3, 2}},
                                                  {72, 1, Sliding{3, 2, 1, 2}},
                                                  {24, 24, Sliding{3, 1}},
                                                  {24, 2, Sliding{3, 1, 2}},
                                                  {96, 3, Sliding{3, 1}}}) {
    SCOPED_TRACE(channels / groups);
    check([&, channels = channels, groups = groups, sliding = sliding](Leaves& g) {
      const Value x = centered_input(g, {2, channels, 9, 11}, DType::UInt8);
      const Value weights =
          centered_weights(DType::Int8, {24, channels / groups, sliding.taps, sliding.taps});
      return Values{conv(x, weights, window_over(x, sliding), groups)};
    });
  }
}

Value packed_linear(const Value& x, int64_t columns, int64_t bits, int64_t block,
                    std::optional<DType> zeros = {}) {
  const int64_t blocks = (x.size(-1).constant() + block - 1) / block;
  const double codes = 1 << bits;
  return cast(packed_matmul(x, {fixed(DType::UInt8, {columns, blocks * block * bits / 8}, {0, 255}),
                                fixed(x.dtype(), {columns, blocks}, {0.1 / codes, 0.3 / codes}),
                                zeros ? fixed(*zeros, {columns, blocks}, {0, codes - 1}) : Value(),
                                bits, block}),
              x.dtype());
}

TEST_P(Quantized, PackedWeightsOfEachWidthAndBlock) {
  for (const DType dtype : {DType::Float32, DType::Float16}) {
    SCOPED_TRACE(name_of(dtype));
    check(
        [&](Leaves& g) {
          const Value x = g.input({g.size(0), 328}, dtype);
          return Values{packed_linear(x, 50, 4, 32), packed_linear(x, 33, 4, 16, DType::UInt8),
                        packed_linear(x, 16, 8, 128, DType::UInt8),
                        packed_linear(x, 24, 2, 32, dtype)};
        },
        {{1}, {13}, {40}});
  }
}

TEST_P(Quantized, ManyRowsOfHalvesMeetWeightsOfFourBits) {
  check(
      [](Leaves& g) {
        const Value x = g.input({g.size(0), 640}, DType::Float16);
        return Values{packed_linear(x, 200, 4, 32), packed_linear(x, 33, 4, 16, DType::UInt8),
                      packed_linear(x, 72, 4, 128, DType::Float16)};
      },
      {{17}, {130}, {3}});
}

TEST_P(Quantized, FewRowsWithANormBeforeAndAGateAfter) {
  for (const DType dtype : {DType::Float32, DType::Float16}) {
    SCOPED_TRACE(name_of(dtype));
    check(
        [&](Leaves& g) {
          const Value x = g.input({g.size(0), 576}, dtype);
          const Value normal =
              cast(normalized(cast(x, DType::Float32), {1}) * g.weights({576}), dtype);
          const Value gate = sigmoid(packed_linear(normal, 500, 4, 32, DType::UInt8));
          const Value packed = gate * packed_linear(normal, 500, 4, 32, DType::UInt8);
          const Value plain_gate = sigmoid(linear(g, normal, 512));
          const Value plain = plain_gate * linear(g, normal, 512);
          return Values{x + linear(g, plain, 576), packed};
        },
        {{1}, {3}});
  }
}

}  // namespace
}  // namespace hotloop::test
