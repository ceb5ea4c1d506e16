// Whatever happens to the disk cache, an entry is right or absent.
#include "cuda/jit/disk_cache.hpp"

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>

namespace hotloop::cuda {
namespace {

namespace fs = std::filesystem;

constexpr uid_t kNobody = 65534;
constexpr Digest kKey{1};
constexpr Digest kKeyThatTrims{0};

class OnDisk : public testing::Test {
 protected:
  OnDisk() { setenv(kVariable, root.c_str(), 1); }

  ~OnDisk() override {
    before_ != nullptr ? setenv(kVariable, saved_.c_str(), 1) : unsetenv(kVariable);
    fs::remove_all(folder);
  }

  static fs::path new_folder() {
    std::string pattern = testing::TempDir() + "hotloop-XXXXXX";
    return mkdtemp(pattern.data());
  }

  fs::path path_of(const Digest& key) const { return section / str(key); }
  int64_t files() const { return std::distance(fs::directory_iterator(section), {}); }

  /// Starts a process that exits with 0 if `check` holds.
  static void start(const std::function<bool()>& check) {
    if (fork() == 0) _exit(check() ? 0 : 1);
  }

  static int next_status() {
    int status = -1;
    wait(&status);
    return status;
  }

  /// Writing past this size raises SIGXFSZ or, if that is ignored, fails as on a full disk.
  static void limit_files_to(rlim_t bytes) {
    const rlimit none{};
    const rlimit most{bytes, bytes};
    setrlimit(RLIMIT_CORE, &none);
    setrlimit(RLIMIT_FSIZE, &most);
  }

  static void age(const fs::path& path) {
    fs::last_write_time(path, fs::last_write_time(path) - std::chrono::hours(1));
  }

  const fs::path folder = new_folder();
  const fs::path root = folder / "cache";
  const fs::path section = root / "section-1";
  const std::string contents = std::string(1000, 'x');

 private:
  static constexpr const char* kVariable = "HOTLOOP_CACHE_DIR";
  const char* before_ = std::getenv(kVariable);
  std::string saved_ = before_ != nullptr ? before_ : "";
};

TEST_F(OnDisk, NobodyElseMayReadOrWrite) {
  const mode_t mask = umask(0);
  DiskCache("section-1").store(kKey, contents);
  umask(mask);
  for (const fs::path& path : {root, section, path_of(kKey)}) {
    EXPECT_EQ(fs::status(path).permissions() & ~fs::perms::owner_all, fs::perms::none) << path;
  }
}

TEST_F(OnDisk, AnotherUsersEntryIsNotTrusted) {
  const DiskCache cache("section-1");
  cache.store(kKey, contents);
  ASSERT_EQ(cache.load(kKey), contents);
  if (chown(path_of(kKey).c_str(), kNobody, kNobody) != 0) GTEST_SKIP() << "this needs root";
  EXPECT_EQ(cache.load(kKey), std::nullopt);
}

TEST_F(OnDisk, OnlyAFileWithItsOwnKeyAndVersionIsAnEntry) {
  const DiskCache cache("section-1");
  cache.store(kKey, contents);
  EXPECT_EQ(DiskCache("section-2").load(kKey), std::nullopt);
  fs::copy_file(path_of(kKey), path_of({2}));
  fs::create_directory(path_of({3}));
  ASSERT_EQ(mkfifo(path_of({4}).c_str(), S_IRWXU), 0);
  for (const uint64_t key : {2, 3, 4}) {
    EXPECT_EQ(cache.load({key}), std::nullopt);
    cache.store({key}, contents);
  }
  EXPECT_EQ(files(), 4);
}

TEST_F(OnDisk, AReadOnlyFolderStillServes) {
  fs::permissions(folder, fs::perms::all);
  start([&] {
    if (geteuid() == 0 && seteuid(kNobody) != 0) return false;  // Root may write anywhere.
    const DiskCache cache("section-1");
    cache.store(kKey, contents);
    fs::permissions(section, fs::perms::owner_write, fs::perm_options::remove);
    cache.store(kKeyThatTrims, contents);
    fs::permissions(section, fs::perms::owner_all);
    return cache.load(kKey) == contents && !cache.load(kKeyThatTrims);
  });
  EXPECT_EQ(next_status(), 0);
}

TEST_F(OnDisk, AFullDiskKeepsTheOldEntryAndNoDraft) {
  const DiskCache cache("section-1");
  cache.store(kKey, "old");
  start([&] {
    static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
    limit_files_to(500);
    cache.store(kKey, contents);
    return true;
  });
  EXPECT_EQ(next_status(), 0);
  EXPECT_EQ(cache.load(kKey), "old");
  EXPECT_EQ(files(), 1);
}

TEST_F(OnDisk, AKilledWritersDraftIsNeverReadAndIsTrimmed) {
  const DiskCache cache("section-1", 1200);
  start([&] {
    limit_files_to(500);
    cache.store(kKey, contents);
    return true;
  });
  EXPECT_EQ(WTERMSIG(next_status()), SIGXFSZ);
  ASSERT_EQ(files(), 1);
  EXPECT_EQ(cache.load(kKey), std::nullopt);

  age(*fs::directory_iterator(section));
  cache.store(kKeyThatTrims, contents);
  EXPECT_EQ(files(), 1);
  EXPECT_EQ(cache.load(kKeyThatTrims), contents);
}

TEST_F(OnDisk, EightProcessesNeverSeeHalfAnEntry) {
  const DiskCache cache("section-1");
  const std::string large(100'000, 'x');
  for (int process = 0; process < 8; ++process) {
    start([&] {
      for (uint64_t round = 0; round < 40; ++round) {
        cache.store({round % 4}, large);
        if (cache.load({round % 4}) != large) return false;
      }
      return true;
    });
  }
  for (int process = 0; process < 8; ++process) EXPECT_EQ(next_status(), 0);
  EXPECT_EQ(files(), 4);
}

TEST_F(OnDisk, TheOldestEntriesGoWhenTheFolderIsFullButNothingElse) {
  const DiskCache cache("section-1", 2500);
  cache.store(kKey, contents);
  std::ofstream(section / "notes.txt") << contents;
  age(path_of(kKey));
  age(section / "notes.txt");
  cache.store({2}, contents);
  cache.store(kKeyThatTrims, contents);
  EXPECT_EQ(cache.load(kKey), std::nullopt);
  EXPECT_EQ(cache.load({2}), contents);
  EXPECT_EQ(cache.load(kKeyThatTrims), contents);
  EXPECT_TRUE(fs::exists(section / "notes.txt"));
}

}  // namespace
}  // namespace hotloop::cuda
