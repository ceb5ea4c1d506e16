#include "cuda/tune/winners.hpp"

namespace hotloop::cuda {

bool Winners::may_have_any() const {
  const std::lock_guard lock(mutex_);
  return !own_.empty() || files_.exists();
}

std::optional<std::string> Winners::find(const Digest& key) const {
  const std::lock_guard lock(mutex_);
  const auto found = own_.find(key);
  return found != own_.end() ? found->second : files_.load(key);
}

void Winners::store(const Digest& key, const std::string& winner) {
  const std::lock_guard lock(mutex_);
  own_[key] = winner;
  files_.store(key, winner);
}

}  // namespace hotloop::cuda
