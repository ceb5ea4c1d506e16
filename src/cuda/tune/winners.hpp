// What tuning has found, for this session and for later processes.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "cuda/jit/disk_cache.hpp"

namespace hotloop::cuda {

/// Safe to use from several threads at once.
class Winners {
 public:
  /// False if nothing was ever tuned, so that keys need not be worked out.
  bool may_have_any() const;

  std::optional<std::string> find(const Digest& key) const;
  void store(const Digest& key, const std::string& winner);

 private:
  DiskCache files_{"tuning-1"};
  mutable std::mutex mutex_;
  std::map<Digest, std::string> own_;  ///< These hold even if the files cannot be written.
};

}  // namespace hotloop::cuda
