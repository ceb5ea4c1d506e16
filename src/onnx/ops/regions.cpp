// Pools over regions of an image, whose corners come from data.
#include <array>

#include "onnx/ops/data_dependent.hpp"
#include "onnx/ops/families.hpp"
#include "onnx/ops/interpolation.hpp"
#include "onnx/ops/window.hpp"

namespace hotloop::onnx {
namespace {

/// Pools the regions at `picked`, none of which reads over `rows` by `columns` points for a bin.
using RegionPool = std::function<Value(const Value& picked, const Dim& rows, const Dim& columns)>;

/// How many regions are in each batch, from the largest regions down.
Shape batch_sizes(const Dim& regions) {
  constexpr int64_t kFewest = 16;
  if (!at_most(kFewest, regions)) return {regions};
  Shape sizes;
  Dim rest = regions;
  for (const int64_t share : {128, 32, 8, 4}) {
    sizes.push_back(floor_div(regions, share) + 1);
    rest = rest - sizes.back();
  }
  return join(sizes, {max(rest, 1)});
}

/// A kernel reads equally many points for every region. So the regions are sorted by the points
/// that a bin of theirs needs, `rows` by `columns`, and pooled in batches that grow as the regions
/// shrink. Each batch pays for its own largest region, which the host waits to learn.
Value pooled_by_size(const Context& node, const Value& rows, const Value& columns,
                     const RegionPool& pool) {
  const Dim& regions = rows.size(0);
  const Shape sizes = batch_sizes(regions);
  const auto batches_of = [&](const Value& order) {
    Values batches;
    Dim start = 0;
    for (const Dim& size : sizes) {
      batches.push_back(slice(order, 0, start, size));
      start = start + size;
    }
    return batches;
  };
  const Values settled = settle(node, [&] {
    const Value order =
        sizes.size() == 1 ? arange(regions) : arg_sort(maximum(rows, columns), 0, true);
    Values most;
    for (const Value& batch : batches_of(order)) {
      for (const Value& points : {rows, columns}) {
        most.push_back(cast(reduce(ScalarOp::Max, gather(points, 0, batch), {0}), DType::Int64));
      }
    }
    return Values{concat(most, 0), order};
  });

  const Shape most = node.dims_of(settled[0]);
  const Value order = broadcast_to(settled[1], {regions});
  Values parts;
  for (const Value& batch : batches_of(order)) {
    const size_t first = 2 * parts.size();
    parts.push_back(pool(batch, max(most[first], 1), max(most[first + 1], 1)));
  }
  if (parts.size() == 1) return parts[0];
  return gather(concat(parts, 0), 0, arg_sort(order, 0, false));
}

// The pools work in the axes [region, bin row, bin column, row, column, channel], on an image whose
// channels are last, so that each point that they read is one run of memory.

Value by_region(const Value& x) { return along(x, 0, 6); }

Value channels_last(const Value& image) { return row_major_copy(transpose(image, {0, 2, 3, 1})); }

/// From those axes, with the rows and columns reduced, to [region, channel, bin row, bin column].
Value channels_first(const Value& pooled) {
  return transpose(row_major_copy(drop_axes(pooled, {3, 4})), {0, 3, 1, 2});
}

/// RoiAlign's bins along one axis of the image, for each region.
struct AlignedBins {
  Value start;
  Value size;
  Value samples;  ///< In one bin.
};

AlignedBins aligned_bins(const Context& node, const Value& regions, int64_t axis, const Dim& bins) {
  const bool centered = node.opset() >= 16 && node.choice("coordinate_transformation_mode",
                                                          {"half_pixel", "output_half_pixel"}) == 0;
  const auto edge = [&](int64_t column) {
    return take(regions, 1, column) * node.real("spatial_scale", 1) - (centered ? 0.5 : 0);
  };
  const Value start = edge(1 - axis);
  const Value length = edge(3 - axis) - start;
  const Value size = (centered ? length : maximum(length, 1)) / number(bins, regions.dtype());
  const int64_t ratio = node.integer("sampling_ratio", 0);
  return {start, size,
          ratio > 0 ? ir::full({1}, size.dtype(), static_cast<double>(ratio))
                    : map(ScalarOp::Ceil, {size})};
}

/// The points that RoiAlign reads along one axis of the image.
struct RoiSamples {
  Value count;  ///< In one bin, for each region.
  Value used;
  Taps taps;
};

RoiSamples roi_samples(const Context& node, const Value& regions, int64_t axis, const Dim& size,
                       const Dim& bins, const Dim& most) {
  const DType real = regions.dtype();
  const AlignedBins aligned = aligned_bins(node, regions, axis, bins);
  const Value bin = by_region(aligned.size);
  const Value count = by_region(aligned.samples);
  const Value sample = cast(arange(most, 2 - axis), real);
  const Value source = by_region(aligned.start) + cast(arange(bins, 4 - axis), real) * bin +
                       (sample + 0.5) * bin / maximum(count, 1);
  const Value used = less(sample, count);
  Taps taps = linear_taps(Position::of(clamp(source, 0, number(size - 1, real))));
  for (Tap& tap : taps) {
    tap.inside = used & less_equal(-1, source) & less_equal(source, number(size, real));
  }
  return {count, used, with_edges(taps, size)};
}

Results roi_align(const Context& node) {
  const Value x = input_of_rank(node, 0, 4);
  const Value regions = widened(reshape(input_of_rank(node, 1, 2), {node.input(1).size(0), 4}));
  const Shape pooled = {regions.size(0), x.size(1), positive(node, "output_height", 1),
                        positive(node, "output_width", 1)};
  if (count_of(pooled).is(0)) return full(pooled, x.dtype(), 0);
  const Value images = checked_indices(reshape(node.input(2), {pooled[0]}), x.size(0));
  const ScalarOp combine = node.choice("mode", {"avg", "max"}) == 0 ? ScalarOp::Add : ScalarOp::Max;
  const Value pixels = channels_last(x);

  const auto pool = [&](const Value& picked, const Dim& most_rows, const Dim& most_columns) {
    const Value corners = gather(regions, 0, picked);
    const RoiSamples rows = roi_samples(node, corners, 0, x.size(2), pooled[2], most_rows);
    const RoiSamples columns = roi_samples(node, corners, 1, x.size(3), pooled[3], most_columns);
    const Shape shape = {picked.size(0), pooled[2], pooled[3], most_rows, most_columns, pooled[1]};
    Coordinates at = coordinates_of({0, 0, 0, axes_of(shape).back()});
    at[0] = by_region(gather(images, 0, picked));
    const std::array<AxisTaps, 2> taps = {{{1, rows.taps}, {2, columns.taps}}};
    const Value samples = interpolate(pixels, shape, at, taps, combine);
    const Value count = maximum(rows.count, 0) * maximum(columns.count, 0);
    Value y = sum(samples, {3, 4}) / maximum(count, 1);
    if (combine == ScalarOp::Max) {
      y = reduce(combine, select(rows.used & columns.used, samples, -kInfinity), {3, 4});
      y = select(less(0, count), y, 0);
    }
    return channels_first(cast(y, x.dtype()));
  };
  if (const int64_t ratio = node.integer("sampling_ratio", 0); ratio > 0) {
    return pool(arange(pooled[0]), ratio, ratio);
  }
  return pooled_by_size(node, aligned_bins(node, regions, 0, pooled[2]).samples,
                        aligned_bins(node, regions, 1, pooled[3]).samples, pool);
}

/// The pixels of MaxRoiPool's bins along one axis of the image, as int64 [regions, bins].
struct PixelRanges {
  Value first;
  Value count;
};

PixelRanges pixel_ranges(const Context& node, const Value& regions, int64_t axis, const Dim& pixels,
                         int64_t bins) {
  const auto edge = [&](int64_t column) {  // Rounded half away from zero.
    const Value scaled = slice(regions, 1, column, 1) * node.real("spatial_scale", 1);
    return where(less(scaled, 0), -floor(0.5 - scaled), floor(scaled + 0.5));
  };
  const Value start = edge(2 - axis);
  const Value size = maximum(edge(4 - axis) - start + 1, 1) / static_cast<double>(bins);
  const Value bin = cast(arange(bins), start.dtype());
  const auto pixel = [&](const Value& offset) {
    return clamp(cast(start + offset, DType::Int64), 0, ir::scalar(pixels));
  };
  const Value first = pixel(floor(bin * size));
  return {first, pixel(map(ScalarOp::Ceil, {(bin + 1) * size})) - first};
}

Results max_roi_pool(const Context& node) {
  const Value x = input_of_rank(node, 0, 4);
  const Value regions = widened(reshape(input_of_rank(node, 1, 2), {node.input(1).size(0), 5}));
  const auto bins = per_axis(node, "pooled_shape", 2, 1);
  const Shape pooled = {regions.size(0), x.size(1), bins[0], bins[1]};
  if (count_of(pooled).is(0) || count_of(x.shape()).is(0)) return full(pooled, x.dtype(), 0);
  const Value images = checked_indices(cast(take(regions, 1, 0), DType::Int64), x.size(0));
  const std::array ranges = {pixel_ranges(node, regions, 0, x.size(2), bins[0]),
                             pixel_ranges(node, regions, 1, x.size(3), bins[1])};

  const Value pixels = channels_last(x);

  // A bin with fewer pixels than the most reads its last again.
  const auto pool = [&](const Value& picked, const Dim& most_rows, const Dim& most_columns) {
    const Shape shape = {picked.size(0), pooled[2], pooled[3], most_rows, most_columns, pooled[1]};
    Coordinates at = coordinates_of({0, 0, 0, axes_of(shape).back()});
    at[0] = by_region(gather(images, 0, picked));
    Value is_empty = zero(DType::Bool);
    for (const int64_t axis : {0, 1}) {
      const Shape by_bin = with({picked.size(0), 1, 1, 1, 1, 1}, 1 + axis, bins[axis]);
      const Value first = reshape(gather(ranges[axis].first, 0, picked), by_bin);
      const Value count = reshape(gather(ranges[axis].count, 0, picked), by_bin);
      at[1 + axis] = clamp(first + minimum(arange(shape[3 + axis], 2 - axis), count - 1), 0,
                           ir::scalar(x.size(2 + axis) - 1));
      is_empty = is_empty | less_equal(count, 0);
    }
    const Value largest = reduce(ScalarOp::Max, read_at(pixels, shape, at), {3, 4});
    return channels_first(select(is_empty, 0, largest));
  };
  const auto most = [](const PixelRanges& range) {
    return squeeze(reduce(ScalarOp::Max, range.count, {1}), 1);
  };
  return pooled_by_size(node, most(ranges[0]), most(ranges[1]), pool);
}

constexpr Operator kOperators[] = {
    {"MaxRoiPool", 1, max_roi_pool, "pooled_shape spatial_scale", "", kWaits},
    {"RoiAlign", 10, roi_align,
     "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
     "", kWaits},
};

}  // namespace

Family regions_operators() { return kOperators; }

}  // namespace hotloop::onnx
