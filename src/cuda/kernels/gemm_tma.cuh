// The matrix kernel for cards with TMA. One thread feeds a ring of stages, running ahead from tile
// to tile, and four or eight warps multiply: with `wgmma`, or else with `mma.sync`. Small problems
// use split-K over a cluster, whose blocks send each patch of sums to the block that finishes it.
//
// A convolution with few filters is bound by fetching each pixel once for every tap. With strips, a
// stage holds a run of pixels and the weights of a whole row of taps, and each tap reads that same
// run a little further on. Every line of the image then has a halo of rows that give no result.
#pragma once

#include "gemm.cuh"
#include "hopper.cuh"
#include "warp_product.cuh"

template <class Problem>
class PackedStep;  // In gemm_packed.cuh.

template <class Problem>
class TmaGemm {
 public:
  explicit TmaGemm(const Problem& problem)
      : problem_(problem),
        shared_(*reinterpret_cast<Shared*>(shared_memory())),
        rank_(static_cast<int>(blockIdx.x % kSplits)),
        first_step_(problem.steps() * rank_ / kSplits),
        steps_(problem.steps() * (rank_ + 1) / kSplits - first_step_) {}

  void run() {
    const int warp = static_cast<int>(shuffle(threadIdx.x / 32, 0));
    if (threadIdx.x == kWarps * 32) {
      prefetch_map(problem_.a_map());
      if constexpr (!Problem::kUnpacks) prefetch_map(problem_.b_map());
      for (Barrier& barrier : shared_.full) initialize(&barrier, Problem::kUnpacks ? 5 : 1);
      for (Barrier& barrier : shared_.empty) initialize(&barrier, kWarps);
      if constexpr (kSplits > 1) {
        initialize(&shared_.delivered, 1);
        arrive_expecting(&shared_.delivered, own_patches() * kSplits * kPatchSums * 4);
      }
      publish_barriers();
    }
    if constexpr (kSplits > 1) {
      sync_cluster();
    } else {
      sync_block();
    }
    if (warp >= kWarps) {
      if constexpr (Problem::kRegisters != 0) lower_registers<kFeederRegisters>();
      if constexpr (Problem::kUnpacks) {
        feed_and_unpack();
      } else if (threadIdx.x == kWarps * 32) {
        feed();
      }
    } else {
      if constexpr (Problem::kRegisters != 0) raise_registers<Problem::kRegisters>();
      multiply(warp);
    }
  }

 private:
  using Index = typename Problem::Index;
  using T = typename Problem::Element;
  using Sum = typename Problem::Sum;
  using Cursor = DepthCursor<Problem>;

  static constexpr int kStepBytes = Problem::kStepBytes;

  static constexpr int kStages = Problem::kStages;
  static constexpr int kSplits = Problem::kSplits;
  static constexpr int kWarps = Problem::kTileRows == 64 ? 4 : 8;
  static constexpr int kWarpsDown = kWarps / Problem::kWarpsAcross;
  static constexpr int kWarpColumns = Problem::kTileColumns / Problem::kWarpsAcross;
  static constexpr int kSlabRows = kWarpsDown * 16;
  static constexpr int kSlabs = Problem::kTileRows / kSlabRows;
  static constexpr int kAcross = Problem::kTileColumns / kPatchColumns;
  static constexpr int kOwnAcross = kWarpColumns / kPatchColumns;
  static constexpr int kPatches = Problem::kTileRows / kPatchRows * kAcross;
  static constexpr int kInboxPatches = kSplits > 1 ? (kPatches + kSplits - 1) / kSplits* kSplits
                                                   : 0;

  /// What two multiplying warpgroups leave of the 168 that each of three starts with.
  static constexpr int kFeederRegisters = 3 * 168 - 2 * Problem::kRegisters;

  struct Stage {
    Tile<T, Problem::kTileRows + Problem::kHaloRows, Cursor::kStep, true, Banks::FromTma> a;
    Tile<typename Problem::Weight, Problem::kTileColumns, Cursor::kStep, true, Banks::FromTma>
        b[Problem::kStripTaps];
  };

