// A piece of a matrix in shared memory: how a block copies it there, and how a warp reads it.
#pragma once

#include "prelude.cuh"

/// Where a line of a tile starts. One that does not exist is all zeros, and is not read.
template <class T>
struct Line {
  const T* start;
  bool exists;
};

/// How the reads of a fragment come to miss each other's banks.
enum class Banks : char {
  Padded,    ///< Lines of any length have a gap between them.
  Swizzled,  ///< Lines of 32, 64 or 128 bytes have their chunks in the order that TMA gives them.
  FromTma,   ///< The same, and float32 has been rounded to TF32 on the way.
};

template <class T, int kRowCount, int kDepthCount, bool kRunsAlongDepth,
          Banks kBanks = Banks::Padded>
struct alignas(16) Tile {
  using Element = T;
  static constexpr int kRows = kRowCount;
  static constexpr int kDepth = kDepthCount;
  static constexpr bool kAlongDepth = kRunsAlongDepth;
  static constexpr bool kIsSwizzled = kAlongDepth && kBanks != Banks::Padded;
  static constexpr int kChunk = 16 / sizeof(T);  ///< Elements a copy.
  static constexpr int kLines = kAlongDepth ? kRows : kDepth;
  static constexpr int kLength = kAlongDepth ? kDepth : kRows;
  static constexpr unsigned kChunks = kLength / kChunk;  ///< Of a line.

  static constexpr int kPlainUnrolling = 4;

  T lines[kLines][kLength + (kIsSwizzled ? 0 : kAlongDepth ? kChunk : 8)];

  /// The place of an element in its line. Lines that are eight apart have the same order.
  static int place(unsigned line, int offset) {
    return kIsSwizzled ? offset ^ static_cast<int>(line % 8 * kChunks / 8 * kChunk) : offset;
  }

  const T& at(int row, int depth) const {
    return kAlongDepth ? lines[row][place(row, depth)] : lines[depth][row];
  }

  /// This lane's words of 16 rows and two chunks of depth: one left operand of `mma`, or if
  /// `kIsRight` two right ones. `row` is a multiple of 8.
  template <bool kIsRight>
  void load(unsigned (&words)[4], int row, int depth) const {
    const auto row_of = [&](int part) { return row + (kIsRight ? part / 2 : part % 2) * 8; };
    const auto depth_of = [&](int part) {
      return depth + (kIsRight ? part % 2 : part / 2) * kChunk;
    };
    const int lane = own_lane();
    if constexpr (kAlongDepth) {
      load_matrices<false>(words,
                           &lines[row_of(lane / 8) + lane % 8][place(lane, depth_of(lane / 8))]);
    } else if constexpr (sizeof(T) == 2) {
      load_matrices<true>(words, &at(row_of(lane / 8), depth_of(lane / 8) + lane % 8));
    } else {
#pragma unroll
      for (int part = 0; part < 4; ++part) {
        words[part] =
            scalar::bitcast<unsigned>(at(row_of(part) + lane / 4, depth_of(part) + lane % 4));
      }
    }
    if constexpr (sizeof(T) == 4 && kBanks != Banks::FromTma) {
#pragma unroll
      for (unsigned& word : words) word = round_to_tf32(scalar::bitcast<float>(word));
    }
  }

  template <int kThreads>
  static constexpr int kChunksEach = (kLines * kChunks + kThreads - 1) / kThreads;

  /// One of this thread's chunks. As a rule they all have the same place in their lines.
  template <int kThreads>
  T* own_chunk(int line, int offset) {
    const bool are_alike = kThreads % (8 * kChunks) == 0;
    return &lines[line][place(are_alike ? threadIdx.x / kChunks : line, offset)];
  }

  /// Visits this thread's share of the chunks, with a number that counts them from 0.
  template <int kThreads, class Visit>
  static void for_each_chunk(Visit visit) {
#pragma unroll
    for (unsigned start = 0; start < kLines * kChunks; start += kThreads) {
      // Spelled so that a thread's offset is plainly the same each time, where it is.
      const unsigned chunk = start % kChunks + threadIdx.x;
      const auto line = static_cast<int>(start / kChunks + chunk / kChunks);
      if (start + kThreads > kLines * kChunks && line >= kLines) break;
      visit(start / kThreads, line, static_cast<int>(chunk % kChunks * kChunk));
    }
  }

  /// How many bytes of a chunk are to be read, where a line has `length` elements.
  template <class Index>
  static int valid_bytes(const Line<T>& line, Index length, int offset) {
    const bool copies = line.exists && offset < length;
    return copies ? static_cast<int>(lesser<Index>(length - offset, kChunk) * sizeof(T)) : 0;
  }

  /// Starts the block's copy of the tile. `source(number, line)` gives the Line of each chunk. Its
  /// elements from `length` on are taken as zeros. `kIsWhole` says that no chunk straddles that.
  template <int kThreads, bool kIsWhole = false, class Index, class Source>
  void fill(Index length, Source source) {
#ifdef HAS_ASYNC_COPY
    for_each_chunk<kThreads>([&](int number, int line, int offset) {
      const Line<T> from = source(number, line);
      T* to = own_chunk<kThreads>(line, offset);
      if constexpr (kIsWhole) {
        copy_or_clear(to, from.start + offset, from.exists && offset < length);
      } else {
        copy_async(to, from.start + offset, valid_bytes(from, length, offset));
      }
    });
#else
    InFlight<kThreads> chunks;
    chunks.template fill<kThreads, kIsWhole>(length, source);
    chunks.land(*this);
#endif
  }

  /// A thread's share of a tile in its registers. With no asynchronous copies, this lets all the
  /// loads be under way at once, and during other work.
  template <int kThreads>
  struct InFlight {
    Pack<unsigned, 4> words[kChunksEach<kThreads>];
    int bytes[kChunksEach<kThreads>];

    /// As a tile's own. A chunk is read whole if any of it exists: it is aligned, so that is safe.
    template <int, bool kIsWhole = false, class Index, class Source>
    void fill(Index length, Source source) {
      for_each_chunk<kThreads>([&](int number, int line, int offset) {
        const Line<T> from = source(number, line);
        bytes[number] = kIsWhole ? (from.exists && offset < length ? 16 : 0)
                                 : valid_bytes(from, length, offset);
        words[number] = {};
        if (bytes[number] > 0)
          words[number] = load_pack<4>(reinterpret_cast<const unsigned*>(from.start + offset));
      });
    }

    void land(Tile& tile) const {
      for_each_chunk<kThreads>([&](int number, int line, int offset) {
        Pack<unsigned, 4> chunk = words[number];
        if (bytes[number] % 16 != 0) {
#pragma unroll
          for (int word = 0; word < 4; ++word) {
            const int kept = greater(bytes[number] - 4 * word, 0);
            if (kept < 4) chunk.lane[word] &= (1U << 8 * kept) - 1;
          }
        }
        store_pack<4>(reinterpret_cast<unsigned*>(tile.template own_chunk<kThreads>(line, offset)),
                      chunk);
      });
    }
  };
};
