// The kernel arguments that depend on a bounded size. Kernels read these from a table in device
// memory, which each call fills, so one graph serves every value of the size.
#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "ir/dim.hpp"

namespace hotloop::cuda {

/// How a kernel wants a size: as a number, or as prelude.cuh's Divisor.
enum class SizeForm : uint8_t { Number, Divisor };

/// The 8 bytes of an argument. A kernel that wants an int reads the first 4.
uint64_t encode_size(SizeForm form, int64_t value);

/// One program's table. Safe to use from several threads at once.
class LiveSizes {
 public:
  static constexpr size_t kMostBytes = 64 << 10;

  /// Where the value lies in the table, in bytes. An entry keeps its place.
  size_t offset_of(SizeForm form, const ir::Dim& value);

  /// The table for one call.
  std::vector<uint64_t> values_at(std::span<const int64_t> symbols) const;

 private:
  struct Entry {
    SizeForm form;
    ir::Dim value;
  };

  mutable std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace hotloop::cuda