  /// The stages come last, so that a launch can leave off those that its blocks never reach.
  struct Shared {
    Sum patches[kWarps + kInboxPatches][kPatchSums];  ///< A warp's staging, then the inbox.
    Barrier full[kStages];
    Barrier empty[kStages];
    Barrier delivered;
    alignas(1024) Stage stages[kStages];
  };

  struct Ring {
    int stage = 0;
    int parity = 0;

    void advance() {
      if (++stage < kStages) return;
      stage = 0;
      parity ^= 1;
    }
  };

  using Sums = Sum[kSlabs][kWarpColumns / 2];

  /// Where a warp's first slab starts in the tile.
  static int row_of(int warp) {
    return (Problem::kWarpsAcross > 1 ? warp % kWarpsDown : warp) * kPatchRows;
  }
  static int column_of(int warp) {
    return Problem::kWarpsAcross > 1 ? warp / kWarpsDown * kWarpColumns : 0;
  }

  static Index first_tile() { return static_cast<Index>(blockIdx.x / kSplits); }
  static Index tile_stride() { return static_cast<Index>(gridDim.x / kSplits); }
  int own_patches() const { return (kPatches - rank_ + kSplits - 1) / kSplits; }

  /// Calls `use` with the number and the coordinates of each box of `b` that a stage holds.
  template <class Use>
  void at_b(Corner<Index> tile, const Cursor& cursor, Use use) const {
    if constexpr (Problem::kIsConv) {
#pragma unroll
      for (int tap = 0; tap < Problem::kStripTaps; ++tap) {
        use(tap, cursor.channel, cursor.tap_x + tap, cursor.tap_y,
            tile.batch * problem_.columns() + tile.column);
      }
    } else {
      use(0, cursor.channel, tile.column, problem_.b_batch(tile.batch, 0),
          problem_.b_batch(tile.batch, 1));
    }
  }

  void copy_b(int stage, Corner<Index> tile, const Cursor& cursor) {
    arrive_expecting(&shared_.full[stage], sizeof(Stage));
    at_b(tile, cursor, [&](int tap, auto... at) {
      copy_box(&shared_.stages[stage].b[tap], problem_.b_map(), &shared_.full[stage], at...);
    });
  }

  /// Weights depend on no kernel, so they travel while the one before is still running. Returns
  /// the number of stages that have theirs.
  int copy_weights_early() {
    if constexpr (!Problem::kBIsConstant) return 0;
    constexpr int kMostPrefetched = 24;
    const Corner<Index> tile = problem_.locate(first_tile());
    const int early = static_cast<int>(lesser<Index>(steps_, kStages));
    const int wanted =
        tile.row == 0 ? static_cast<int>(lesser<Index>(steps_, kStages + kMostPrefetched)) : early;
    Cursor cursor(problem_, first_step_);
#pragma unroll 1
    for (int step = 0; step < wanted; ++step, cursor.advance(problem_)) {
      if (step < early) {
        copy_b(step, tile, cursor);
      } else {
        at_b(tile, cursor, [&](int /*tap*/, auto... at) { prefetch_box(problem_.b_map(), at...); });
      }
    }
    return early;
  }

