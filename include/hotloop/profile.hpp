// What Session::start_profile is asked to record, and what it did record.
#pragma once

#include <cstdint>

namespace hotloop {

struct ProfileOptions {
  /// Also records each kernel. Kernels then run one at a time, so calls are slower.
  bool kernels = false;

  /// The events that the ring holds. Beyond these, the oldest are dropped.
  int64_t capacity = 1 << 18;

  /// Calls to leave out first. Making the ring is a pause, after which a call finds caches cold.
  int64_t skip = 0;
};

struct ProfileSummary {
  int64_t events = 0;  ///< In the file.
  int64_t dropped = 0;
};

}  // namespace hotloop
