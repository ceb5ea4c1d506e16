#include "cuda/emit/live_sizes.hpp"

#include <algorithm>
#include <bit>

#include "base/fail.hpp"

namespace hotloop::cuda {

uint64_t encode_size(SizeForm form, int64_t value) {
  if (form == SizeForm::Number) return static_cast<uint64_t>(value);
  const auto divisor = static_cast<uint64_t>(std::clamp<int64_t>(value, 1, INT32_MAX));
  const auto shift = static_cast<uint64_t>(std::bit_width(divisor - 1));
  const uint64_t multiplier = (((uint64_t{1} << shift) - divisor) << 32) / divisor + 1;
  return shift << 32 | static_cast<uint32_t>(multiplier);
}

size_t LiveSizes::offset_of(SizeForm form, const ir::Dim& value) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(
      entries_, [&](const Entry& entry) { return entry.form == form && entry.value.same(value); });
  const size_t offset = (found - entries_.begin()) * sizeof(uint64_t);
  if (offset == kMostBytes) {
    fail<UnsupportedError>(
        "over {} different sizes follow the length of the state; use run instead", entries_.size());
  }
  if (found == entries_.end()) entries_.push_back({form, value});
  return offset;
}

std::vector<uint64_t> LiveSizes::values_at(std::span<const int64_t> symbols) const {
  const std::lock_guard lock(mutex_);
  std::vector<uint64_t> values;
  values.reserve(entries_.size());
  for (const auto& [form, value] : entries_) {
    values.push_back(encode_size(form, value.evaluate({symbols})));
  }
  return values;
}

}  // namespace hotloop::cuda