  void feed() {
    int early = copy_weights_early();
    await_inputs();
    Ring ring;
#pragma unroll 1
    for (Index number = first_tile(); number < problem_.tiles(); number += tile_stride()) {
      const Corner<Index> tile = problem_.locate(number);
      Cursor cursor(problem_, first_step_);
#pragma unroll 1
      for (Index step = 0; step < steps_; ++step, cursor.advance(problem_), ring.advance()) {
        if (early > 0) {
          --early;
        } else {
          await(&shared_.empty[ring.stage], ring.parity ^ 1);
          copy_b(ring.stage, tile, cursor);
        }
        void* to = &shared_.stages[ring.stage].a;
        Barrier* full = &shared_.full[ring.stage];
        if constexpr (Problem::kIsConv) {
          const Window<Index> window = problem_.window(tile.row);
          copy_pixels(to, problem_.a_map(), full, tile.batch * problem_.depth() + cursor.channel,
                      window.x, window.y, window.image, cursor.tap_x * problem_.dilation_x(),
                      cursor.tap_y * problem_.dilation_y());
        } else {
          copy_box(to, problem_.a_map(), full, cursor.channel, tile.row,
                   problem_.a_batch(tile.batch, 0), problem_.a_batch(tile.batch, 1));
        }
      }
    }
  }

  /// A stage is full once `a` has landed, and each of the four feeding warps has arrived.
  void feed_and_unpack() {
    await_inputs();
    Ring ring;
    const auto end = static_cast<int>(first_step_ + steps_);
#pragma unroll 1
    for (Index number = first_tile(); number < problem_.tiles(); number += tile_stride()) {
      const Corner<Index> tile = problem_.locate(number);
      PackedStep<Problem> codes(problem_, tile.column, static_cast<int>(first_step_));
#pragma unroll 1
      for (auto step = static_cast<int>(first_step_); step < end; ++step, ring.advance()) {
        const PackedStep<Problem> next(problem_, tile.column, lesser(step + 1, end - 1));
        Stage& stage = shared_.stages[ring.stage];
        Barrier* full = &shared_.full[ring.stage];
        await(&shared_.empty[ring.stage], ring.parity ^ 1);
        if (threadIdx.x == kWarps * 32) {
          arrive_expecting(full, sizeof(stage.a));
          copy_box(&stage.a, problem_.a_map(), full, step * Cursor::kStep, tile.row, 0, 0);
        }
        codes.unpack(stage.b[0]);
        publish_stores();
        sync_warp();
        if (own_lane() == 0) arrive(full);
        codes = next;
      }
    }
  }

