// Small files that outlive the process: compiled kernels and the results of tuning.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/hash.hpp"

namespace hotloop::cuda {

/// Never throws: an entry that is missing, damaged or cannot be written is merely not cached.
/// Any number of threads and processes may use one folder at once.
class DiskCache {
 public:
  /// The folder `section` under HOTLOOP_CACHE_DIR, or else under the user's cache folder. A
  /// section's name carries the version of its format. Now and then, the oldest entries beyond
  /// `most_bytes` are removed.
  explicit DiskCache(std::string_view section, size_t most_bytes = size_t{1} << 30);

  /// Whether anything has been stored.
  bool exists() const;

  std::optional<std::string> load(const Digest& key) const;
  void store(const Digest& key, std::string_view contents) const;

 private:
  std::string path_of(const Digest& key) const;
  void trim() const;

  std::string folder_;  ///< Empty if the user has no home.
  size_t most_bytes_;
};

inline Digest digest_of(std::string_view text) {
  return hotloop::digest_of(text.data(), text.size());
}

/// As 32 hexadecimal digits.
std::string str(const Digest& digest);

}  // namespace hotloop::cuda
