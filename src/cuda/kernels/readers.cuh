// How the portable matrix kernel finds its operands' lines.
#pragma once

#include "gemm.cuh"
#include "tile.cuh"

/// Copies a matrix's tiles, step by step. What stays the same is worked out once, since a step has
/// few instructions to spare. A line past the edge repeats the last, and its sums are dropped.
template <class Problem, class Tile>
class MatrixReader {
 public:
  using Index = typename Problem::Index;
  using T = typename Tile::Element;

  /// The tile's lines are those from `start` on, of `size` in all.
  MatrixReader(const T* matrix, Index stride, Index start, Index size)
      : matrix_(matrix), stride_(stride), start_(start), size_(size) {
    if constexpr (Tile::kAlongDepth) {
      Tile::template for_each_chunk<kThreads>([&](int number, int line, int offset) {
        starts_[number] =
            settled(matrix + lesser<Index>(start + line, size - 1) * stride + offset) - offset;
      });
    }
  }

  /// `tap` is the offset of a filter's tap.
  template <class Target>
  void copy(Target& to, const Problem& problem, Index channel, Index tap = 0) const {
    if constexpr (Tile::kAlongDepth) {
      to.template fill<kThreads, Problem::kHasWholeChunks>(
          problem.depth() - channel, [&](int number, int /*line*/) {
            return Line<T>{starts_[number] + (tap + channel), true};
          });
    } else {
      to.template fill<kThreads>(size_ - start_, [&](int /*number*/, int line) {
        const Index depth = channel + line;
        return Line<T>{matrix_ + (depth * stride_ + start_), depth < problem.depth()};
      });
    }
  }

 private:
  static constexpr int kThreads = Problem::kThreads;

  const T* matrix_;
  Index stride_;
  Index start_;
  Index size_;
  const T* starts_[Tile::template kChunksEach<kThreads>];
};

/// The same for the pixels of a convolution's image.
template <class Problem, class Tile>
class ImageReader {
 public:
  using Index = typename Problem::Index;
  using T = typename Tile::Element;

  ImageReader(const Problem& problem, const T* image, Index first_row) {
    Tile::template for_each_chunk<kThreads>([&](int number, int line, int offset) {
      const auto [sample, y, x] =
          problem.window(lesser<Index>(first_row + line, problem.rows() - 1));
      corners_[number] = {settled(image + problem.pixel_offset(sample, y, x) + offset) - offset, y,
                          x};
    });
  }

  template <class Target>
  void copy(Target& to, const Problem& problem, const DepthCursor<Problem>& cursor) const {
    const Index down = cursor.tap_y * problem.dilation_y();
    const Index across = cursor.tap_x * problem.dilation_x();
    const Index tap = problem.pixel_offset(0, down, across) + cursor.channel;
    to.template fill<kThreads, Problem::kHasWholeChunks>(
        problem.depth() - cursor.channel, [&](int number, int /*line*/) {
          const auto [start, y, x] = corners_[number];
          return Line<T>{start + tap, is_below(y + down, problem.height()) &&
                                          is_below(x + across, problem.width())};
        });
  }

 private:
  static constexpr int kThreads = Problem::kThreads;

  struct Pixel {
    const T* start;
    Index y;
    Index x;
  };

  /// And not negative.
  static bool is_below(Index place, Index size) {
    if constexpr (sizeof(Index) == 4) return unsigned(place) < unsigned(size);
    return place >= 0 && place < size;
  }

  Pixel corners_[Tile::template kChunksEach<kThreads>];
};
