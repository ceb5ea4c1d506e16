// What a GPU has. Emitters and cost models ask for these, never for a generation.
#pragma once

#include <cstddef>
#include <cstdint>

namespace hotloop::cuda {

struct Capabilities {
  int architecture;  ///< What kernels are compiled for: 75, 80, 90, 120...
  int multiprocessors;
  size_t shared_bytes;  ///< The most that one block may have.
  int threads = 2048;   ///< That one multiprocessor holds at once.

  bool mma = false;         ///< `mma.sync` for TF32 and bfloat16. All have it for half and int8.
  bool float8 = false;      ///< Tensor cores take float8.
  bool wgmma = false;       ///< Products by whole warpgroups. They need sm_90a.
  bool async_copy = false;  ///< `cp.async`.
  bool tma = false;         ///< The tensor memory accelerator, which copies whole tiles.
  bool clusters = false;    ///< With mbarriers, and stores to other blocks' shared memory.
  bool pdl = false;         ///< Programmatic dependent launch.

  size_t reserved_bytes = 1024;  ///< Of a multiprocessor's shared memory, for each block.

  /// The card's own `shared_bytes`, which is more where it acts as a smaller card.
  size_t own_shared_bytes = shared_bytes;

  /// How many sums a multiprocessor's `mma.sync` takes through 128 bytes of depth in a cycle.
  double mma_rate = 16;

  bool operator==(const Capabilities&) const = default;

  /// The most shared memory that each of so many blocks on one multiprocessor may have.
  size_t shared_bytes_each(size_t blocks) const {
    return (shared_bytes + reserved_bytes) / blocks - reserved_bytes;
  }

  int64_t resident_threads() const { return int64_t{multiprocessors} * threads; }
};

/// Has only what every supported card since sm_80 has.
inline constexpr int kPortableArchitecture = 86;

/// From the table of compute capabilities in NVIDIA's programming guide.
constexpr Capabilities capabilities_of(int architecture, int multiprocessors) {
  const bool is_large = architecture == 90 || architecture / 10 == 10 || architecture / 10 == 11;
  const bool is_a100 = architecture == 80;
  const bool is_turing = architecture < 80;
  return {
      .architecture = architecture,
      .multiprocessors = multiprocessors,
      .shared_bytes = size_t{is_large    ? 227U
                             : is_a100   ? 163U
                             : is_turing ? 64U
                                         : 99U}
                      << 10,
      .threads = is_large || is_a100 ? 2048
                 : is_turing         ? 1024
                                     : 1536,
      .mma = !is_turing,
      .float8 = architecture >= 89,
      .wgmma = architecture == 90,
      .async_copy = !is_turing,
      .tma = architecture >= 90,
      .clusters = architecture >= 90,
      .pdl = architecture >= 90,
      .reserved_bytes = is_turing ? 0U : 1024U,
      // Gaming cards add in float32 at half the rate of their server twins, so theirs is a mean.
      .mma_rate = is_large || is_a100 ? 16.0
                  : is_turing         ? 8.0
                                      : 6.0};
}

}  // namespace hotloop::cuda
