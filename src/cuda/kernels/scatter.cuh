// Scatter without atomics, so that it works for every type and always gives the same bits. `order`
// sorts the positions stably, which puts the updates of one run side by side.
#pragma once

#include "prelude.cuh"

/// A thread has one pack of one row of updates: the `place`th of the row that is `rank`th in order.
template <class T, int kLanes>
struct Scatter {
  using Packed = Pack<T, kLanes>;

  T* target;
  const long long* positions;
  const T* updates;
  const long long* order;  ///< Null if the positions are distinct.
  long long count;
  long long packs;  ///< Of a row.
  long long rank;
  long long place;

  /// A run's last update wins.
  void replace() const {
    const long long position = position_at(rank);
    if (position < 0 || (order != nullptr && position_at(rank + 1) == position)) return;
    store_pack(target_at(position), update_at(rank));
  }

  /// The thread of a run's first update applies them all.
  template <T (*combine)(T, T)>
  void accumulate() const {
    const long long position = position_at(rank);
    if (position < 0 || position_at(rank - 1) == position) return;
    Packed total = load_pack<kLanes>(target_at(position));
    const long long end = end_of_run(position);
#pragma unroll 8
    for (long long next = rank; next < end; ++next) {
      const Packed update = update_at(next);
      for (int lane = 0; lane < kLanes; ++lane)
        total.lane[lane] = combine(total.lane[lane], update.lane[lane]);
    }
    store_pack(target_at(position), total);
  }

  /// Knowing it first lets the loads of a long run overlap.
  long long end_of_run(long long position) const {
    long long step = 1;
    while (position_at(rank + step) == position) step *= 2;
    long long last = rank + step / 2;
    for (step /= 4; step > 0; step /= 2) last += position_at(last + step) == position ? step : 0;
    return last + 1;
  }

  long long row_at(long long at) const { return order != nullptr ? order[at] : at; }
  long long position_at(long long at) const {
    return at >= 0 && at < count ? positions[row_at(at)] : -1;
  }
  T* target_at(long long position) const { return target + (position * packs + place) * kLanes; }

  Packed update_at(long long at) const {
    return load_pack<kLanes>(updates + (row_at(at) * packs + place) * kLanes);
  }
};
