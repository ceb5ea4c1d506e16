// Elementwise operations and index arithmetic, on every back end.
#include <array>
#include <cmath>

#include "base/dtype.hpp"
#include "hotloop/error.hpp"
#include "program/lower.hpp"
#include "tests/support/every_backend.hpp"
#include "tests/support/layers.hpp"

namespace hotloop::test {
namespace {

using namespace ir;

HOTLOOP_BACKEND_SUITE(Pointwise);

constexpr std::array kArithmetic = {DType::Bool,   DType::Int8,    DType::Int16,    DType::Int32,
                                    DType::Int64,  DType::UInt8,   DType::UInt16,   DType::UInt32,
                                    DType::UInt64, DType::Float16, DType::BFloat16, DType::Float32,
                                    DType::Float64};

Values every_operation(const Value& a, const Value& b) {
  Values results;
  for (auto op = ScalarOp::Negate; op < ScalarOp::Select; op = ScalarOp(static_cast<int>(op) + 1)) {
    if (!contains(facts_of(op).domain, a.dtype())) continue;
    results.push_back(facts_of(op).operands == 1 ? map(op, {a}) : map(op, {a, b}));
  }
  return results;
}

TEST_P(Pointwise, EveryOperationInEveryType) {
  for (const DType dtype : kArithmetic) {
    if (is_half(dtype)) continue;
    SCOPED_TRACE(name_of(dtype));
    check([&](Leaves& g) {
      const Value a = g.input({70}, dtype);
      return every_operation(a, g.input({70}, dtype));
    });
  }
}

TEST_P(Pointwise, SpecialFloats) {
  check([](Leaves& g) {
    const std::vector<double> special = {NAN, INFINITY, -INFINITY, 0, -0.0, 1, -1, 200, -200};
    const Value a = g.input(tensor_of(DType::Float32, {9}, special));
    const Value b = g.input(tensor_of(DType::Float32, {9, 1}, special));
    return Values{exp(a),
                  log(a),
                  tanh(a),
                  sigmoid(a),
                  map(ScalarOp::Erf, {a}),
                  sqrt(a),
                  relu(a),
                  a / b,
                  less(a, b),
                  minimum(a, b),
                  maximum(a, b),
                  equal(a, b),
                  cast(a, DType::Int32)};
  });
}

TEST_P(Pointwise, EveryCast) {
  for (const DType from : kArithmetic) {
    SCOPED_TRACE(name_of(from));
    check([&](Leaves& g) {
      const Value x = is_float(from) ? g.input({37}, from, {-300, 300}) : g.input({37}, from);
      Values results;
      for (const DType to : kArithmetic) results.push_back(cast(x, to));
      return results;
    });
  }
}

TEST_P(Pointwise, BitcastsAndNarrowTypes) {
  check([](Leaves& g) {
    const Value bytes = g.input({5, 7}, DType::Float8E4M3FN);
    return Values{bitcast(g.input({33}), DType::Int32), swap_axes(bytes, 0, 1),
                  concat({bytes, bytes}, 1), bitcast(bytes, DType::UInt8) + 1};
  });
}

TEST_P(Pointwise, Broadcasts) {
  check(
      [](Leaves& g) {
        const Value x = g.input({g.size(0), g.size(1), g.size(2)});
        const Value rows = g.input({g.size(1), 1});
        const Value columns = g.input({g.size(2)});
        const Value mask = g.input({g.size(0), 1, 1}, DType::Bool);
        return Values{x * rows + columns, where(mask, rows - x, columns), rows / (columns + 2)};
      },
      {{3, 5, 7}, {1, 1, 1}, {2, 70, 33}, {2, 3, 2500}, {700, 5, 3}, {3, 130, 257}});
}

TEST_P(Pointwise, RankZero) {
  check([](Leaves& g) {
    const Value x = g.input(Shape{});
    return Values{exp(x) + 1, x * g.input({4}), reshape(sum(g.input({9}), {0}), {})};
  });
}

TEST_P(Pointwise, EmptyTensors) {
  check(
      [](Leaves& g) {
        const Value x = g.input({g.size(0), 3});
        return Values{x + 1,
                      sum(x, {0}),
                      sum(x, {1}),
                      reduce(ScalarOp::Max, x, {0}),
                      concat({x, g.input({2, 3})}, 0),
                      matmul(swap_axes(x, 0, 1), x),
                      linear(g, x, 4)};
      },
      {{0}, {2}, {0}});
}

TEST_P(Pointwise, SizesThatReachZeroUnderOneProgram) {
  check(
      [](Leaves& g) {
        const Value whole = g.input({g.size(0), 4});
        const Value x = slice(whole, 0, 2, g.size(0) - 2);
        return Values{exp(x),
                      sum(x, {0}),
                      softmax(x, 0),
                      concat({x, whole}, 0),
                      matmul(swap_axes(x, 0, 1), x),
                      linear(g, x, 4)};
      },
      {{5}, {2}, {1}, {3}});
}

TEST_P(Pointwise, OutputsThatAreInputsConstantsOrEachOther) {
  check([](Leaves& g) {
    const Value x = g.input({3, 4});
    g.input({5});
    const Value y = -x;
    return Values{x, g.weights({2, 2}), y, y, reshape(y, {12}), full({3}, DType::Int32, 7)};
  });
}

TEST_P(Pointwise, Transposes) {
  for (const DType dtype : {DType::UInt8, DType::Float16, DType::Float32, DType::Int64}) {
    check(
        [&](Leaves& g) {
          const Value x = g.input({g.size(0), g.size(1), g.size(2)}, dtype);
          return Values{transpose(x, {0, 2, 1}), transpose(x + x, {2, 0, 1}),
                        transpose(x, {1, 0, 2})};
        },
        {{2, 5, 3}, {3, 67, 130}, {1, 1, 40}});
  }
}

TEST_P(Pointwise, ABroadcastAcrossATranspose) {
  check(
      [](Leaves& g) {
        const Value x = g.input({g.size(0), g.size(1)}, DType::Int32);
        const Value rows = g.input({g.size(1), 1}, DType::Int32);
        const Value turned = swap_axes(x, 0, 1) * g.input({g.size(1), g.size(0)}, DType::Int32);
        return Values{turned + rows, sum(turned * rows, {1})};
      },
      {{1101, 32}, {5003, 30}, {40, 3}});
}

TEST_P(Pointwise, ImagePreprocessing) {
  check(
      [](Leaves& g) {
        const Value image = g.input({1, g.size(0), g.size(1), 3}, DType::UInt8, {0, 255});
        const Value planes = transpose(cast(image, DType::Float32) / 255, {0, 3, 1, 2});
        return Values{(slice(planes, 1, 2, 3, -1) - g.weights({3, 1, 1})) * g.weights({3, 1, 1})};
      },
      {{8, 12}, {61, 97}, {1, 1}});
}

TEST_P(Pointwise, SlicesPadsAndIotas) {
  check(
      [](Leaves& g) {
        const Value x = g.input({g.size(0), g.size(1)});
        const Shape axes = axes_of(x.shape());
        return Values{
            slice(x, 1, 1, floor_div(g.size(1), 2), 2), slice(x, 0, g.size(0) - 1, g.size(0), -1),
            pad(x, {2, -1}, {0, 3}, scalar(DType::Float32, 5)),
            iota(x.shape(), axes[0] * axes[1] + mod(axes[1] - 7, 3) - floor_div(axes[0] - 5, 2)),
            reshape(swap_axes(x, 0, 1), x.shape())};
      },
      {{4, 6}, {33, 51}, {3, 1500}, {1, 2}});
}

TEST_P(Pointwise, Concats) {
  for (const int64_t axis : {0, 1, 2}) {
    check(
        [&](Leaves& g) {
          const Value x = g.input({g.size(0), 3, g.size(1)});
          const Value joined = concat({exp(x), x, g.input(x.shape())}, axis);
          return Values{concat({joined, -joined}, 1), tanh(joined)};
        },
        {{2, 5}, {7, 64}, {1, 1}});
  }
}

TEST_P(Pointwise, PixelShuffleAndItsInverse) {
  check(
      [](Leaves& g) {
        const Dim& height = g.size(0);
        const Dim& width = g.size(1);
        const Value x = reshape(g.input({2, 12, height, width}), {2, 3, 2, 2, height, width});
        const Value up = reshape(transpose(x, {0, 1, 4, 2, 5, 3}), {2, 3, height * 2, width * 2});
        const Value blocks = reshape(g.input(up.shape()) * up, {2, 3, height, 2, width, 2});
        return Values{up, reshape(transpose(blocks, {0, 1, 3, 5, 2, 4}), {2, 12, height, width})};
      },
      {{3, 5}, {16, 24}, {1, 1}});
}

TEST_P(Pointwise, Gathers) {
  check(
      [](Leaves& g) {
        const Value indices = g.input({g.size(0), g.size(1)}, DType::Int32, {-20, 19});
        const Value checked = checked_indices(indices, 20);
        const Value table = g.input({20, 20}, DType::Int64, {0, 19});
        return Values{gather(g.weights({20, 48}), 0, checked),
                      gather(exp(g.input({3, 20})), 1, checked),
                      gather(g.input({20}), 0, gather(table, 0, checked))};
      },
      {{2, 5}, {9, 130}, {1, 1}});
}

TEST_P(Pointwise, ABadIndexIsAnErrorAndTheProgramGoesOn) {
  Leaves g({});
  const Value indices = checked_indices(g.input({2}, DType::Int64), 3);
  const Values outputs = {gather(constant(tensor_of(DType::Int32, {3}, {10, 11, 12})), 0, indices)};
  const auto executable = backend().compile(lower({g.input_types(), outputs}, backend().target()));
  const auto run = [&](double first) {
    const std::vector<Tensor> inputs = {tensor_of(DType::Int64, {2}, {first, 1})};
    return values_of(executable->run({g.symbols_for({}), inputs})[0]);
  };
  EXPECT_THROW(run(3), InputError);
  EXPECT_THROW(run(-4), InputError);
  EXPECT_EQ(run(-1), (std::vector<double>{12, 11}));
}

TEST_P(Pointwise, ConcatsOfSlices) {
  check(
      [](Leaves& g) {
        const Value x = g.input({g.size(0), 7, 6, 8});
        const Value joined = reshape(x, {g.size(0), 42, 8});
        return Values{x + rolled(rolled(x, 1, 3), 2, 5),
                      rolled(x, 3, 4, true),
                      rolled(x, 1, 2, true),
                      rolled(joined, 1, 4),
                      rolled(joined, 1, 11),
                      rolled(slice(x, 1, 2, 4), 1, 1),
                      rolled(x, 3, 3),
                      rolled(g.input({5, 16}, DType::Float16), 1, 8, true),
                      concat({slice(x, 1, 4, 3), slice(x, 1, 0, 3)}, 1),
                      concat({slice(joined, 1, 2, 3), slice(joined, 1, 5, 9),
                              slice(joined, 1, 14, 2), -joined},
                             1),
                      concat({slice(x, 1, 0, 2), slice(x, 1, 2, 2, 2), slice(x, 1, 4, 1)}, 1),
                      concat({slice(x, 1, 3, 3), slice(-x, 1, 0, 3)}, 1)};
      },
      {{3}, {1}});
}

}  // namespace
}  // namespace hotloop::test
