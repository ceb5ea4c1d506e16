#include "cuda/jit/disk_cache.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <map>

#include "base/cache_folder.hpp"
#include "base/private_file.hpp"

namespace hotloop::cuda {
namespace {

constexpr uint64_t kStoresBetweenTrims = 128;

/// The first line of an entry. It covers the key too, so a file under the wrong name is refused.
std::string checksum_of(const Digest& key, std::string_view contents) {
  return str(key) + str(digest_of(contents)) + "\n";
}

}  // namespace

std::string str(const Digest& digest) {
  return fmt::format("{:016x}{:016x}", digest.high, digest.low);
}

DiskCache::DiskCache(std::string_view section, size_t most_bytes)
    : folder_(cache_folder()), most_bytes_(most_bytes) {
  if (!folder_.empty()) folder_ = fmt::format("{}/{}", folder_, section);
}

std::string DiskCache::path_of(const Digest& key) const { return folder_ + "/" + str(key); }

bool DiskCache::exists() const {
  std::error_code ignored;
  return std::filesystem::exists(folder_, ignored);
}

std::optional<std::string> DiskCache::load(const Digest& key) const {
  if (folder_.empty()) return std::nullopt;
  std::optional<std::string> contents = read_private_file(path_of(key));
  if (!contents) return std::nullopt;
  const std::string checksum = contents->substr(0, contents->find('\n') + 1);
  if (checksum != checksum_of(key, contents->erase(0, checksum.size()))) return std::nullopt;
  return contents;
}

void DiskCache::store(const Digest& key, std::string_view contents) const {
  if (folder_.empty()) return;
  write_private_file(path_of(key), checksum_of(key, contents).append(contents));
  if (key.low % kStoresBetweenTrims == 0) trim();
}

void DiskCache::trim() const {
  namespace fs = std::filesystem;
  std::error_code ignored;
  std::multimap<fs::file_time_type, fs::path, std::greater<>> newest_first;
  for (fs::directory_iterator entry(folder_, ignored), end; entry != end;
       entry.increment(ignored)) {
    if (!is_cache_entry(*entry)) continue;
    newest_first.emplace(entry->last_write_time(ignored), entry->path());
  }
  size_t bytes = 0;
  for (const auto& [time, path] : newest_first) {
    std::error_code gone;
    const size_t size = fs::file_size(path, gone);
    if (!gone && (bytes += size) > most_bytes_) fs::remove(path, ignored);
  }
}

}  // namespace hotloop::cuda
