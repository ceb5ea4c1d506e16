// Runs graphs on the CUDA back end, each test with a disk cache of its own.
#pragma once

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>

#include "cuda/backend.hpp"
#include "ir/evaluate.hpp"
#include "program/lower.hpp"
#include "tests/fake_cuda/observations.hpp"
#include "tests/support/every_backend.hpp"
#include "tests/support/layers.hpp"

namespace hotloop::test {

/// A graph, compiled for a back end that must outlive it.
class Model {
 public:
  using Build = std::function<ir::Values(Leaves&)>;

  Model(Backend& backend, const Build& build, const Sizes& hints = {})
      : leaves_(hints), outputs_(build(leaves_)) {
    executable_ = backend.compile(lower({leaves_.input_types(), outputs_}, backend.target()));
  }

  struct Feed {
    std::vector<int64_t> symbols;
    std::vector<Tensor> inputs;
  };

  Feed feed(const Sizes& sizes = {}) {
    EXPECT_TRUE(leaves_.admits(sizes));
    return {leaves_.symbols_for(sizes), leaves_.make_inputs(sizes)};
  }

  /// `call` gives all but the symbols and the inputs.
  std::vector<Tensor> run(const Feed& feed, Call call = {}) const {
    call.symbols = feed.symbols;
    call.inputs = feed.inputs;
    return executable_->run(call);
  }

  void expect_right(const Feed& feed, const std::vector<Tensor>& results) const {
    const std::vector<Tensor> expected = ir::evaluate(outputs_, feed.inputs, feed.symbols);
    ASSERT_EQ(results.size(), expected.size());
    for (size_t i = 0; i < results.size(); ++i) {
      EXPECT_TRUE(agree(results[i], expected[i], 5e-3)) << "in output " << i;
    }
  }

  void run_into(const Feed& feed, const Tensor& result) const {
    const Memory memory = result.memory();
    executable_->run_into({feed.symbols, feed.inputs, {&memory, 1}}, {&result, 1});
  }

  void check(const Sizes& sizes = {}, const Call& call = {}) {
    const Feed given = feed(sizes);
    expect_right(given, run(given, call));
  }

 private:
  Leaves leaves_;
  ir::Values outputs_;
  std::unique_ptr<Executable> executable_;
};

/// Skips the test if there is no GPU, real or fake.
class OnGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string reason = cuda::why_unusable(0); !reason.empty()) {
      if (std::getenv("HOTLOOP_REQUIRE_GPU") != nullptr) FAIL() << reason;
      GTEST_SKIP() << reason;
    }
    std::string pattern = testing::TempDir() + "hotloop-XXXXXX";
    folder = mkdtemp(pattern.data());
    set("HOTLOOP_CACHE_DIR", folder / "cache");
    set("HOTLOOP_CUDA", "");
    set("HOTLOOP_PORTABLE", "0");
    set("HOTLOOP_AS", "");
  }

  void TearDown() override {
    for (const auto& [name, value] : saved_) {
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
    }
    if (!folder.empty()) std::filesystem::remove_all(folder);
  }

  /// Sets an environment variable until the test ends.
  void set(const std::string& name, const std::string& value) {
    const char* before = std::getenv(name.c_str());
    saved_.try_emplace(name, before != nullptr ? std::optional<std::string>(before) : std::nullopt);
    setenv(name.c_str(), value.c_str(), 1);
  }

  std::unique_ptr<Backend> new_backend(const Options& options = {.threads = 3}) {
    return cuda::make_backend(0, options, counters);
  }

  static std::string contents_of(const std::filesystem::path& path) {
    std::ifstream file(path);
    return {std::istreambuf_iterator<char>(file), {}};
  }

  Counters counters;
  std::filesystem::path folder;

 private:
  std::map<std::string, std::optional<std::string>> saved_;
};

/// One of the fake driver's own functions. Null if the driver is real.
template <class Function>
Function* from_the_fake(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name));
}

inline auto observer() {
  return from_the_fake<decltype(fake_cuda_observations)>("fake_cuda_observations");
}

/// For tests that look into the driver, which they can only if it is the fake.
class OnFakeGpu : public OnGpu {
 protected:
  void SetUp() override {
    OnGpu::SetUp();
    if (!IsSkipped() && !HasFailure() && observer() == nullptr) GTEST_SKIP() << "the GPU is real";
  }

  static fake::Observations observed() { return observer()(); }
};

/// Succeeds if `action` throws an `Exception` whose message holds `words`.
template <class Exception>
testing::AssertionResult throws(const std::function<void()>& action, std::string_view words) {
  try {
    action();
  } catch (const Exception& error) {
    if (std::string_view(error.what()).find(words) != std::string_view::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "the message is: " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

inline ir::Values doubled(Leaves& g) { return {g.input({g.size(0)}) * 2.0}; }

inline ir::Values two_layers(Leaves& g) {
  return {linear(g, relu(linear(g, g.input({g.size(0), 16}), 16)), 8)};
}

}  // namespace hotloop::test
