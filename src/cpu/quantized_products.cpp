// MatMulStep and ConvStep on bytes, and MatMulStep with packed weights.
#include <algorithm>
#include <cstring>

#include "cpu/onednn.hpp"
#include "cpu/product_step.hpp"
#include "cpu/specialize.hpp"
#include "cpu/threads.hpp"
#include "cpu/vector_loops.hpp"
#include "ir/array_loops.hpp"
#include "ir/shape.hpp"

namespace hotloop::cpu {
namespace {

int64_t parts_of(int64_t count, int64_t part) { return (count + part - 1) / part; }

/// Cuts a batch of products into tiles, and into at least one for each thread where that is easy.
struct Tiles {
  struct Tile {
    int64_t item;
    int64_t row;
    int64_t rows;
    int64_t column;
    int64_t columns;
  };

  Tiles(int64_t items, int64_t rows, int64_t columns, int64_t tile_rows, int threads)
      : items(items),
        rows(rows),
        columns(columns),
        tile_rows(std::min(tile_rows, rows)),
        threads(threads) {
    constexpr int64_t kColumnMultiple = 48;
    const int64_t across = parts_of(threads, items * parts_of(rows, tile_rows));
    tile_columns = parts_of(parts_of(columns, across), kColumnMultiple) * kColumnMultiple;
  }

  template <class Work>
  void for_each(const Work& work) const {
    const int64_t down = parts_of(rows, tile_rows);
    const int64_t across = parts_of(columns, tile_columns);
    const ThreadLimit limit(1);
    in_parallel(items * down * across, threads, [&](int thread, int64_t first, int64_t end) {
      for (int64_t number = first; number < end; ++number) {
        const int64_t row = number / across % down * tile_rows;
        const int64_t column = number % across * tile_columns;
        work(thread, Tile{number / across / down, row, std::min(tile_rows, rows - row), column,
                          std::min(tile_columns, columns - column)});
      }
    });
  }

  int64_t items;
  int64_t rows;
  int64_t columns;
  int64_t tile_rows;
  int64_t tile_columns;
  int threads;
};

int threads_for(const Kernel& epilogue, int64_t depth, const BindContext& context) {
  const auto results = static_cast<double>(ir::count_at(epilogue.outer, {context.symbols}));
  return cpu::threads_for(results * static_cast<double>(depth), context);
}

/// Writes out the windows of a convolution as the rows of a matrix.
class Windows {
 public:
  Windows(const ConvStep& step, const BindContext& context)
      : step_(step), image_(step.image, {step.batch}, context) {
    for (const size_t axis : {0, 1}) {
      input_[axis] = context(step.input_size[axis]);
      output_[axis] = context(step.output_size[axis]);
      pads_[axis] = context(step.pads[axis]);
    }
  }

  void write(uint8_t* to, const Frame& frame, int64_t pixel) const {
    const uint8_t* image = image_.at<uint8_t>(frame, pixel / output_[1] / output_[0]);
    const std::array at = {pixel / output_[1] % output_[0], pixel % output_[1]};
    const auto under = [&](size_t axis, int64_t tap) {
      return at[axis] * step_.strides[axis] + tap * step_.dilations[axis] - pads_[axis];
    };
    for (int64_t tap = 0; tap < step_.taps[0] * step_.taps[1]; ++tap, to += step_.channels) {
      const int64_t y = under(0, tap / step_.taps[1]);
      const int64_t x = under(1, tap % step_.taps[1]);
      if (y >= 0 && y < input_[0] && x >= 0 && x < input_[1]) {
        std::memcpy(to, image + y * image_.strides[1] + x * image_.strides[2], step_.channels);
      } else {
        std::memset(to, 0, step_.channels);
      }
    }
  }

 private:
  const ConvStep& step_;
  Batch image_;
  std::array<int64_t, 2> input_;
  std::array<int64_t, 2> output_;
  std::array<int64_t, 2> pads_;
};

/// The columns of a step's packed weights, with their scales and zero points as floats.
class PackedColumns {
 public:
  PackedColumns(const MatMulStep& step, const Program& program)
      : step_(step),
        packing_(step.packing.value()),
        program_(program),
        blocks_(step.depth.constant() / packing_.block) {}

  int64_t scratch_floats() const { return 2 * (blocks_ + kPackedLanes); }

  void prepare(float* scratch) const {
    std::fill_n(scratch, scratch_floats(), 0);
    std::fill_n(scratch + blocks_ + kPackedLanes, blocks_, 1 << (packing_.bits - 1));
  }

  PackedColumn at(const Frame& frame, int64_t column, float* scratch) const {
    const auto widen = [&](float* to, BufferId table, ir::MapLoop cast) {
      const size_t bytes = size_of(program_.buffers[table].dtype);
      cast(to, frame.buffers[table] + column * blocks_ * bytes, nullptr, nullptr, blocks_);
    };
    float* zeros = scratch + blocks_ + kPackedLanes;
    widen(scratch, packing_.scales, cast_scales_);
    if (packing_.zeros) widen(zeros, *packing_.zeros, cast_zeros_);
    const auto* codes = reinterpret_cast<const uint8_t*>(frame.buffers[step_.b.buffer]);
    return {codes + column * step_.b.strides[0].constant(),
            scratch,
            zeros,
            step_.depth.constant(),
            packing_.bits,
            packing_.block};
  }

 private:
  ir::MapLoop cast_of(BufferId table) const {
    return vector_map_loop(ir::ScalarOp::Cast, DType::Float32, program_.buffers[table].dtype);
  }

