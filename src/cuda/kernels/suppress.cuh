// Non-maximum suppression of one group by one block, or by a cluster. It lists the boxes whose
// scores pass, sorts those, and decides them a tile at a time: first against the boxes kept so far,
// and then among themselves. The blocks of a cluster share out the first of these, which is most of
// the work, and each repeats the rest.
#pragma once

#include "bitonic.cuh"
#include "boxes.hpp"
#ifdef HAS_CLUSTERS
#include "hopper.cuh"
#endif

inline constexpr int kTile = 256;
inline constexpr int kTileWords = kTile / 32;
inline constexpr int kParts = 4;  ///< The threads that share one candidate's comparisons.
inline constexpr int kWarps = kTileWords * kParts;

/// The pointers are those of the block's own group. A list of up to `kSlots` is in shared memory.
template <int kBlocks, int kSlots>
struct Suppression {
  using Box = boxes::Box;
  using Candidate = boxes::Candidate;

  const Box* all_boxes;
  const float* scores;
  long long* kept;
  char* workspace;  ///< For each block's `share()` of boxes, two words for each of its warps, and
                    ///< `length` candidates.
  unsigned length;
  unsigned most;
  float threshold;
  const float* least;  ///< It may be null.

  struct Shared {
    Candidate list[kSlots];
    Box tile[kTile];
    unsigned suppressors[kTileWords][kTile];  ///< A bit for each better box of the tile.
    unsigned words[kWarps];
    unsigned kept[2][kTileWords];
    unsigned undecided[2][kTileWords];
  };

  void run() const {
    unsigned count = 0;
    const Candidate* list = sorted_candidates(count);
    unsigned total = 0;
    for (unsigned first = 0; first < count && total < most; first += kTile) {
      const bool exists = first + member() < count;
      const unsigned number = exists ? boxes::box_of(list[first + member()]) : 0;
      const Box box = all_boxes[number];
      if (part() == 0) shared().tile[member()] = box;
      const bool survives = survives_earlier_tiles(box, exists, total, first / kTile % 2);
      const unsigned* flags = decide_tile(box, survives);

      unsigned place = total + count_ones(flags[member() / 32] & lanes_below());
      for (int word = 0; word < kTileWords; ++word) {
        if (word < member() / 32) place += count_ones(flags[word]);
        total += count_ones(flags[word]);
      }
      if (part() == 0 && has_bit(flags[member() / 32]) && place < most &&
          place % kBlocks == rank()) {
        kept[place] = number;
        kept_boxes(rank())[place / kBlocks] = box;
      }
      sync_block();
    }
    for (unsigned place = total + threadIdx.x; rank() == 0 && place < most; place += blockDim.x) {
      kept[place] = -1;
    }
  }

