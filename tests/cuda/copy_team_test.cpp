// The threads that copy large inputs.
#include "cuda/replay/copy_team.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <future>
#include <numeric>

namespace hotloop::test {
namespace {

using cuda::CopyTeam;

class Pages {
 public:
  explicit Pages(size_t bytes, uint32_t first_word = 0)
      : data(static_cast<std::byte*>(
            mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))),
        bytes(bytes) {
    auto* words = reinterpret_cast<uint32_t*>(data);
    std::iota(words, words + bytes / 4, first_word);
  }
  Pages(const Pages&) = delete;
  ~Pages() { munmap(data, bytes); }

  bool operator==(const Pages& other) const { return std::memcmp(data, other.data, bytes) == 0; }

  std::byte* const data;
  const size_t bytes;
};

/// Stops the first other thread that reads the pages, as if it had lost its core.
class Trap {
 public:
  explicit Trap(const Pages& pages) {
    pages_ = &pages;
    owner_ = std::this_thread::get_id();
    is_holding_ = is_released_ = false;
    previous_ = std::signal(SIGSEGV, on_fault);
    mprotect(pages.data, pages.bytes, PROT_NONE);
  }
  ~Trap() { std::signal(SIGSEGV, previous_); }

  static void release() { is_released_ = true; }

 private:
  static void on_fault(int /*signal*/) {
    if (std::this_thread::get_id() == owner_) {
      while (!is_holding_) std::this_thread::yield();
      mprotect(pages_->data, pages_->bytes, PROT_READ);
    } else {
      is_holding_ = true;
      while (!is_released_) std::this_thread::yield();
    }
  }

  static inline const Pages* pages_;
  static inline std::thread::id owner_;
  static inline std::atomic<bool> is_holding_;
  static inline std::atomic<bool> is_released_;
  void (*previous_)(int);
};

ptrdiff_t thread_count() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

TEST(CopyTeam, ProgressNamesOnlyBytesThatAreInPlace) {
  CopyTeam team(4);
  for (const size_t bytes : {12, 131'072, 602'116, 17'000'004}) {
    const Pages from(bytes, 1);
    const Pages to(bytes);
    size_t told = 0;
    CopyTeam::Job(team).copy(to.data, from.data, bytes, [&](size_t ready) {
      EXPECT_GT(ready, told);
      EXPECT_EQ(std::memcmp(to.data + told, from.data + told, ready - told), 0);
      told = ready;
    });
    EXPECT_EQ(told, bytes);
  }
}

TEST(CopyTeam, ASmallCopyStartsFewHelpers) {
  CopyTeam team(12);
  const Pages from(8 << 20, 1);
  const Pages to(from.bytes);
  const ptrdiff_t before = thread_count();
  CopyTeam::Job(team).copy(to.data, from.data, 200'000);
  EXPECT_LE(thread_count() - before, 1);
  CopyTeam::Job(team).copy(to.data, from.data, from.bytes);
  EXPECT_GT(thread_count() - before, 8);
}

TEST(CopyTeam, AHelperThatStopsHoldsUpNoCopyButTheEndOfItsJob) {
  CopyTeam team(2);
  const Pages from(1 << 20, 1);
  const Pages other(from.bytes, 2);
  const Pages to(from.bytes);
  const Pages other_to(from.bytes);
  const Trap trap(from);

  std::optional<CopyTeam::Job> job(std::in_place, team);
  job->copy(to.data, from.data, from.bytes);
  EXPECT_TRUE(to == from);
  CopyTeam::Job(team).copy(other_to.data, other.data, other.bytes);
  EXPECT_TRUE(other_to == other);

  auto ending = std::async(std::launch::async, [&] { job.reset(); });
  EXPECT_EQ(ending.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  Trap::release();
  ending.get();
  EXPECT_TRUE(to == from);
  EXPECT_TRUE(other_to == other);
}

}  // namespace
}  // namespace hotloop::test
