#include "ir/array_loops.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <numeric>

#include "base/dtype.hpp"
#include "ir/scalar_loops.hpp"
#include "ir/scalar_types.hpp"

namespace hotloop::ir {
namespace {

/// Writes dense runs along `fast` from a source that is dense along `slow`, in squares of four.
/// Each line of the source is used up before the next, since lines a page apart evict each other.
void transpose_words(uint32_t* to, const uint32_t* from, const CopyAxis& slow,
                     const CopyAxis& fast) {
  using Four = uint32_t __attribute__((vector_size(16)));
  // The last square along an axis overlaps the one before.
  for (int64_t next_column = 0; next_column < fast.size; next_column += 4) {
    const int64_t column = std::min(next_column, fast.size - 4);
    // The processor cannot follow this many streams by itself.
    for (int64_t i = column; i < column + 4; ++i)
      __builtin_prefetch(from + i * fast.source_stride + 2 * slow.size, 0, 2);
    for (int64_t next_row = 0; next_row < slow.size; next_row += 4) {
      const int64_t row = std::min(next_row, slow.size - 4);
      const auto in = [&](int64_t i) {
        Four four;
        std::memcpy(&four, from + (column + i) * fast.source_stride + row, sizeof(four));
        return four;
      };
      const auto out = [&](int64_t i, Four four) {
        std::memcpy(to + (row + i) * slow.target_stride + column, &four, sizeof(four));
      };
      const auto low = [](Four a, Four b) -> Four {
        return __builtin_shufflevector(a, b, 0, 4, 1, 5);
      };
      const auto high = [](Four a, Four b) -> Four {
        return __builtin_shufflevector(a, b, 2, 6, 3, 7);
      };
      const Four even_low = low(in(0), in(2));
      const Four even_high = high(in(0), in(2));
      const Four odd_low = low(in(1), in(3));
      const Four odd_high = high(in(1), in(3));
      out(0, low(even_low, odd_low));
      out(1, high(even_low, odd_low));
      out(2, low(even_high, odd_high));
      out(3, high(even_high, odd_high));
    }
  }
}

template <class T>
void copy_block(void* target, const void* source, const CopyAxis& rows, const CopyAxis& columns) {
  if constexpr (sizeof(T) == 4) {
    for (const auto& [slow, fast] : {std::pair(&rows, &columns), std::pair(&columns, &rows)}) {
      if (slow->source_stride != 1 || fast->target_stride != 1 ||
          std::min(slow->size, fast->size) < 4)
        continue;
      return transpose_words(static_cast<uint32_t*>(target), static_cast<const uint32_t*>(source),
                             *slow, *fast);
    }
  }
  constexpr int64_t kShortRow = 8;
  const bool swap = columns.size < kShortRow && rows.size > columns.size;
  const CopyAxis slow = swap ? columns : rows;
  const CopyAxis fast = swap ? rows : columns;
  for (int64_t row = 0; row < slow.size; ++row) {
    T* to = static_cast<T*>(target) + row * slow.target_stride;
    const T* from = static_cast<const T*>(source) + row * slow.source_stride;
    if (fast.target_stride == 1 && fast.source_stride == 1) {
      std::memcpy(to, from, fast.size * sizeof(T));
    } else if (fast.target_stride == 1 && fast.source_stride == 0) {
      std::fill_n(to, fast.size, T{*from});
    } else if (fast.target_stride == 1 && fast.source_stride == 2) {
      // As pools and strided slices read. With a constant stride the loop vectorises.
#pragma omp simd
      for (int64_t i = 0; i < fast.size; ++i) to[i] = from[2 * i];
    } else {
#pragma GCC unroll 4
      for (int64_t i = 0; i < fast.size; ++i) {
        to[i * fast.target_stride] = from[i * fast.source_stride];
      }
    }
  }
}

template <class T>
void gather(void* target, const void* source, const int64_t* positions, int64_t count) {
#pragma GCC unroll 8
  for (int64_t i = 0; i < count; ++i) {
    static_cast<T*>(target)[i] = static_cast<const T*>(source)[positions[i]];
  }
}

template <class T>
void scatter(void* target, const void* source, const int64_t* positions, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<T*>(target)[positions[i]] = static_cast<const T*>(source)[i];
  }
}

/// The same copy over as few axes as possible, but at least two.
std::vector<CopyAxis> merged(const std::vector<CopyAxis>& axes) {
  std::vector<CopyAxis> result;
  for (const CopyAxis& axis : axes) {
    if (axis.size == 1) continue;
    if (!result.empty() && result.back().target_stride == axis.size * axis.target_stride &&
        result.back().source_stride == axis.size * axis.source_stride) {
      result.back() = {result.back().size * axis.size, axis.target_stride, axis.source_stride};
    } else {
      result.push_back(axis);
    }
  }
  while (result.size() < 2) result.insert(result.begin(), {1, 0, 0});
  return result;
}

void copy_axes(std::byte* target, const std::byte* source, int64_t bytes,
               std::span<const CopyAxis> axes) {
  const CopyAxis& rows = axes[0];
  if (axes.size() > 2) {
    for (int64_t i = 0; i < rows.size; ++i) {
      copy_axes(target + i * rows.target_stride * bytes, source + i * rows.source_stride * bytes,
                bytes, axes.subspan(1));
    }
    return;
  }
  const CopyAxis& columns = axes[1];
  const BlockCopy copy = block_copy(bytes);
  const int64_t height = columns.size < 8 ? 256 : 64;
  const int64_t width = std::abs(columns.source_stride) > 1 ? 16 : columns.size;
  for (int64_t row = 0; row < rows.size; row += height) {
    for (int64_t column = 0; column < columns.size; column += width) {
      copy(target + (row * rows.target_stride + column * columns.target_stride) * bytes,
           source + (row * rows.source_stride + column * columns.source_stride) * bytes,
           {std::min(height, rows.size - row), rows.target_stride, rows.source_stride},
           {std::min(width, columns.size - column), columns.target_stride, columns.source_stride});
    }
  }
}

/// Turns the bits of a float64, int64 or uint64 into an unsigned number of the same order.
uint64_t sort_key(uint64_t bits, DType dtype) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if (dtype == DType::UInt64) return bits;
  if (dtype == DType::Int64) return bits ^ kSign;
  const auto value = std::bit_cast<double>(bits);
  if (value != value) return UINT64_MAX;
  // Negating keeps the low bits that a narrower float leaves at zero.
  return value < 0 ? -bits : bits | kSign;
}

