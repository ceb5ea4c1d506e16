// Reductions and what fuses with them, prefix scans, sorts and scatters, on every back end.
#include <cmath>

#include "tests/support/every_backend.hpp"
#include "tests/support/layers.hpp"

namespace hotloop::test {
namespace {

using namespace ir;

HOTLOOP_BACKEND_SUITE(Reductions);

TEST_P(Reductions, EverySetOfAxes) {
  for (const Axes& axes : std::vector<Axes>{{0}, {1}, {2}, {0, 1}, {0, 2}, {1, 2}, {0, 1, 2}}) {
    SCOPED_TRACE(testing::PrintToString(axes));
    check(
        [&](Leaves& g) {
          const Value x = g.input({g.size(0), g.size(1), g.size(2)});
          return Values{sum(x * x, axes), reduce(ScalarOp::Max, x, axes)};
        },
        {{3, 4, 5}, {1, 1, 1}, {2, 300, 37}, {130, 3, 2}, {2, 2, 5000}});
  }
}

TEST_P(Reductions, EveryCombinationAndType) {
  for (const DType dtype : {DType::Bool, DType::Int8, DType::UInt16, DType::Int32, DType::Int64,
                            DType::Float16, DType::BFloat16, DType::Float32, DType::Float64}) {
    SCOPED_TRACE(name_of(dtype));
    check([&](Leaves& g) {
      const Value x = g.input({5, 21}, dtype);
      Values results = {reduce(ScalarOp::Min, x, {0}), reduce(ScalarOp::Max, x, {1})};
      if (dtype == DType::Bool) return results;
      results.insert(results.end(), {sum(x, {1}), reduce(ScalarOp::Multiply, x, {0})});
      return results;
    });
  }
}

TEST_P(Reductions, ANanAnywhereIsPassedOn) {
  check([](Leaves& g) {
    std::vector<double> values(41 * 40, 1);
    for (size_t row = 0; row < 40; ++row) values[row * 40 + row] = NAN;
    const Value x = g.input(tensor_of(DType::Float32, {41, 40}, values));
    return Values{reduce(ScalarOp::Max, x, {1}), reduce(ScalarOp::Min, x, {0}), sum(x, {1})};
  });
}

TEST_P(Reductions, LongSumsStayAccurate) {
  check(
      [](Leaves& g) {
        const Value x = g.input({g.size(0), 4}, DType::Float32, {0.9, 1.1});
        return Values{sum(x, {0}), sum(x, {0, 1}), normalized(x, {0, 1}) + 10};
      },
      {{100'003}, {5}});
}

TEST_P(Reductions, OfABroadcast) {
  check(
      [](Leaves& g) {
        const Value x = broadcast_to(g.input({g.size(0), 1}), {g.size(0), g.size(1)});
        return Values{sum(x, {1}), softmax(x, 1), sum(x * x, {0, 1})};
      },
      {{3, 4}, {5, 4200}, {1100, 2}});
}

TEST_P(Reductions, Softmax) {
  for (const int64_t axis : {0, 1, 2}) {
    check(
        [&](Leaves& g) {
          return Values{softmax(g.input({g.size(0), g.size(1), g.size(2)}) * 5, axis)};
        },
        {{2, 3, 10}, {3, 40, 127}, {2, 1, 9000}, {1, 1, 1}});
  }
}

TEST_P(Reductions, LayerNormWithAResidualAndItsStatistics) {
  for (const int64_t width : {3, 48, 768}) {
    check(
        [&](Leaves& g) {
          const Value x = g.input({g.size(0), width});
          const Value total = x + g.input(x.shape());
          const Value scaled = normalized(total, {1}) * g.weights({width});
          return Values{scaled + g.weights({width}), total, mean(total, {1})};
        },
        {{5}, {1}, {70}});
  }
}

TEST_P(Reductions, GroupAndInstanceNorm) {
  check(
      [](Leaves& g) {
        const Value x = convolution(g, g.input({2, 4, g.size(0), g.size(1)}), 12, {});
        const Value groups = reshape(x, {2, 3, g.size(0) * g.size(1) * 4});
        return Values{reshape(normalized(groups, {2}), x.shape()), normalized(x, {2, 3})};
      },
      {{4, 5}, {37, 41}});
}

TEST_P(Reductions, OverDifferentAxesInTurn) {
  check(
      [](Leaves& g) {
        const Value x = g.input({g.size(0), g.size(0)});
        const Value rows = mean(x, {1});
        return Values{x - rows - mean(x, {0}), x * swap_axes(rows, 0, 1),
                      reduce(ScalarOp::Max, rows, {0})};
      },
      {{6}, {75}, {1}});
}

TEST_P(Reductions, Pools) {
  for (const Sliding& sliding : {Sliding{2, 0, 2}, {3, 1, 1}, {3, 1, 2}, {3, 2, 1, 2}}) {
    check(
        [&](Leaves& g) {
          const Value x = g.input({2, 5, g.size(0), g.size(1)});
          const Value inside = relu(convolution(g, x, 40, {}));
          return Values{pool(ScalarOp::Max, x, sliding), pool(ScalarOp::Add, x, sliding),
                        convolution(g, pool(ScalarOp::Max, inside, sliding), 4, {})};
        },
        {{6, 8}, {17, 35}, {2, 2}});
  }
}

TEST_P(Reductions, Prefixes) {
  check(
      [](Leaves& g) {
        const Shape shape = {g.size(0), g.size(1)};
        const Value x = g.input(shape, DType::Float32, {0, 1});
        return Values{prefix(ScalarOp::Add, x, 1), prefix(ScalarOp::Max, x * 2, 0),
                      prefix(ScalarOp::Multiply, g.input(shape, DType::Int64) | 1, 1),
                      prefix(ScalarOp::Add, g.input(shape, DType::UInt8), 1),
                      prefix(ScalarOp::Min, g.input(shape, DType::Bool), 1)};
      },
      {{3, 5}, {1, 1}, {40, 33}, {2, 4500}});
}

TEST_P(Reductions, SortsAreStable) {
  check(
      [](Leaves& g) {
        const Shape shape = {g.size(0), g.size(1)};
        const Value ties = g.input(shape, DType::Int8);
        return Values{arg_sort(ties, 1, false), arg_sort(ties, 1, true),
                      arg_sort(g.input(shape), 1, true),
                      arg_sort(g.input(shape, DType::Float64), 1, false),
                      arg_sort(g.input(shape, DType::UInt64), 0, false)};
      },
      {{3, 5}, {1, 1}, {5, 130}, {2, 2500}});
}

TEST_P(Reductions, SortsPutNanLast) {
  check([](Leaves& g) {
    const Value x =
        g.input(tensor_of(DType::Float32, {8}, {NAN, 0, INFINITY, -0.0, -NAN, -1, -INFINITY, 0}));
    return Values{arg_sort(x, 0, false), arg_sort(x, 0, true)};
  });
}

TEST_P(Reductions, Scatters) {
  for (const DType dtype : {DType::Float32, DType::Int8, DType::Int64}) {
    check(
        [&](Leaves& g) {
          const Value base = g.input({6, 5}, dtype);
          const Value positions = g.input({g.size(0)}, DType::Int64, {-3, 27});
          const Value updates = g.input({g.size(0)}, dtype);
          return Values{scatter(base, positions, updates),
                        scatter(base, positions, updates, ScalarOp::Add),
                        scatter(base + base, positions, updates, ScalarOp::Max), -base};
        },
        {{7}, {1}, {1500}});
  }
}

TEST_P(Reductions, ScattersOfRuns) {
  for (const int64_t width : {3, 20}) {
    check(
        [&](Leaves& g) {
          const Value base = g.input({9, width});
          const Value positions = g.input({g.size(0)}, DType::Int64, {-2, 8});
          const Value updates = g.input({g.size(0), width});
          const Value first = scatter(base, positions, updates);
          const Value second = scatter(scatter(first, positions, -updates, ScalarOp::Min),
                                       positions, updates, ScalarOp::Add);
          return Values{
              second, first,
              scatter_distinct(base, iota({4}, axes_of({4})[0] * 3 - 1), g.input({4, width}))};
        },
        {{7}, {300}});
  }
}

TEST_P(Reductions, Suppression) {
  struct Case {
    int64_t classes, count, most;
    double side, least;
  };
  // The last has more candidates than shared memory holds, and may keep enough for a cluster.
  for (const Case each :
       {Case{3, 700, 150, 0.2, -0.5}, {2, 40, 40, 1, 0.95}, {1, 8300, 1100, 0.03, -2}}) {
    check([&](Leaves& g) {
      const int64_t images = each.classes > 1 ? 2 : 1;
      const Value start = g.input({images, each.count, 2});
      const Value boxes = concat({start, start + each.side}, 2);
      const Value scores = floor(g.input({images, each.classes, each.count}) * 64) / 64;
      const Value least = each.least < -1 ? Value() : scalar(DType::Float32, each.least);
      return Values{suppress(boxes, scores, scalar(DType::Float32, 0.1), least, each.most)};
    });
  }
}

}  // namespace
}  // namespace hotloop::test