  const MatMulStep& step_;
  Packing packing_;
  const Program& program_;
  int64_t blocks_;
  ir::MapLoop cast_scales_ = cast_of(packing_.scales);
  ir::MapLoop cast_zeros_ = cast_of(packing_.zeros.value_or(packing_.scales));
};

}  // namespace

BoundStep bind_byte_matmul(const MatMulStep& step, const BindContext& context) {
  constexpr int64_t kTileRows = 256;
  const int64_t depth = context(step.depth);
  return bind_product(step.epilogue, depth, context, [&](BoundStep&) -> Producer {
    const Tiles tiles(ir::count_at(step.batch, {context.symbols}), context(step.rows),
                      context(step.columns), kTileRows, threads_for(step.epilogue, depth, context));
    return [=, a = Batch(step.a, step.batch, context), b = Batch(step.b, step.batch, context)](
               const Frame& frame, float* product) {
      tiles.for_each([&](int, const Tiles::Tile& tile) {
        auto* result = reinterpret_cast<int32_t*>(product) +
                       (tile.item * tiles.rows + tile.row) * tiles.columns + tile.column;
        multiply({result, a.at<uint8_t>(frame, tile.item) + tile.row * a.row_stride(),
                  b.at<int8_t>(frame, tile.item) + tile.column * b.row_stride(), tiles.columns,
                  a.row_stride(), b.row_stride(), tile.rows, tile.columns, depth});
      });
    };
  });
}

BoundStep bind_byte_conv(const ConvStep& step, const BindContext& context) {
  constexpr int64_t kTileRows = 128;
  const int64_t depth = step.taps[0] * step.taps[1] * step.channels;
  return bind_product(step.epilogue, depth, context, [&](BoundStep& bound) -> Producer {
    const Tiles tiles(1, context(step.epilogue.outer[0]), step.filters, kTileRows,
                      threads_for(step.epilogue, depth, context));
    const size_t patches = bound.reserve(tiles.threads * tiles.tile_rows * depth);
    const Batch weights(step.weights, {}, context);
    const std::vector<int64_t> sizes = {step.filters, step.taps[0], step.taps[1], step.channels};
    std::vector<ir::CopyAxis> to_dense;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      to_dense.push_back(
          {sizes[axis], count_of(std::span(sizes).subspan(axis + 1)), weights.strides[axis]});
    }
    const bool is_dense = context.program.buffers[weights.buffer].kind == Buffer::Kind::Constant;
    const size_t copy = bound.reserve(is_dense ? 0 : step.filters * depth);
    return [=, windows = Windows(step, context)](const Frame& frame, float* product) {
      const int8_t* b = weights.at<int8_t>(frame, 0);
      if (!is_dense) {
        ir::strided_copy(frame.workspace + copy, b, 1, to_dense);
        b = reinterpret_cast<const int8_t*>(frame.workspace + copy);
      }
      tiles.for_each([&](int thread, const Tiles::Tile& tile) {
        auto* a = reinterpret_cast<uint8_t*>(frame.workspace + patches) +
                  thread * tiles.tile_rows * depth;
        for (int64_t row = 0; row < tile.rows; ++row)
          windows.write(a + row * depth, frame, tile.row + row);
        multiply({reinterpret_cast<int32_t*>(product) + tile.row * tiles.columns + tile.column, a,
                  b + tile.column * depth, tiles.columns, depth, depth, tile.rows, tile.columns,
                  depth});
      });
    };
  });
}

// One row meets the codes as they are decoded. For more, each thread unpacks a panel at a time.
BoundStep bind_packed_matmul(const MatMulStep& step, const BindContext& context) {
  const int64_t depth = step.depth.constant();
  return bind_product(step.epilogue, depth, context, [&](BoundStep& bound) -> Producer {
    const int64_t rows = context(step.rows);
    const int64_t columns = context(step.columns);
    const int64_t bits = step.packing->bits;
    const int64_t padded = interleaved_depth(depth, bits);
    const int64_t panel_columns = rows == 1 ? 0 : std::clamp<int64_t>(2 * rows / 16 * 16, 32, 256);
    const int threads = threads_for(step.epilogue, depth, context);
    const PackedColumns weights(step, context.program);
    const int64_t each = parts_of(panel_columns * padded + weights.scratch_floats(), 32) * 32;
    const size_t place = bound.reserve((rows * padded + threads * each) * sizeof(float));
    return [=, a = Batch(step.a, {}, context)](const Frame& frame, float* product) {
      auto* interleaved = reinterpret_cast<float*>(frame.workspace + place);
      for (int64_t row = 0; row < rows; ++row) {
        interleave(interleaved + row * padded, a.at<float>(frame, 0) + row * a.row_stride(), depth,
                   bits);
      }
      const ThreadLimit limit(1);
      in_parallel(columns, threads, [&](int thread, int64_t first, int64_t end) {
        float* panel = interleaved + rows * padded + thread * each;
        float* scratch = panel + panel_columns * padded;
        weights.prepare(scratch);
        for (; rows == 1 && first < end; ++first)
          product[first] = dot(weights.at(frame, first, scratch), interleaved);
        for (; first < end; first += panel_columns) {
          const int64_t count = std::min(panel_columns, end - first);
          for (int64_t column = 0; column < count; ++column)
            unpack(panel + column * padded, weights.at(frame, first + column, scratch));
          multiply(product + first, columns, {interleaved, padded, false}, {panel, padded, true},
                   rows, count, padded);
        }
      });
    };
  });
}

}  // namespace hotloop::cpu
