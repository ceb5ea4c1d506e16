// Tuning, profiling, and the libraries as rivals of hotloop's own kernels.
#include "cuda/tune/result_check.hpp"
#include "hotloop/error.hpp"
#include "tests/cuda/fixture.hpp"

namespace hotloop::test {
namespace {

using namespace ir;

size_t occurrences(const std::string& text, const std::string& words) {
  size_t count = 0;
  for (size_t at = 0; (at = text.find(words, at)) != std::string::npos; ++at) ++count;
  return count;
}

class Tuning : public OnGpu {
 protected:
  /// The variant and the kernels of each step, as a new session's profile gives them.
  std::string kernels_of_new_session(const Model::Build& build, const Call& call = {}) {
    set("HOTLOOP_PROFILE", folder / "profile");
    std::filesystem::remove(folder / "profile");
    const auto backend = new_backend();
    Model(*backend, build).check({}, call);
    report = contents_of(folder / "profile");
    std::istringstream rows(report.substr(report.find("step  runs")));
    std::string kernels;
    constexpr size_t kTimesWidth = 30;
    for (std::string row; std::getline(rows, row) && !row.empty();)
      kernels += row.substr(kTimesWidth) + "\n";
    return kernels;
  }

  std::string report;
};

Values equal_layers(Leaves& g) {
  Value x = g.input({8, 32});
  for (int layer = 0; layer < 3; ++layer) x = relu(linear(g, x, 32));
  return {x};
}

TEST_F(Tuning, EqualStepsRaceOnceAndLaterSessionsUseTheWinners) {
  set("HOTLOOP_CUDA", "strict");
  const std::string untuned = kernels_of_new_session(equal_layers);
  const std::string tuned = kernels_of_new_session(equal_layers, {.tune = true});
  EXPECT_EQ(occurrences(report, "and 2 like it"), 1) << report;
  EXPECT_GT(occurrences(report, " us  variant"), 1) << report;
  EXPECT_EQ(kernels_of_new_session(equal_layers), tuned);

  for (const auto& entry : std::filesystem::directory_iterator(folder / "cache/tuning-1")) {
    std::ofstream(entry.path(), std::ios::app) << "damage";
  }
  EXPECT_EQ(kernels_of_new_session(equal_layers), untuned);
}

TEST_F(Tuning, TunedSizesGetTheirWinnersEvenInARunOfNewOnes) {
  const auto build = [](Leaves& g) { return Values{linear(g, g.input({g.size(0), 32}), 32)}; };
  const auto tuner = new_backend();
  Model(*tuner, build, {20}).check({20}, {.tune = true});

  set("HOTLOOP_PROFILE", folder / "profile");
  const auto backend = new_backend();
  Model model(*backend, build, {20});
  for (int64_t rows = 30; rows >= 20; --rows) model.check({rows});
  report = contents_of(folder / "profile");
  EXPECT_EQ(occurrences(report, "step  runs"), 11);
  EXPECT_EQ(occurrences(report, "usual"), 10) << report;
}

TEST_F(Tuning, AStepInsideALoopIsRacedWithoutHarmToTheResult) {
  set("HOTLOOP_CUDA", "strict");
  kernels_of_new_session(
      [](Leaves& g) {
        const Dim iteration = g.iteration(3);
        const Values state = begin_loop(iteration, {g.input({1, 8, 3, 3})});
        return end_loop(iteration, state, {tanh(convolution(g, state[0], 8, {3, 1}))}, {});
      },
      {.tune = true});
  EXPECT_GT(occurrences(report, "race of step"), 0) << report;
}

TEST_F(Tuning, ACandidateThatWritesOtherValuesOrNothingIsRejected) {
  cuda::Runtime runtime{cuda::Device::get(0), counters, {}};
  const cuda::ContextScope scope(runtime.device.context());
  Leaves leaves({});
  const Value x = leaves.input({5000});
  const auto times = [&](double factor) {
    return lower({leaves.input_types(), {x * factor}}, new_backend()->target());
  };
  cuda::CompiledProgram program(times(2), runtime);
  program.upload();
  const std::vector<Tensor> inputs = leaves.make_inputs({});
  const cuda::ContextPool::Lease context = runtime.contexts.take();
  const cuda::TrialRun trial(program, {.inputs = inputs}, std::vector<size_t>(1), *context);
  cuda::ResultCheck check(program, 0, trial.task(0, {}, {}), trial, *context);
  const auto verify = [&](double factor) {
    cuda::Task task = cuda::CompiledProgram(times(factor), runtime).task(0, {}, {}, trial.layout());
    runtime.jit.load({&task, 1});
    check.verify(task);
  };
  EXPECT_NO_THROW(verify(2.001));
  EXPECT_TRUE(throws<Error>([&] { check.verify({}); }, "differs"));
  EXPECT_TRUE(throws<Error>([&] { verify(2.02); }, "by 1.0e-02"));
}

class Libraries : public Tuning {
 protected:
  void SetUp() override {
    Tuning::SetUp();
    for (const cuda::LibraryInfo& library : cuda::list_libraries()) {
      if (library.version.empty()) GTEST_SKIP() << library.name << " was not found";
    }
    set("HOTLOOP_CUDA", "libraries,guard");
  }
};

TEST_F(Libraries, TakeABiasAndReluIntoTheirOwnCall) {
  const std::string products = kernels_of_new_session(equal_layers);
  EXPECT_EQ(occurrences(products, "cuBLASLt plan 0 |"), 3) << products;

  const std::string convolutions = kernels_of_new_session([](Leaves& g) {
    const Value image = relu(convolution(g, g.input({1, 32, 7, 6}), 32, {3, 1, 2}));
    return Values{pool(ScalarOp::Max, convolution(g, image, 16, {3, 2, 1, 2}), {2})};
  });
  EXPECT_EQ(occurrences(convolutions, "cuDNN algorithm 1 |"), 2) << convolutions;
}

TEST_F(Libraries, LeaveOtherEpiloguesToAKernel) {
  const std::string kernels = kernels_of_new_session([](Leaves& g) {
    const Value batched = matmul(g.input({3, 5, 8}), g.input({3, 8, 12}));
    const Value transposed = matmul(swap_axes(g.input({16, 4}), 0, 1), g.weights({16, 7}));
    const Value halves =
        matmul(g.input({4, 16}, DType::Float16), g.weights({16, 8}, DType::Float16));
    return Values{tanh(batched), tanh(transposed), tanh(halves),
                  gelu(convolution(g, g.input({1, 32, 4, 5}), 8, {3, 1}))};
  });
  EXPECT_EQ(occurrences(kernels, "cuBLASLt plan 0 + "), 3) << kernels;
  EXPECT_EQ(occurrences(kernels, "cuDNN algorithm 1 + "), 1) << kernels;
}

TEST_F(Libraries, AreNotUsedUnasked) {
  set("HOTLOOP_CUDA", "");
  EXPECT_EQ(occurrences(kernels_of_new_session(equal_layers), "cuBLASLt"), 0);
}

}  // namespace
}  // namespace hotloop::test
