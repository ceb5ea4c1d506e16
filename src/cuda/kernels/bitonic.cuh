// A block's sort of entries that it can all reach.
#pragma once

#include "prelude.cuh"

/// Sorts each `run` of the first `count` entries, where `run` is a power of two, or else is
/// `count`. The whole block calls it, after a sync, and it ends with one.
template <class Entry>
inline void sort_in_block(Entry* entries, unsigned count, unsigned run) {
  for (unsigned half = 1; half < run; half *= 2) {
    for (unsigned gap = half; gap > 0; gap /= 2) {
      for (unsigned pair = threadIdx.x;; pair += blockDim.x) {
        const unsigned low = 2 * pair - (pair & (gap - 1));
        const unsigned high = low ^ (gap == half ? 2 * half - 1 : gap);
        if (low >= count) break;
        if (high >= count) continue;
        const Entry first = entries[low];
        const Entry second = entries[high];
        if (!(second < first)) continue;
        entries[low] = second;
        entries[high] = first;
      }
      sync_block();
    }
  }
}