  static Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }
  static unsigned rank() { return blockIdx.x % kBlocks; }
  static int warp() { return static_cast<int>(threadIdx.x / 32); }
  static int member() { return static_cast<int>(threadIdx.x % kTile); }
  static int part() { return static_cast<int>(threadIdx.x / kTile); }
  static unsigned lanes_below() { return (1U << own_lane()) - 1; }
  static bool has_bit(unsigned word) { return (word >> own_lane() & 1) != 0; }

  /// The room for the kept boxes of one block, in whole runs of 32.
  unsigned share() const { return (most + 32 * kBlocks - 1) / (32 * kBlocks) * 32; }
  Box* kept_boxes(unsigned block) const {
    return reinterpret_cast<Box*>(workspace) + block * share();
  }
  unsigned* verdicts() const { return reinterpret_cast<unsigned*>(kept_boxes(kBlocks)); }
  Candidate* long_list() const {
    return reinterpret_cast<Candidate*>(verdicts() + 2 * kBlocks * kWarps);
  }

  static void sync_group() {
#ifdef HAS_CLUSTERS
    if constexpr (kBlocks > 1) return sync_cluster();
#endif
    sync_block();
  }

  /// Calls `visit` with the ballot of those that pass, for each 32 scores of this warp's share.
  template <class Visit>
  void for_passing(Visit visit) const {
    const float bar = least != nullptr ? *least : 0;
#pragma unroll 4
    for (unsigned first = warp() * 32; first < length; first += kWarps * 32) {
      const unsigned box = first + own_lane();
      const float score = scores[lesser(box, length - 1)];
      visit(ballot(box < length && (least == nullptr || score > bar)),
            boxes::candidate(score, box));
    }
  }

  const Candidate* sorted_candidates(unsigned& count) const {
    unsigned own = 0;
    for_passing([&](unsigned passing, Candidate /*candidate*/) { own += count_ones(passing); });
    if (own_lane() == 0) shared().words[warp()] = own;
    sync_block();
    unsigned next = 0;
    for (int other = 0; other < kWarps; ++other) {
      if (other == warp()) next = count;
      count += shared().words[other];
    }
    const auto fill = [&](Candidate* list) {
      if (own > 0) {
        for_passing([&](unsigned passing, Candidate candidate) {
          if (has_bit(passing)) list[next + count_ones(passing & lanes_below())] = candidate;
          next += count_ones(passing);
        });
      }
      sync_block();
      sort_in_block(list, count, count);
    };
    if (count <= kSlots) {
      fill(shared().list);
      return shared().list;
    }
    if (rank() == 0) fill(long_list());
    sync_group();
    return long_list();
  }

  /// A bit for each of the first `count` in a run of 32 boxes that overlaps `box`. Few even touch
  /// it, and finding those takes no branch and no division.
  unsigned overlaps(const Box& box, const Box* run, int count) const {
    if (count <= 0) return 0;
    unsigned touching = 0;
#pragma unroll
    for (int bit = 0; bit < 32; ++bit) {
      const Box other = run[bit];
      const bool touches = (box.bottom > other.top) & (other.bottom > box.top) &
                           (box.right > other.left) & (other.right > box.left);
      if (touches) touching |= 1U << bit;
    }
    if (count < 32) touching &= (1U << count) - 1;
    unsigned bits = 0;
    for (; touching != 0; touching &= touching - 1) {
      const unsigned lowest = touching & -touching;
      if (boxes::overlap(box, run[count_ones(lowest - 1)], threshold)) bits |= lowest;
    }
    return bits;
  }

  /// A block compares with the kept boxes that it wrote itself. Tiles take `turn`s at the verdicts,
  /// so that a block may run ahead.
  bool survives_earlier_tiles(const Box& box, bool exists, unsigned total, unsigned turn) const {
    bool survives = exists;
    const auto count = static_cast<int>((total + kBlocks - 1 - rank()) / kBlocks);
    for (int first = part() * 32; first < count && survives; first += kParts * 32) {
      survives = overlaps(box, kept_boxes(rank()) + first, count - first) == 0;
    }
    unsigned* words = kBlocks > 1 ? verdicts() + turn * kBlocks * kWarps : shared().words;
    const unsigned own = ballot(survives);
    if (own_lane() == 0) words[rank() * kWarps + warp()] = own;
    sync_group();
    unsigned all = ~0U;
#pragma unroll
    for (int other = 0; other < kBlocks * kParts; ++other)
      all &= words[other * kTileWords + member() / 32];
    return has_bit(all);
  }

  /// The words of the tile's boxes that are kept. A box is dropped once a suppressor of its is
  /// kept, and kept once all are dropped, so each sweep decides at least the best undecided one.
  const unsigned* decide_tile(const Box& box, bool survives) const {
    Shared& all = shared();
    for (int word = part(); word < kTileWords; word += kParts) {
      all.suppressors[word][member()] =
          overlaps(box, all.tile + word * 32, survives ? member() - word * 32 : 0);
    }
    bool is_undecided = survives;
    bool is_kept = false;
    for (int turn = 0;; turn ^= 1) {
      if (part() == 0) {
        const unsigned words[2] = {ballot(is_kept), ballot(is_undecided)};
        if (own_lane() == 0) {
          all.kept[turn][warp()] = words[0];
          all.undecided[turn][warp()] = words[1];
        }
      }
      sync_block();
      unsigned left = 0;
      unsigned certain = 0;
      unsigned possible = 0;
      for (int word = 0; word < kTileWords; ++word) {
        left |= all.undecided[turn][word];
        if (part() != 0) continue;
        certain |= all.suppressors[word][member()] & all.kept[turn][word];
        possible |= all.suppressors[word][member()] & all.undecided[turn][word];
      }
      if (left == 0) return all.kept[turn];
      is_kept |= is_undecided && certain == 0 && possible == 0;
      is_undecided &= certain == 0 && possible != 0;
    }
  }
};
