// Kernels, constants and bindings are each made once, and let go of in the end.
#include "cuda/driver/device.hpp"
#include "tests/cuda/fixture.hpp"

namespace hotloop::test {
namespace {

using namespace ir;

class Caches : public OnFakeGpu {
 protected:
  /// In a new session.
  int64_t compilations_to_run(const Model::Build& build) {
    const int64_t before = observed().compilations;
    const auto backend = new_backend();
    Model(*backend, build, {5}).check({5});
    return observed().compilations - before;
  }
};

TEST_F(Caches, ALaterSessionCompilesNothing) {
  EXPECT_GT(compilations_to_run(doubled), 0);
  EXPECT_EQ(compilations_to_run(doubled), 0);
}

TEST_F(Caches, AnotherArchitectureHasItsOwnKernels) {
  const int64_t kernels = compilations_to_run(doubled);
  set("HOTLOOP_PORTABLE", "1");
  EXPECT_EQ(compilations_to_run(doubled), cuda::list_gpus()[0].architecture == 90 ? kernels : 0);
}

TEST_F(Caches, DamagedEntriesAreCompiledAgainAndReplaced) {
  const int64_t kernels = compilations_to_run(doubled);
  const std::vector<std::function<void(std::string&)>> damages{
      [](std::string& bytes) { bytes.clear(); },
      [](std::string& bytes) { bytes.resize(bytes.size() / 2); },
      [](std::string& bytes) { bytes[bytes.size() / 2] ^= 1; },
      [](std::string& bytes) { bytes[0] ^= 1; }};
  for (const auto& damage : damages) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
      if (!entry.is_regular_file()) continue;
      std::string bytes = contents_of(entry.path());
      damage(bytes);
      std::ofstream(entry.path()) << bytes;
    }
    EXPECT_EQ(compilations_to_run(doubled), kernels);
    EXPECT_EQ(compilations_to_run(doubled), 0);
  }
}

TEST_F(Caches, AFolderThatCannotBeMadeOnlyCostsTime) {
  std::ofstream(folder / "file") << "in the way";
  set("HOTLOOP_CACHE_DIR", folder / "file" / "cache");
  const int64_t kernels = compilations_to_run(doubled);
  EXPECT_EQ(compilations_to_run(doubled), kernels);

  const auto backend = new_backend();
  Model(*backend, doubled, {5}).check({5});
  const int64_t before = observed().compilations;
  Model(*backend, doubled, {5}).check({5});
  EXPECT_EQ(observed().compilations, before);
}

TEST_F(Caches, ProgramsShareTheirWeightsUntilTheLastIsGone) {
  const auto build = [](Leaves& g) { return Values{g.input({1000}) + g.weights({1000})}; };
  const auto backend = new_backend();
  std::optional<Model> first(std::in_place, *backend, build);
  first->check();
  const int64_t in_use = observed().device_bytes;
  std::optional<Model> second(std::in_place, *backend, build);
  second->check();
  EXPECT_EQ(observed().device_bytes, in_use);

  first.reset();
  second->check();
  second.reset();
  EXPECT_EQ(in_use - observed().device_bytes, 4096);
  Model(*backend, build).check();
}

TEST_F(Caches, TheLeastRecentlyUsedBindingsAreDropped) {
  const auto backend = new_backend();
  Model model(*backend, doubled, {5});
  const int64_t graphs = observed().graphs;
  constexpr int64_t kLargest = 300;
  for (int64_t size = kLargest; size > 1; --size) {
    model.check({kLargest});
    model.check({size});
  }
  EXPECT_EQ(counters.binds, kLargest - 1);
  EXPECT_LE(observed().graphs - graphs, 128);
  model.check({kLargest - 1});
  EXPECT_EQ(counters.binds, kLargest);
}

