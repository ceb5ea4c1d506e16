// A stable sort of rows. Blocks sort short runs in shared memory, and further launches merge them.
#pragma once

#include "bitonic.cuh"

/// No two entries of a row are equal, so every way of sorting them gives the same order.
struct alignas(16) SortEntry {
  unsigned long long key;
  long long position;

  bool operator<(const SortEntry& other) const {
    return key != other.key ? key < other.key : position < other.position;
  }
};

/// An unsigned number of the same order as `x`, with NaN the largest and both zeros equal.
template <class T>
inline unsigned long long sort_key(T x) {
  constexpr unsigned long long kSign = 1ULL << 63;
  if constexpr (scalar::kReal<T>) {
    const auto bits = scalar::bitcast<unsigned long long>(static_cast<double>(x));
    return x != x ? ~0ULL : x < 0 ? ~bits : bits | kSign;
  } else {
    return static_cast<unsigned long long>(x) ^ (scalar::kSigned<T> ? kSign : 0);
  }
}

/// A block sorts `kSlots` entries, a power of two. Longer rows need room in `entries` for two
/// copies of all rows, which take turns.
template <int kSlots>
struct Sort {
  long long* order;
  SortEntry* entries;
  long long rows;
  long long length;

  /// Needs shared memory for `kSlots` entries. Short rows share a block.
  template <bool kDescending, class T>
  void sort_runs(const T* source) const {
    auto* slots = reinterpret_cast<SortEntry*>(shared_memory());
    int run = 1;
    while (run < kSlots && run < length) run *= 2;
    const long long padded = (length + run - 1) / run * run;
    const auto for_each_slot = [&](auto action) {
      for (int slot = threadIdx.x; slot < kSlots; slot += blockDim.x) {
        const long long number = static_cast<long long>(blockIdx.x) * kSlots + slot;
        const long long row = number / padded;
        const long long position = number - row * padded;
        action(slots[slot], row * length + position, position, row < rows && position < length);
      }
    };

    for_each_slot([&](SortEntry& entry, long long at, long long position, bool is_real) {
      entry = {is_real ? sort_key(source[at]) ^ (kDescending ? ~0ULL : 0) : ~0ULL, position};
    });
    sync_block();
    sort_in_block(slots, kSlots, run);
    for_each_slot([&](const SortEntry& entry, long long at, long long, bool is_real) {
      if (is_real) put(entry, at, kSlots);
    });
  }

  /// Each thread finds one entry's place among the entries of the neighbouring run.
  void merge_runs(long long run) const {
    const long long at = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
    if (at >= rows * length) return;
    const long long position = at % length;
    const SortEntry* row = runs_of(run) + (at - position);
    const SortEntry entry = row[position];
    const long long neighbour = lesser((position & -run) ^ run, length);
    long long low = neighbour;
    for (long long high = lesser(neighbour + run, length); low < high;) {
      const long long middle = (low + high) / 2;
      if (row[middle] < entry) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    put(entry, at - (position & run) + (low - neighbour), 2 * run);
  }

  /// The copy that holds runs of this length: one for the even powers of two, one for the odd.
  SortEntry* runs_of(long long run) const {
    return entries + ((run & 0x5555555555555555) != 0 ? rows * length : 0);
  }

  void put(const SortEntry& entry, long long at, long long run) const {
    if (run >= length) {
      order[at] = entry.position;
    } else {
      runs_of(run)[at] = entry;
    }
  }
};