using SortEntry = std::pair<uint64_t, int64_t>;

/// A stable sort by key. Long rows go a byte at a time, from the lowest, skipping those that are
/// the same in all keys.
void sort_entries(std::vector<SortEntry>& entries, std::vector<SortEntry>& spare) {
  constexpr size_t kShortestByBytes = 256;
  if (entries.size() < kShortestByBytes) return std::sort(entries.begin(), entries.end());
  uint64_t varying = 0;
  for (const SortEntry& entry : entries) varying |= entry.first ^ entries[0].first;
  spare.resize(entries.size());
  for (int shift = 0; shift < 64; shift += 8) {
    if ((varying >> shift & 0xff) == 0) continue;
    std::array<size_t, 256> places{};
    for (const SortEntry& entry : entries) ++places[entry.first >> shift & 0xff];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), size_t{0});
    for (const SortEntry& entry : entries) spare[places[entry.first >> shift & 0xff]++] = entry;
    entries.swap(spare);
  }
}

}  // namespace

BlockCopy block_copy(size_t element_bytes) {
  return with_size(element_bytes, []<class T>(T) -> BlockCopy { return copy_block<T>; });
}

IndexedCopy gathering_copy(size_t element_bytes) {
  return with_size(element_bytes, []<class T>(T) -> IndexedCopy { return gather<T>; });
}

IndexedCopy scattering_copy(size_t element_bytes) {
  return with_size(element_bytes, []<class T>(T) -> IndexedCopy { return scatter<T>; });
}

void strided_copy(void* target, const void* source, size_t element_bytes,
                  const std::vector<CopyAxis>& axes) {
  if (std::ranges::any_of(axes, [](const CopyAxis& axis) { return axis.size == 0; })) return;
  std::vector<CopyAxis> order = merged(axes);
  if (std::abs(order.back().source_stride) > 1) {
    const auto dense = std::ranges::find(order, 1, &CopyAxis::source_stride);
    if (dense != order.end()) std::rotate(dense, dense + 1, order.end() - 1);
  }
  copy_axes(static_cast<std::byte*>(target), static_cast<const std::byte*>(source),
            static_cast<int64_t>(element_bytes), order);
}

void sort_rows(int64_t* target, const void* source, DType dtype, int64_t rows, int64_t length,
               bool descending) {
  const DType wide = is_float(dtype)            ? DType::Float64
                     : is_signed_integer(dtype) ? DType::Int64
                                                : DType::UInt64;
  const MapLoop widen = map_loop(ScalarOp::Cast, wide, dtype);
  const auto* row = static_cast<const std::byte*>(source);
  std::vector<SortEntry> entries(length);
  std::vector<SortEntry> spare;
  for (; rows > 0; --rows, row += length * size_of(dtype), target += length) {
    widen(target, row, nullptr, nullptr, length);
    for (int64_t i = 0; i < length; ++i) {
      const uint64_t key = sort_key(target[i], wide);
      entries[i] = {descending ? ~key : key, i};
    }
    sort_entries(entries, spare);
    for (int64_t i = 0; i < length; ++i) target[i] = entries[i].second;
  }
}

void scatter_into(void* target, int64_t target_count, DType dtype,
                  std::span<const int64_t> positions, const void* updates, int64_t width,
                  std::optional<ScalarOp> combine) {
  const size_t bytes = size_of(dtype) * width;
  if (width == 1 && !combine) {
    return with_size(bytes, [&]<class T>(T) {
      for (size_t i = 0; i < positions.size(); ++i) {
        ensure(positions[i] < target_count, "a scattered position is in range");
        if (positions[i] >= 0)
          static_cast<T*>(target)[positions[i]] = static_cast<const T*>(updates)[i];
      }
    });
  }
  const MapLoop apply = map_loop(combine.value_or(ScalarOp::Bitcast), dtype, dtype);
  for (size_t i = 0; i < positions.size(); ++i) {
    if (positions[i] < 0) continue;
    ensure((positions[i] + 1) * width <= target_count, "a scattered position is in range");
    std::byte* element = static_cast<std::byte*>(target) + positions[i] * bytes;
    const std::byte* update = static_cast<const std::byte*>(updates) + i * bytes;
    apply(element, combine ? element : update, update, nullptr, width);
  }
}

}  // namespace hotloop::ir