  void multiply_stage(Sums& sums, const Stage& stage, int warp, bool keep) {
    const auto a = tile_descriptor<kStepBytes>(stage.a.lines[warp / 4 * 64]);
    const auto b = tile_descriptor<kStepBytes>(stage.b);
    const auto moved = [](auto descriptor, int rows, int part) {
      return descriptor + rows * kStepBytes / 16 + 2 * part;
    };
    begin_products();
#pragma unroll
    for (int turn = 0; turn < Problem::kStripTaps * Problem::kPartsAStep; ++turn) {
      const int tap = turn / Problem::kPartsAStep;
      const int part = turn % Problem::kPartsAStep;
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        wgmma(Operands<T, typename Problem::Weight>{}, sums[slab],
              moved(a, slab * kSlabRows + tap * Problem::kStripDilation, part),
              moved(b, tap * Problem::kTileColumns, part), keep || turn > 0);
      }
    }
    commit_products();
  }

  void accumulate(Sums& sums, Ring& ring, int warp) requires(!Problem::kByWarpgroups) {
#pragma unroll
    for (auto& slab : sums) {
#pragma unroll
      for (Sum& sum : slab) sum = 0;
    }
#pragma unroll 1
    for (Index step = 0; step < steps_; ++step, ring.advance()) {
      await(&shared_.full[ring.stage], ring.parity);
      const Stage& stage = shared_.stages[ring.stage];
      multiply_on_tensor_cores<kSlabRows>(sums, stage.a, row_of(warp), stage.b[0], column_of(warp));
      sync_warp();
      if (own_lane() == 0) arrive(&shared_.empty[ring.stage]);
    }
  }

  void accumulate(Sums& sums, Ring& ring, int warp) requires(Problem::kByWarpgroups) {
    int previous = 0;
#pragma unroll 1
    for (Index step = 0; step < steps_; ++step) {
      await(&shared_.full[ring.stage], ring.parity);
      multiply_stage(sums, shared_.stages[ring.stage], warp, step > 0);
      await_products<1>();
      if (step > 0 && threadIdx.x % 32 == 0) arrive(&shared_.empty[previous]);
      previous = ring.stage;
      ring.advance();
    }
    await_products<0>();
    if (threadIdx.x % 32 == 0) arrive(&shared_.empty[previous]);
#pragma unroll
    for (auto& slab : sums) pin_all(slab);
  }

  /// The patch in this block's inbox slot.
  Corner<Index> patch_in(int slot, Corner<Index> tile) const {
    const int patch = slot * kSplits + rank_;
    return {tile.batch, tile.row + patch / kAcross * kPatchRows,
            tile.column + patch % kAcross * kPatchColumns};
  }

  Sum* inbox(int slot, int sender, int fragment) const {
    return shared_.patches[kWarps + slot * kSplits + sender] +
           (fragment * 32 + threadIdx.x % 32) * 4;
  }

  void finish_together(const Sums& sums, Corner<Index> tile, int warp,
                       PatchWriter<Problem>& writer) {
#pragma unroll
    for (int fragment = 0; fragment < 4 * kSlabs * kOwnAcross; ++fragment) {
      const int slab = fragment / 4 / kOwnAcross;
      const int patch = (slab * kWarpsDown + row_of(warp) / kPatchRows) * kAcross +
                        column_of(warp) / kPatchColumns + fragment / 4 % kOwnAcross;
      const Sum* from = &sums[slab][fragment % (4 * kOwnAcross) * 4];
      send(patch % kSplits, inbox(patch / kSplits, rank_, fragment % 4), &shared_.delivered,
           Pack<Sum, 4>{{from[0], from[1], from[2], from[3]}});
    }
    await(&shared_.delivered, 0);
#pragma unroll 1
    for (int slot = warp; slot < own_patches(); slot += kWarps) {
      if (!writer.is_inside(patch_in(slot, tile))) continue;
      if (slot != warp) writer.load(patch_in(slot, tile));
#pragma unroll
      for (int fragment = 0; fragment < 4; ++fragment) {
        Pack<Sum, 4> total = load_pack<4>(inbox(slot, 0, fragment));
#pragma unroll
        for (int sender = 1; sender < kSplits; ++sender) {
          const Pack<Sum, 4> part = load_pack<4>(inbox(slot, sender, fragment));
          for (int lane = 0; lane < 4; ++lane) total.lane[lane] += part.lane[lane];
        }
        writer.stage(fragment, total.lane[0], total.lane[1], total.lane[2], total.lane[3]);
      }
      writer.finish(patch_in(slot, tile));
    }
  }

  void multiply(int warp) {
    PatchWriter<Problem> writer(problem_, shared_.patches[warp]);
    Ring ring;
    await_inputs();
#pragma unroll 1
    for (Index number = first_tile(); number < problem_.tiles(); number += tile_stride()) {
      const Corner<Index> tile = problem_.locate(number);
      Sums sums;
      if constexpr (kSplits > 1) {
        if (warp < own_patches()) writer.load(patch_in(warp, tile));
        accumulate(sums, ring, warp);
        finish_together(sums, tile, warp, writer);
        return;
      }
      const Corner<Index> own = {tile.batch, tile.row + row_of(warp),
                                 tile.column + column_of(warp)};
      writer.load(own);
      for (int slab = 0; slab < kSlabs && kSlabs * kOwnAcross > 1; ++slab) {
        writer.prefetch({own.batch, own.row + slab * kSlabRows, own.column}, kOwnAcross);
      }
      accumulate(sums, ring, warp);
      // `wgmma` is so soon done with narrow operands that the cost of a loop shows.
      writer.template finish_all<(Problem::kByWarpgroups && sizeof(T) < 4)>(own, kSlabRows, sums);
    }
  }

  const Problem& problem_;
  Shared& shared_;
  int rank_;
  Index first_step_;
  Index steps_;
};
