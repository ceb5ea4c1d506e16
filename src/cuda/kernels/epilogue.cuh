// The end of every matrix product. A warp's sums pass through shared memory a patch at a time, so
// that the generated epilogue sees whole 128-byte runs of a row.
#pragma once

#include "prelude.cuh"

inline constexpr int kPatchRows = 16;
inline constexpr int kPatchColumns = 32;
inline constexpr int kPatchSums = kPatchRows * kPatchColumns;

template <class Index>
struct Corner {
  Index batch;
  Index row;
  Index column;
};

/// All that the epilogue reads for one pack of columns in one row, other than the sums.
template <class Problem, class Index>
inline typename Problem::Inputs inputs_at(const Problem& problem, Index batch, Index row,
                                          Index pack) {
  typename Problem::Inputs inputs;
  problem.load_for_row(batch, row, pack, inputs);
  problem.load_for_columns(batch, row, pack, inputs);
  return inputs;
}

/// `Problem` supplies `rows()` and `columns()`, and for a pack of `kLanes` columns `prefetch`, the
/// two loads above and `finish`. All lanes of a warp call each method together.
///
/// A lane that lies past an edge repeats the work of the nearest one inside. With no branch between
/// a patch's passes, their latencies overlap.
template <class Problem>
class PatchWriter {
 public:
  using Index = typename Problem::Index;
  using Sum = typename Problem::Sum;
  using At = Corner<Index>;

  /// `staging` is this warp's own kPatchSums of shared memory.
  PatchWriter(const Problem& problem, Sum* staging)
      : problem_(problem),
        staging_(reinterpret_cast<char*>(shared_memory())),
        origin_(kept(static_cast<int>(reinterpret_cast<char*>(staging) - staging_))),
        own_place_(kept(place_of(own_lane() / 4) ^ own_lane() % 4 * 2 * sizeof(Sum))) {}

  /// Starts reading what the epilogue needs for a patch, other than the sums.
  void load(At at) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      inputs_[pass] = inputs_at(problem_, at.batch, own_row(at, pass), own_pack(at));
    }
  }

  /// Asks L2 for the same, for `patches` patches side by side.
  void prefetch(At at, int patches) const {
    const Index row = at.row + own_lane() % kPatchRows;
    for (int patch = own_lane() / kPatchRows; patch < patches; patch += 2) {
      const Index column = at.column + patch * kPatchColumns;
      if (row < problem_.rows() && column < problem_.columns()) {
        problem_.prefetch(at.batch, row, column / kLanes);
      }
    }
  }

  /// Takes one of the patch's four m16n8 fragments.
  void stage(int fragment, Sum a, Sum b, Sum c, Sum d) {
    Sum* to = staged(own_place_, fragment * 8);
    store_pack<2>(to, {{a, b}});
    store_pack<2>(to + 8 * kPatchColumns, {{c, d}});
  }

  /// Runs the epilogue on the patch that is loaded and staged, and meanwhile loads `next`.
  template <bool kHasNext = false>
  void finish(At at, At next = {}) {
    typename Problem::Inputs following[kPasses];
#pragma unroll
    for (int pass = 0; pass < kPasses && kHasNext; ++pass) {
      problem_.load_for_columns(next.batch, own_row(next, pass), own_pack(next), following[pass]);
    }
    sync_warp();
    const Index pack = own_pack(at);
    Pack<Sum, kLanes> sums[kPasses];
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      sums[pass] = load_pack<kLanes>(staged(place_of(static_cast<int>(own_row(at, pass) - at.row)),
                                            static_cast<int>(pack * kLanes - at.column)));
    }
    sync_warp();
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      problem_.finish(at.batch, own_row(at, pass), pack, inputs_[pass], sums[pass]);
      if constexpr (kHasNext) {
        problem_.load_for_row(next.batch, own_row(next, pass), own_pack(next), following[pass]);
        inputs_[pass] = following[pass];
      }
    }
  }

  bool is_inside(At at) const { return at.row < problem_.rows() && at.column < problem_.columns(); }

  /// Finishes all of a warp's sums, whose first patch is loaded. Slabs lie `slab_rows` apart.
  /// Unless `kUnrolled`, the epilogue appears in the code only once, and so compiles sooner.
  template <bool kUnrolled = false, int kSlabs, int kSums>
  void finish_all(At at, int slab_rows, const Sum (&sums)[kSlabs][kSums]) {
    constexpr int kAcross = (kSums + 15) / 16;
    const auto corner = [&](int patch) {
      const unsigned slab = kSlabs == 1 ? 0 : unsigned(patch) / kAcross;
      return At{at.batch, at.row + static_cast<int>(slab) * slab_rows,
                at.column + static_cast<int>(patch - slab * kAcross) * kPatchColumns};
    };
    constexpr int kAtOnce = kUnrolled ? kSlabs * kAcross : 1;
#pragma unroll kAtOnce
    for (int patch = 0; patch < kSlabs * kAcross; ++patch) {
      const At next = corner(lesser(patch + 1, kSlabs * kAcross - 1));
      if (!is_inside(corner(patch))) {
        if (kSlabs > 1) load(next);
        continue;
      }
      stage_among<0, kSlabs * kAcross>(patch, sums);
      finish<(kSlabs * kAcross > 1)>(corner(patch), next);
    }
  }

 private:
  static constexpr int kLanes = Problem::kLanes;
  static constexpr int kPacks = kPatchColumns / kLanes;
  static constexpr int kPasses = kPatchRows / kLanes;

  /// Registers can be named only by constants, hence the search.
  template <int kFirst, int kCount, int kSlabs, int kSums>
  void stage_among(int patch, const Sum (&sums)[kSlabs][kSums]) {
    constexpr int kAcross = (kSums + 15) / 16;
    constexpr int kStart = kFirst % kAcross * 16;
    if constexpr (kCount == 1) {
#pragma unroll
      for (int at = kStart; at < lesser(kStart + 16, kSums); at += 4) {
        const Sum* from = &sums[kFirst / kAcross][at];
        stage((at - kStart) / 4, from[0], from[1], from[2], from[3]);
      }
    } else if (patch < kFirst + kCount / 2) {
      stage_among<kFirst, kCount / 2>(patch, sums);
    } else {
      stage_among<kFirst + kCount / 2, kCount - kCount / 2>(patch, sums);
    }
  }

  /// A shift, since a signed division costs three instructions.
  static Index packs_in(Index columns) {
    static_assert(kLanes == 1 << kLanes / 2);
    return columns >> kLanes / 2;
  }

  Index own_row(At at, int pass) const {
    return lesser<Index>(at.row + pass * kLanes + own_lane() / kPacks, problem_.rows() - 1);
  }

  Index own_pack(At at) const {
    return lesser<Index>(packs_in(at.column) + own_lane() % kPacks,
                         packs_in(problem_.columns()) - 1);
  }

  /// A number that the compiler must hold, and cannot work out again for each patch.
  static int kept(int number) { return static_cast<int>(shuffle(number, own_lane())); }

  /// The byte of a row's first sum. It is swizzled, so that no writes or reads meet in a bank.
  int place_of(int row) const {
    return origin_ + (row * kPatchColumns + (row & 3) * 8) * static_cast<int>(sizeof(Sum));
  }

  Sum* staged(int place, int column) const {
    return reinterpret_cast<Sum*>(staging_ + (place ^ column * static_cast<int>(sizeof(Sum))));
  }

  const Problem& problem_;
  char* staging_;
  int origin_;
  int own_place_;
  typename Problem::Inputs inputs_[kPasses];
};
