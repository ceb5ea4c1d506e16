// What a call costs, and the routes that its inputs and results take.
#include <thread>

#include "cuda/driver/driver.hpp"
#include "hotloop/error.hpp"
#include "tests/cuda/fixture.hpp"

namespace hotloop::test {
namespace {

using namespace ir;
using Calls = OnGpu;
using CallsSeenByTheDriver = OnFakeGpu;

// Counts of floats that are, in turn: written straight to the host, copied by a kernel with a
// remainder, sent by several threads but fetched by the stream, and staged in chunks.
const Sizes kRouteSizes{5, 4099, 40001, 300007};

TEST_F(CallsSeenByTheDriver, AWarmCallIsOneLaunchAndOneWaitAndAllocatesNothing) {
  const auto backend = new_backend();
  Model model(*backend, doubled, {5});
  for (const int64_t size : kRouteSizes) {
    SCOPED_TRACE(size);
    const auto feed = model.feed({size});
    const auto held = model.run(feed);
    const fake::Observations before = observed();
    for (auto* counter :
         {&counters.binds, &counters.graph_launches, &counters.host_waits, &counters.kernels,
          &counters.allocations, &counters.bytes_in, &counters.bytes_out}) {
      *counter = 0;
    }
    model.expect_right(feed, model.run(feed));
    EXPECT_EQ(observed().waits - before.waits, 1);
    EXPECT_EQ(observed().allocations, before.allocations);
    EXPECT_EQ(counters.binds, 0);
    EXPECT_EQ(counters.graph_launches, 1);
    EXPECT_EQ(counters.host_waits, 1);
    EXPECT_EQ(counters.kernels, 1);
    EXPECT_EQ(counters.allocations, 0);
    EXPECT_EQ(counters.bytes_in, 4 * size);
    EXPECT_EQ(counters.bytes_out, 4 * size);
  }
}

TEST_F(Calls, EveryRouteCarriesTheRightBytesUnderEverySwitch) {
  for (const char* switches : {"", "no-mapping", "sync,guard"}) {
    set("HOTLOOP_CUDA", switches);
    const auto backend = new_backend({.threads = *switches == 's' ? 1 : 3});
    Model model(*backend, doubled, {5});
    for (const int64_t size : kRouteSizes) {
      SCOPED_TRACE(std::to_string(size) + " " + switches);
      model.check({size});
    }
  }
}

TEST_F(Calls, ManyPortsOfOddSizesShareTheMailbox) {
  const auto backend = new_backend();
  Model(*backend, [](Leaves& g) {
    Values outputs;
    for (int64_t port = 0; port < 18; ++port)
      outputs.push_back(g.input({4100 + port}, DType::UInt8));
    g.input({7});  // Nothing reads this one.
    return outputs;
  }).check();
}

TEST_F(Calls, ResultsOutliveLaterCallsAndTheBackEnd) {
  std::vector<Tensor> inputs;
  std::vector<Tensor> results;
  {
    const auto backend = new_backend();
    Model model(*backend, doubled, {5});
    for (const int64_t size : {5, 5, 20000, 20000, 20000}) {
      const auto feed = model.feed({size});
      inputs.push_back(feed.inputs[0]);
      results.push_back(model.run(feed)[0]);
    }
  }
  for (size_t call = 0; call < results.size(); ++call) {
    for (float& value : inputs[call].elements<float>()) value *= 2;
    EXPECT_TRUE(agree(results[call], inputs[call], 0));
  }
}

TEST_F(Calls, ResultsMayStayOnTheDeviceOrPinnedAndComeBackAsInputs) {
  const auto backend = new_backend();
  Model model(*backend, doubled, {5});
  for (const auto& [size, memory] :
       {std::pair{5, Memory::Device}, {300007, Memory::Device}, {300007, Memory::Host}}) {
    const auto feed = model.feed({size});
    const int64_t fetched = counters.bytes_out;
    const Tensor first = model.run(feed, {.placement = {&memory, 1}})[0];
    ASSERT_EQ(first.memory(), memory);
    EXPECT_EQ(counters.bytes_out - fetched, memory == Memory::Host ? 4 * size : 0);
    const auto second = model.run({feed.symbols, {first}});
    const Tensor copy = backend->to_host(first);
    model.expect_right(feed, {copy});
    model.expect_right({feed.symbols, {copy}}, second);
  }
}

TEST_F(Calls, TimingCoversEachPhase) {
  const auto backend = new_backend();
  Timing timing;
  Model(*backend, doubled, {5}).check({300007}, {.timing = &timing});
  EXPECT_GT(timing.copy_in, 0);
  EXPECT_GT(timing.compute, 0);
  EXPECT_GT(timing.copy_out, 0);
}

TEST_F(Calls, ABadIndexFailsItsOwnCallOnly) {
  const auto backend = new_backend();
  Model model(*backend, [](Leaves& g) {
    const Value table = g.input({4, 3});
    return Values{gather(table, 0, checked_indices(g.input({2}, DType::Int64, {-4, 3}), 4))};
  });
  const auto feed = model.feed();
  feed.inputs[1].elements<int64_t>()[1] = 4;
  EXPECT_TRUE(throws<InputError>([&] { model.run(feed); }, "out of range"));
  model.check();
}

TEST_F(Calls, ThreadsShareOneExecutable) {
  const auto backend = new_backend();
  Model model(*backend, doubled, {5});
  std::vector<Model::Feed> feeds;
  for (int64_t thread = 0; thread < 12; ++thread)
    feeds.push_back(model.feed({thread % 3 == 0 ? 40001 + thread : 9 + thread}));
  std::vector<std::jthread> threads;
  for (const Model::Feed& feed : feeds) {
    threads.emplace_back([&] {
      for (int call = 0; call < 3; ++call) model.expect_right(feed, model.run(feed));
    });
  }
}

TEST_F(CallsSeenByTheDriver, RunningOutOfMemoryIsReportedAndSurvived) {
  const auto backend = new_backend();
  Model model(*backend,
              [](Leaves& g) {
                return Values{broadcast_to(g.input({1}), {g.size(0), g.size(0)})};
              },
              {int64_t{1} << 17});
  EXPECT_TRUE(throws<DeviceError>([&] { model.run(model.feed({1 << 17})); }, "out of GPU memory"));
  Model(*backend, doubled, {5}).check({5});
}

TEST_F(Calls, AnUnknownSwitchIsRefused) {
  set("HOTLOOP_CUDA", "sync,variant=x");
  EXPECT_TRUE(throws<InputError>([&] { new_backend(); }, "\"variant=x\""));
}

TEST_F(Calls, AnAbsentGpuIsRefused) {
  EXPECT_TRUE(throws<DeviceError>([&] { cuda::make_backend(99, {}, counters); }, "no GPU 99"));
}

/// Each case is a new process, which loads the driver only after its variable is set.
TEST(Refusals, AnUnusableDriverOrCardIsExplained) {
  if (std::getenv("FAKE_CUDA_CARDS") == nullptr) GTEST_SKIP() << "no fake card is chosen";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto explain_with = [](const char* name, const char* value) {
    setenv(name, value, 1);
    std::fputs(cuda::why_unusable(0).c_str(), stderr);
    std::exit(0);
  };
  const testing::ExitedWithCode cleanly(0);
  EXPECT_EXIT(explain_with("FAKE_CUDA_VERSION", "12020"), cleanly, "CUDA 12.2.*version 550");
  EXPECT_EXIT(explain_with("FAKE_CUDA_CARDS", ""), cleanly, "no CUDA-capable device.*nvidia-smi");
  EXPECT_EXIT(explain_with("FAKE_CUDA_CARDS", "70"), cleanly, "is sm_70.*sm_75 or later");
  EXPECT_EXIT(explain_with("FAKE_CUDA_CARDS", "130"), cleanly,
              "cannot compile for sm_130; run `pip");
}

TEST(Refusals, TheDriverDecidesBetweenCuda12And13) {
  if (std::getenv("FAKE_CUDA_CARDS") == nullptr) GTEST_SKIP() << "no fake card is chosen";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto explain = [](const char* name, const char* value) {
    setenv(name, value, 1);
    try {
      cuda::open_toolkit_library("libabsent", "absent");
    } catch (const DeviceError& error) {
      std::fputs(error.what(), stderr);
    }
    std::exit(0);
  };
  const testing::ExitedWithCode cleanly(0);
  EXPECT_EXIT(explain("FAKE_CUDA_VERSION", "12040"), cleanly, "libabsent.so.12.*absent-cu12");
  EXPECT_EXIT(explain("FAKE_CUDA_VERSION", "13000"), cleanly, "libabsent.so.13.*install absent`");
  EXPECT_EXIT(explain("HOTLOOP_CUDA_MAJOR", "12"), cleanly, "libabsent.so.12");
}

TEST_F(Calls, ALibraryIsFoundInAToolkitOrAWheel) {
  const std::string any_library = cuda::list_libraries()[1].path;
  for (const auto& [variable, root, place] :
       {std::tuple{"CUDA_HOME", "toolkit", "toolkit/lib64"},
        {"PYTHONPATH", "packages", "packages/nvidia/cudnn/lib"},
        {"PATH", "venv/bin", "venv/lib/python3.12/site-packages/nvidia/cu13/lib"}}) {
    const std::string name = std::string("libin_") + variable + ".so";
    create_directories(folder / place);
    create_symlink(std::filesystem::absolute(any_library), folder / place / name);
    EXPECT_THROW(cuda::SharedLibrary(name, ""), DeviceError);
    set(variable, folder / root);
    EXPECT_NE(cuda::SharedLibrary(name, "").find("nvrtcVersion"), nullptr);
  }
}

TEST(Refusals, AMissingLibraryIsNamedWithItsRemedy) {
  EXPECT_TRUE(throws<DeviceError>([] { cuda::SharedLibrary("libabsent.so.1", "install it"); },
                                  "libabsent.so.1"));
}

}  // namespace
}  // namespace hotloop::test
