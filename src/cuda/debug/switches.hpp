// The environment variables that control the CUDA back end, as docs/debugging.md describes them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace hotloop::cuda {

/// How launches are put together into a graph.
struct Arrangement {
  bool branches = true;  ///< Independent steps run side by side.
  bool overlap = true;   ///< With PDL, a kernel starts while those before it finish.

  /// With `overlap`, small kernels ask for the same split between L1 cache and shared memory as
  /// the products do, since kernels with different splits cannot share a multiprocessor.
  bool carveout = true;

  bool operator==(const Arrangement&) const = default;
};

struct Switches {
  enum class Libraries : uint8_t { Raced, Always, Never };

  std::optional<int> acts_as;  ///< An architecture.
  bool sync = false;
  bool guard = false;
  bool strict = false;
  bool mapping = true;
  bool stall_patch = true;
  Arrangement arrangement;  ///< The most that is allowed.
  Libraries libraries = Libraries::Raced;
  std::optional<size_t> variant;
  std::string profile_file;

  /// Throws an InputError for a word that it does not know.
  static Switches from_environment();
};

}  // namespace hotloop::cuda
