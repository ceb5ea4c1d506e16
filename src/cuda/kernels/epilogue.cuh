// The end of every matrix product. A warp's sums pass through shared memory a patch at a time, so
// that the generated epilogue sees whole 128-byte runs of a row, and appears in the code only once.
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
  PatchWriter(const Problem& problem, Sum* staging) : problem_(problem), staging_(staging) {}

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
    const int row = own_lane() / 4;
    Sum* to = staged(row, fragment * 8 + own_lane() % 4 * 2);
    store_pack<2>(to, {{a, b}});
    store_pack<2>(to + 8 * kPatchColumns, {{c, d}});
  }

  /// Runs the epilogue on the patch that is loaded and staged, and meanwhile loads `next`.
  template <bool kHasNext = false>
  void finish(At at, At next = {}) {
    sync_warp();
    const Index pack = own_pack(at);
    Pack<Sum, kLanes> sums[kPasses];
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      sums[pass] = load_pack<kLanes>(staged(static_cast<int>(own_row(at, pass) - at.row),
                                            static_cast<int>(pack * kLanes - at.column)));
    }
    sync_warp();
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      problem_.finish(at.batch, own_row(at, pass), pack, inputs_[pass], sums[pass]);
      if constexpr (kHasNext)
        problem_.load_for_row(next.batch, own_row(next, pass), own_pack(next), inputs_[pass]);
    }
#pragma unroll
    for (int pass = 0; pass < kPasses && kHasNext; ++pass) {
      problem_.load_for_columns(next.batch, own_row(next, pass), own_pack(next), inputs_[pass]);
    }
  }

  bool is_inside(At at) const { return at.row < problem_.rows() && at.column < problem_.columns(); }

  /// Finishes all of a warp's sums, whose first patch is loaded. Slabs lie `slab_rows` apart.
  template <int kSlabs, int kSums>
  void finish_all(At at, int slab_rows, const Sum (&sums)[kSlabs][kSums]) {
    constexpr int kAcross = (kSums + 15) / 16;
    const auto corner = [&](int patch) {
      return At{at.batch, at.row + patch / kAcross * slab_rows,
                at.column + patch % kAcross * kPatchColumns};
    };
#pragma unroll 1
    for (int patch = 0; patch < kSlabs * kAcross; ++patch) {
      const At next = corner(lesser(patch + 1, kSlabs * kAcross - 1));
      if (!is_inside(corner(patch))) {
        if (kSlabs > 1) load(next);
        continue;
      }
      // Registers can be named only by constants, hence the search.
#pragma unroll
      for (int known = 0; known < kSlabs * kAcross; ++known) {
        if (known != patch) continue;
#pragma unroll
        for (int fragment = 0; fragment < lesser(4, kSums / 4 - known % kAcross * 4); ++fragment) {
          const Sum* from = &sums[known / kAcross][known % kAcross * 16 + fragment * 4];
          stage(fragment, from[0], from[1], from[2], from[3]);
        }
      }
      finish<(kSlabs * kAcross > 1)>(corner(patch), next);
    }
  }

 private:
  static constexpr int kLanes = Problem::kLanes;
  static constexpr int kPacks = kPatchColumns / kLanes;
  static constexpr int kPasses = kPatchRows / kLanes;

  Index own_row(At at, int pass) const {
    return lesser<Index>(at.row + pass * kLanes + own_lane() / kPacks, problem_.rows() - 1);
  }

  Index own_pack(At at) const {
    return lesser<Index>(at.column / kLanes + own_lane() % kPacks, problem_.columns() / kLanes - 1);
  }

  /// Swizzled, so that neither the writes nor the reads meet in a bank.
  Sum* staged(int row, int column) const {
    return staging_ + row * kPatchColumns + (column ^ (row & 3) * 8);
  }

  const Problem& problem_;
  Sum* staging_;
  typename Problem::Inputs inputs_[kPasses];
};
