// Copies of NVRTC, and what they leave of the process. These need the library, but no GPU.
#include "cuda/jit/nvrtc_pool.hpp"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <set>

#include "base/share_out.hpp"
#include "hotloop/error.hpp"

namespace hotloop::test {
namespace {

using Taken = std::vector<std::shared_ptr<const cuda::Nvrtc>>;

class NvrtcCopies : public testing::Test {
 protected:
  void SetUp() override {
    try {
      cuda::nvrtc();
    } catch (const DeviceError& error) {
      GTEST_SKIP() << error.what();
    }
  }

  Taken take(size_t count) {
    Taken taken;
    while (taken.size() < count) taken.push_back(pool_.take());
    return taken;
  }

  static size_t copies_in(const Taken& taken) {
    return std::set(taken.begin(), taken.end()).size();
  }

  static std::string compile(const cuda::Nvrtc& nvrtc) {
    return nvrtc.compile(
        {"one", "extern \"C\" __global__ void one(int* x) { *x = 1; }", {"-arch=sm_80"}});
  }

 private:
  cuda::NvrtcPool pool_{12};
};

TEST_F(NvrtcCopies, AreMadeOnlyForACrowdAndLeaveWithIt) {
  const auto open_files = [] {
    return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd"));
  };
  const auto before = open_files();
  EXPECT_EQ(copies_in(take(4)), 1);
  EXPECT_EQ(copies_in(take(5)), 2);
  EXPECT_EQ(copies_in(take(40)), 3);
  EXPECT_EQ(open_files(), before);
}

TEST_F(NvrtcCopies, GiveTheSameCodeAndLeaveSignalsAsTheyWere) {
  struct sigaction own = {};
  own.sa_sigaction = [](int, siginfo_t*, void*) {};
  own.sa_flags = SA_SIGINFO;
  struct sigaction usual = {};
  sigaction(SIGINT, &own, &usual);

  const Taken taken = take(12);
  std::vector<std::string> cubins(taken.size());
  share_out(taken.size(), taken.size(), [&](size_t i) { cubins[i] = compile(*taken[i]); });

  struct sigaction left = {};
  sigaction(SIGINT, &usual, &left);
  EXPECT_EQ(left.sa_sigaction, own.sa_sigaction);
  EXPECT_EQ(left.sa_flags & (SA_SIGINFO | SA_RESTART), SA_SIGINFO);
  EXPECT_EQ(cubins, std::vector(taken.size(), compile(cuda::nvrtc())));
}

TEST_F(NvrtcCopies, AreDoneWithoutWhereFilesMustBeSmall) {
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{1 << 20, usual.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  const Taken taken = take(12);
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_EQ(copies_in(taken), 1);
}

}  // namespace
}  // namespace hotloop::test
