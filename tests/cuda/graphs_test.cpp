// The edges of the graph: all that the memory demands, and no others.
#include <algorithm>

#include "cuda/replay/scheduler.hpp"
#include "cuda/replay/shared_stores.hpp"
#include "hotloop/error.hpp"
#include "tests/cuda/fixture.hpp"

namespace hotloop::test {
namespace {

using namespace ir;
using cuda::Access;
using Graphs = OnFakeGpu;
using Tasks = std::vector<size_t>;

Tasks add(cuda::Scheduler& scheduler, const std::vector<Access>& accesses) {
  Tasks predecessors = scheduler.add(accesses);
  std::ranges::sort(predecessors);
  return predecessors;
}

TEST(Scheduler, BranchesPartAndMeetAgain) {
  cuda::Scheduler scheduler;
  EXPECT_EQ(add(scheduler, {{{0, 8}, true}}), Tasks{});
  EXPECT_EQ(add(scheduler, {{{0, 8}}, {{8, 8}, true}}), Tasks{0});
  EXPECT_EQ(add(scheduler, {{{0, 8}}, {{16, 8}, true}}), Tasks{0});
  EXPECT_EQ(add(scheduler, {{{0, 24}}, {{24, 8}, true}}), (Tasks{1, 2}));
  EXPECT_EQ(add(scheduler, {{{4, 1}, true}}), Tasks{3});
}

TEST(Scheduler, ATeamWaitsForWhatCameBeforeButNotForItself) {
  cuda::Scheduler scheduler;
  add(scheduler, {{{0, 8}}});
  EXPECT_EQ(add(scheduler, {{{0, 8}, true, 1}}), Tasks{0});
  EXPECT_EQ(add(scheduler, {{{0, 8}, true, 1}}), Tasks{0});
  EXPECT_EQ(add(scheduler, {{{0, 8}, true, 2}}), (Tasks{1, 2}));
}

bool conflict(const std::vector<Access>& first, const std::vector<Access>& second) {
  for (const Access& a : first) {
    for (const Access& b : second) {
      const bool overlap =
          std::max(a.range.address, b.range.address) <
          std::min(a.range.address + a.range.bytes, b.range.address + b.range.bytes);
      if (overlap && (a.writes || b.writes) && (a.team == 0 || a.team != b.team)) return true;
    }
  }
  return false;
}

TEST(Scheduler, OrdersEveryConflictWithNoEdgeToSpare) {
  Random random(1);
  for (size_t trial = 0; trial < 64; ++trial) {
    cuda::Scheduler scheduler(1 + trial % cuda::Scheduler::kMostChains);
    std::vector<std::vector<Access>> tasks(64);
    std::vector<uint64_t> ancestors(tasks.size());
    for (size_t task = 0; task < tasks.size(); ++task) {
      for (int64_t left = random.between(1, 3); left > 0; --left) {
        const bool writes = random.one_in(2);
        const auto pick = [&](int64_t most) {
          return static_cast<size_t>(random.between(0, most));
        };
        tasks[task].push_back({{pick(60), pick(6)}, writes, writes ? pick(2) : 0});
      }
      const Tasks predecessors = add(scheduler, tasks[task]);
      for (const size_t before : predecessors) ancestors[task] |= ancestors[before];
      for (const size_t before : predecessors) {
        ASSERT_FALSE(ancestors[task] >> before & 1);
        ancestors[task] |= uint64_t{1} << before;
      }
      for (size_t before = 0; before < task; ++before) {
        ASSERT_TRUE(!conflict(tasks[before], tasks[task]) || ancestors[task] >> before & 1);
      }
    }
  }
}

TEST(SharedStores, AreDisjointOnlyIfNoElementIsStoredTwice) {
  Random random(2);
  int proofs = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    Program program{.buffers = {{Buffer::Kind::Temporary, DType::Float32, 1000}}};
    std::map<int64_t, int> writers;
    bool is_disjoint = true;
    const int64_t pitch = random.between(4, 12);
    for (const int step : {0, 1}) {
      const int64_t rows = random.between(1, 4);
      const int64_t columns = random.between(1, 5);
      const int64_t first = 60 + random.between(0, 30);
      const int64_t down = random.one_in(4) ? random.between(-9, 9) : pitch;
      const int64_t across = random.between(-1, 2);
      const Dim offset = first + Dim::axis(0, rows) * down + Dim::axis(1, columns) * across;
      program.steps.push_back({Kernel{.outer = {rows, columns}, .stores = {{0, offset, 0}}}});
      for (int64_t at = 0; at < rows * columns; ++at) {
        const int64_t element = first + at / columns * down + at % columns * across;
        is_disjoint &= writers.try_emplace(element, step).first->second == step;
      }
    }
    const bool is_proved = cuda::SharedStores(program).disjoint({})[0];
    ASSERT_TRUE(is_disjoint || !is_proved) << str(program);
    proofs += is_proved ? 1 : 0;
  }
  EXPECT_GT(proofs, 1000);
}

/// Branches of different kinds, so that they cannot be merged, which fill one buffer.
Values inception(Leaves& g) {
  const Value image = relu(convolution(g, g.input({1, 8, 6, 6}), 32, {}));
  const Value joined = concat({convolution(g, image, 8, {}), convolution(g, image, 8, {3, 1}),
                               convolution(g, image, 8, {5, 2})},
                              1);
  return {convolution(g, joined, 8, {})};
}

TEST_F(Graphs, BranchesIntoOneConcatRunSideBySide) {
  const auto backend = new_backend();
  Model model(*backend, inception);
  for (int order = 0; order < 4; ++order) model.check();
  EXPECT_EQ(observed().nodes - observed().depth, 2);
  const bool has_pdl = cuda::list_gpus()[0].architecture >= 90;
  EXPECT_EQ(observed().programmatic_edges, has_pdl ? observed().edges : 0);
}

TEST_F(Graphs, SwitchesMakeAPlainChain) {
  set("HOTLOOP_CUDA", "no-branches,no-overlap");
  const auto backend = new_backend();
  Model(*backend, inception).check();
  EXPECT_EQ(observed().depth, observed().nodes);
  EXPECT_EQ(observed().edges, observed().nodes - 1);
  EXPECT_EQ(observed().programmatic_edges, 0);
}

TEST_F(Graphs, TheSyncSwitchWaitsAfterEachKernel) {
  set("HOTLOOP_CUDA", "sync");
  const auto backend = new_backend();
  Model(*backend, inception).check();
  EXPECT_EQ(counters.graph_launches, 0);
  EXPECT_GT(counters.host_waits, counters.kernels);
}

TEST_F(Graphs, ALoopTooLongForAGraphIsLaunchedKernelByKernel) {
  constexpr int64_t kTrips = (1 << 17) + 1;
  const auto backend = new_backend();
  Model model(*backend, [](Leaves& g) {
    const Dim iteration = g.iteration(kTrips);
    const Values state = begin_loop(iteration, {g.input(tensor_of(DType::Int32, {1}, {7}))});
    return end_loop(iteration, state, {state[0] + 2.0}, {});
  });
  EXPECT_EQ(model.run(model.feed())[0].elements<int32_t>()[0], 7 + 2 * kTrips);
  EXPECT_EQ(counters.graph_launches, 0);
  EXPECT_GE(counters.kernels, kTrips);
}

/// Fills one element more than its output has.
Program overflowing(int64_t count) {
  const Kernel fill{.outer = {count + 1},
                    .instructions = {{Instruction::Kind::Literal, DType::Float32}},
                    .stores = {{0, Dim::axis(0, count + 1), 0}}};
  return {.buffers = {{Buffer::Kind::Output, DType::Float32, count}},
          .outputs = {{0, {count}}},
          .steps = {{fill, {"Overflow"}}}};
}

TEST_F(Graphs, TheSwitchesNameAKernelThatWritesOutOfRange) {
  for (const auto& [switches, words] :
       {std::pair{"guard", "after the 8192 bytes of buffer 0, which step 0 (Overflow)"},
        {"sync", ">>> for Overflow"}}) {
    set("HOTLOOP_CUDA", switches);
    const auto backend = new_backend();
    EXPECT_TRUE(throws<DeviceError>([&] { backend->compile(overflowing(2048))->run({}); }, words));
  }
}

}  // namespace
}  // namespace hotloop::test
