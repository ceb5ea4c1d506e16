// Loops, on every back end.
#include "tests/support/every_backend.hpp"
#include "tests/support/layers.hpp"

namespace hotloop::test {
namespace {

using namespace ir;

HOTLOOP_BACKEND_SUITE(Loops);

TEST_P(Loops, StatesThatSwapAndCollect) {
  check(
      [](Leaves& g) {
        const Dim step = g.iteration(g.size(0) - 1);
        const Value first = g.input({5}, DType::Int64);
        const Value fixed = g.input({5}, DType::Int64);
        const Values states = begin_loop(step, {first, -first, fixed});
        const Value next = states[0] + states[1] * scalar(step) + states[2];
        return end_loop(step, states, {states[1], next, states[2]}, {states[0], next, fixed});
      },
      {{5}, {1}, {2}, {8}});
}

TEST_P(Loops, AStateThatIsReadAtOtherPositions) {
  check(
      [](Leaves& g) {
        const Dim step = g.iteration(g.size(0));
        const Values states = begin_loop(step, {g.input({g.size(1), g.size(1)})});
        const Value& x = states[0];
        return end_loop(step, states, {swap_axes(x, 0, 1) * 0.75 + mean(x, {1})}, {});
      },
      {{3, 4}, {4, 70}, {1, 1}});
}

Values lstm(Leaves& g, int64_t width, bool backwards) {
  const Value x = g.input({g.size(0), g.size(1), 10});
  const Value zeros = full({g.size(1), width}, DType::Float32, 0);
  const Dim step = g.iteration(g.size(0));
  const Values states = begin_loop(step, {zeros, zeros});
  const Value driven = linear(g, take(x, 0, backwards ? g.size(0) - 1 - step : step), 4 * width);
  const Value gates = driven + linear(g, states[0], 4 * width);
  const auto gate = [&](int64_t index) { return slice(gates, 1, index * width, width); };
  const Value cell = sigmoid(gate(0)) * states[1] + sigmoid(gate(1)) * tanh(gate(2));
  const Value hidden = sigmoid(gate(3)) * tanh(cell);
  return end_loop(step, states, {hidden, cell}, {hidden});
}

TEST_P(Loops, AnLstmInBothDirections) {
  for (const bool backwards : {false, true}) {
    check([&](Leaves& g) { return lstm(g, 24, backwards); }, {{6, 3}, {1, 1}, {9, 1}, {4, 37}});
  }
}

TEST_P(Loops, AnLstmThatIsTooWideForACluster) {
  check([](Leaves& g) { return lstm(g, 300, false); }, {{7, 3}, {6, 1}, {5, 30}, {2, 70}});
}

TEST_P(Loops, AWideLstmWithRowsForTheTensorCores) {
  check([](Leaves& g) { return lstm(g, 512, true); }, {{6, 32}, {2, 17}});
}

TEST_P(Loops, LstmsWhoseRowsAreNotAligned) {
  check([](Leaves& g) { return lstm(g, 50, false); }, {{6, 3}, {4, 37}});
  check([](Leaves& g) { return lstm(g, 501, true); }, {{5, 1}, {3, 20}});
}

TEST_P(Loops, AnOpenOneWhoseStatesSwapAndAreReadAtOtherPositions) {
  check(
      [](Leaves& g) {
        const Dim name = g.iteration(2);
        const Value first = g.input({g.size(0), g.size(0)});
        const Values states =
            begin_loop(name, {scalar(DType::Bool, 1), scalar(Dim(0)), first, -first});
        const Value count = states[1] + 1;
        const Value mixed = tanh(matmul(states[2], swap_axes(states[3], 0, 1)) * 0.125 + states[3]);
        return end_open_loop(name, states,
                             {less(count, scalar(g.size(1))), count, mixed, states[2]});
      },
      {{9, 5}, {20, 1}, {9, 4}, {1, 2}});
}

TEST_P(Loops, WeightsThatChangeWithTheIteration) {
  check([](Leaves& g) {
    const Dim layer = g.iteration(3);
    const Values states = begin_loop(layer, {g.input({5, 16})});
    const Value weights = take(g.weights({3, 16, 16}), 0, layer);
    return end_loop(layer, states, {tanh(matmul(states[0], weights) * 4)}, {});
  });
}

TEST_P(Loops, ANetworkForEachImage) {
  check(
      [](Leaves& g) {
        const Value images = g.input({g.size(0), 3, g.size(1), 8});
        const Dim step = g.iteration(g.size(0));
        const Value image = normalized(slice(images, 0, step, 1), {1, 2, 3});
        const Value result = convolution(g, relu(convolution(g, image, 8, {3, 1})), 3, {3, 1});
        return Values{squeeze(end_loop(step, {}, {}, {result + image})[0], 1)};
      },
      {{3, 6}, {1, 11}});
}

TEST_P(Loops, Nested) {
  check(
      [](Leaves& g) {
        const Value x = g.input({g.size(0), g.size(1), 6});
        const Dim row = g.iteration(g.size(0));
        const Values outer = begin_loop(row, {g.input({6})});
        const Value shift = softmax(outer[0], 0);
        const Dim column = g.iteration(g.size(1));
        const Values inner = begin_loop(column, {outer[0]});
        const Value next =
            tanh(normalized(inner[0], {0}) * 0.25 + take(take(x, 0, row), 0, column) + shift);
        const Values walked = end_loop(column, inner, {next}, {next * 2});
        return end_loop(row, outer, {walked[0] - outer[0] * 0.5}, {walked[1]});
      },
      {{3, 4}, {1, 1}, {2, 5}});
}

}  // namespace
}  // namespace hotloop::test
