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

/// `Problem` supplies `rows()`, `columns()`, and `prefetch`, `load` and `finish` for a pack of
/// `kLanes` columns. All lanes of a warp call each method together.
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
    const Index pack = lesser<Index>(own_pack(at), problem_.columns() / kLanes - 1);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const Index row = lesser<Index>(at.row + own_row(pass), problem_.rows() - 1);
      inputs_[pass] = problem_.load(at.batch, row, pack);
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

  /// Runs the epilogue on the patch that is loaded and staged.
  void finish(At at) {
    sync_warp();
    const Index pack = own_pack(at);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const Index row = at.row + own_row(pass);
      const auto sums = load_pack<kLanes>(staged(own_row(pass), own_lane() % kPacks * kLanes));
      if (row < problem_.rows() && pack < problem_.columns() / kLanes) {
        problem_.finish(at.batch, row, pack, inputs_[pass], sums);
      }
    }
    sync_warp();
  }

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
      finish(corner(patch));
      if (patch + 1 < kSlabs * kAcross) load(corner(patch + 1));
    }
  }

 private:
  static constexpr int kLanes = Problem::kLanes;
  static constexpr int kPacks = kPatchColumns / kLanes;
  static constexpr int kPasses = kPatchRows / kLanes;

  static int own_row(int pass) { return pass * kLanes + own_lane() / kPacks; }
  static Index own_pack(At at) { return at.column / kLanes + own_lane() % kPacks; }

  /// Swizzled, so that neither the writes nor the reads meet in a bank.
  Sum* staged(int row, int column) const {
    return staging_ + row * kPatchColumns + (column ^ (row % 4 * 8));
  }

  const Problem& problem_;
  Sum* staging_;
  typename Problem::Inputs inputs_[kPasses];
};