TEST_F(Caches, SizesThatNeverRepeatMoveOneGraphOnAndThoseThatComeBackKeepTheirOwn) {
  const auto build = [](Leaves& g) {
    const ir::Value fixed = linear(g, g.input({2, 16}), 16);
    const ir::Value grown = ir::concat({g.input({g.size(0), 16}), fixed}, 0);
    return Values{grown, linear(g, relu(grown), 8), fixed * 2.0};
  };
  const auto backend = new_backend();
  Model model(*backend, build, {300});
  model.check({300});
  const auto graphs_made_for = [&](int64_t first, int64_t end) {
    const int64_t before = observed().instantiations;
    for (int64_t size = first; size < end; ++size) model.check({size});
    return observed().instantiations - before;
  };
  EXPECT_LT(graphs_made_for(2, 200), 20);
  EXPECT_EQ(counters.binds, 199);
  EXPECT_EQ(graphs_made_for(150, 170), 20);
  EXPECT_EQ(graphs_made_for(150, 170), 0);
}

TEST_F(Caches, ACycleOfSizesThatIsTooLongToKeepStillKeepsMostOfThem) {
  const auto backend = new_backend();
  Model model(*backend, doubled, {5});
  constexpr int64_t kSizes = 150;
  const auto cycle = [&] {
    for (int64_t size = 1000; size < 1000 + kSizes; ++size) model.check({size});
  };
  model.check({10000});  // An arena that grew later would drop every binding.
  cycle();
  cycle();
  const int64_t binds = counters.binds;
  const int64_t graphs = observed().instantiations;
  cycle();
  EXPECT_LE(counters.binds - binds, kSizes - 120);
  EXPECT_LE(observed().instantiations - graphs, 3);
}

TEST_F(Caches, ANewSizeTakesTheKernelsOfAnEarlierOneAndAlwaysTheSame) {
  const auto backend = new_backend();
  Model model(*backend,
              [](Leaves& g) {
                return Values{linear(g, g.input({g.size(0), 512}), 64)};
              },
              {40});
  model.check({40});
  const int64_t compiled = counters.kernel_compiles;
  const Model::Feed feed = model.feed({70});
  const Tensor first = model.run(feed)[0];
  model.expect_right(feed, {first});
  EXPECT_EQ(counters.kernel_compiles, compiled);
  backend->trim();
  EXPECT_EQ(values_of(model.run(feed)[0]), values_of(first));
}

TEST_F(Caches, AnArenaThatGrowsLeavesNoGraphPointingAtTheOldOne) {
  const auto backend = new_backend();
  Model small(*backend, two_layers, {5});
  Model large(*backend, doubled, {5});
  small.check({5});
  large.check({100000});
  small.check({5});
  EXPECT_EQ(counters.binds, 3);
}

TEST_F(Caches, APoolOfResultsKeepsWithinItsLimits) {
  const cuda::ContextScope scope(cuda::Device::get(0).context());
  constexpr size_t kBlock = 4096;
  const int64_t before = observed().pinned_bytes;
  cuda::ResultPool pool(Memory::Host, 2 * kBlock, 5 * kBlock);
  std::vector<std::shared_ptr<void>> held;
  while (held.size() < 9 && (held.empty() || held.back()))
    held.push_back(pool.take(kBlock - 1, counters));
  EXPECT_EQ(held.size(), 6);
  held.clear();
  EXPECT_EQ(observed().pinned_bytes - before, 2 * kBlock);
  EXPECT_NE(pool.take(kBlock, counters), nullptr);
  EXPECT_EQ(counters.allocations, 5);
}

TEST_F(Caches, ASessionLeavesNothingBehind) {
  const fake::Observations before = observed();
  compilations_to_run(two_layers);
  for (const auto live :
       {&fake::Observations::device_bytes, &fake::Observations::pinned_bytes,
        &fake::Observations::modules, &fake::Observations::streams, &fake::Observations::graphs}) {
    EXPECT_EQ(observed().*live, before.*live);
  }
}

}  // namespace
}  // namespace hotloop::test
