#include "cuda/emit/gemm_shape.hpp"

#include <algorithm>

#include "ir/shape.hpp"

namespace hotloop::cuda {
namespace {

constexpr size_t kMapAxes = 4;
constexpr int64_t kLargestHalo = 64;

/// The stride between neighbouring pixels, if each output pixel reads just its own input pixel
/// and that stride is the same throughout.
std::optional<ir::Dim> pixel_stride(const ConvStep& conv) {
  for (size_t axis = 0; axis < 2; ++axis) {
    if (conv.taps[axis] != 1 || conv.strides[axis] != 1 || !conv.pads[axis].is(0) ||
        !conv.input_size[axis].same(conv.output_size[axis])) {
      return std::nullopt;
    }
  }
  const ir::Shape pixels = {conv.batch, conv.input_size[0], conv.input_size[1]};
  const ir::Dim count = ir::count_of(pixels);
  if (count.is(1)) return conv.image.strides[2];
  return ir::stride_along(
      ir::offset_at(ir::unflatten_index(ir::Dim::axis(0, count), pixels), conv.image.strides), 0);
}

/// An im2col map visits the window positions from its lower corner to the image's far edge plus
/// its upper corner. `axis` is 0 for the height.
std::pair<int64_t, int64_t> corners(const ConvStep& conv, size_t axis, Symbols symbols) {
  const int64_t lower = -conv.pads[axis].evaluate({symbols});
  return {lower, lower + (conv.output_size[axis].evaluate({symbols}) - 1) * conv.strides[axis] -
                     (conv.input_size[axis].evaluate({symbols}) - 1)};
}

}  // namespace

GemmShape::GemmShape(const MatMulStep& step, const Program& program)
    : element(program.buffers[step.a.buffer].dtype),
      weight(step.packing ? element : program.buffers[step.b.buffer].dtype),
      batch(step.batch),
      depth(step.depth),
      a(step.a),
      b(step.b),
      epilogue(step.epilogue),
      packed(step.packing ? &step : nullptr) {}

GemmShape::GemmShape(const ConvStep& step, const Program& program)
    : element(program.buffers[step.image.buffer].dtype),
      weight(program.buffers[step.weights.buffer].dtype),
      depth(step.channels / step.groups),
      a(step.image),
      b(step.weights),
      epilogue(step.epilogue) {
  if (const std::optional<ir::Dim> stride = pixel_stride(step)) {
    a.strides = {*stride, 1};
    b.strides = {b.strides[0], 1};
  } else {
    conv = &step;
  }
  if (step.groups == 1) return;
  const int64_t filters = step.filters / step.groups;
  batch = {step.groups};
  a.strides.insert(a.strides.begin(), depth);
  b.strides.insert(b.strides.begin(), b.strides[0] * filters);
  epilogue.outer = {step.groups, epilogue.outer[0], filters};
  const ir::Shape axes = ir::axes_of(epilogue.outer);
  replace_axes(epilogue, {axes[1], axes[0] * filters + axes[2]});
}

int64_t GemmShape::step_bytes(const Tiling& tiling) const {
  if (!depth.is_constant()) return tiling.step_bytes;
  const int64_t bytes = depth.constant() * static_cast<int64_t>(size_of(element));
  return bytes > 64 ? tiling.step_bytes : bytes > 32 ? 64 : 32;
}

ir::Dim GemmShape::steps_a_tap(const Tiling& tiling) const {
  return ir::ceil_div(depth, step_bytes(tiling) / static_cast<int64_t>(size_of(element)));
}

ir::Dim GemmShape::steps(const Tiling& tiling) const {
  return steps_a_tap(tiling) *
         (conv != nullptr ? conv->taps[0] * conv->taps[1] / tiling.strip.taps : 1);
}

Strip GemmShape::strip() const {
  if (conv == nullptr || conv->strides[1] != 1) return {};
  const int64_t halo = (conv->taps[1] - 1) * conv->dilations[1];
  if (halo > kLargestHalo) return {};
  return {static_cast<int>(conv->taps[1]), static_cast<int>(halo)};
}

bool GemmShape::is_bounded(const Program& program) const {
  ir::Shape sizes = {depth, a.offset, b.offset};
  for (const ir::Shape* more : {&epilogue.outer, &a.strides, &b.strides})
    sizes.insert(sizes.end(), more->begin(), more->end());
  if (conv != nullptr)
    sizes.insert(sizes.end(),
                 {conv->input_size[0], conv->input_size[1], conv->pads[0], conv->pads[1]});
  return std::ranges::any_of(sizes, [&](const ir::Dim& size) { return program.is_bounded(size); });
}

bool GemmShape::suits_tensor_maps(Symbols symbols) const {
  if (!runs_along_depth(a) || !runs_along_depth(b) || batch.size() + 2 > kMapAxes) return false;
  const int64_t largest = std::max({rows().evaluate({symbols}), columns().evaluate({symbols}),
                                    depth.evaluate({symbols}), ir::count_at(batch, {symbols})});
  if (largest > INT32_MAX / 2) return false;
  if (conv != nullptr && conv->groups > 1) {
    // An image's map has no axis for the groups, so a step must not reach into the next one.
    const int64_t bytes = depth.constant() * static_cast<int64_t>(size_of(element));
    if (bytes % step_bytes({}) != 0) return false;
  }
  for (size_t axis = 0; conv != nullptr && axis < 2; ++axis) {
    const auto [lower, upper] = corners(*conv, axis, symbols);
    if (std::min(lower, upper) < -128 ||
        std::max(lower, upper + (axis == 1 ? strip().halo : 0)) > 127 || conv->strides[axis] > 8 ||
        (conv->taps[axis] - 1) * conv->dilations[axis] > 255) {
      return false;
    }
  }
  return true;
}

std::vector<TensorMap> GemmShape::tensor_maps(const Tiling& tiling, Symbols symbols,
                                              const Addresses& addresses) const {
  const size_t bytes = size_of(element);
  const auto step = static_cast<uint32_t>(step_bytes(tiling) / bytes);
  const auto describe = [&](size_t slot, const View& view, ir::Shape sizes,
                            std::vector<uint32_t> box) {
    TensorMap map{slot * 128, element,
                  addresses.buffers[view.buffer] + view.offset.evaluate({symbols}) * bytes};
    map.box = std::move(box);
    ir::Shape strides(view.strides.end() - std::ssize(sizes), view.strides.end());
    sizes.insert(sizes.begin(), kMapAxes - sizes.size(), 1);
    strides.insert(strides.begin(), kMapAxes - strides.size(), 0);
    // TMA reads whole rows several times faster than it fills in the rest of one.
    map.sizes = {
        static_cast<uint64_t>(std::max(sizes.back().evaluate({symbols}), view.padded_row))};
    // An axis of one element, or one that repeats, gets the stride that a dense tensor would have.
    uint64_t span = (map.sizes[0] * bytes + 15) / 16 * 16;
    for (size_t axis = kMapAxes - 1; axis-- > 0;) {
      const auto size =
          static_cast<uint64_t>(strides[axis].is(0) ? 1 : sizes[axis].evaluate({symbols}));
      map.sizes.push_back(size);
      map.byte_strides.push_back(size == 1 ? span : strides[axis].evaluate({symbols}) * bytes);
      span = std::max(span, size * map.byte_strides.back());
    }
    return map;
  };
  const auto down = static_cast<uint32_t>(tiling.rows + tiling.strip.halo_rows());
  const auto across = static_cast<uint32_t>(tiling.columns);
  if (conv == nullptr) {
    const auto matrices = [&](const ir::Dim& lines) {
      ir::Shape sizes = batch;
      sizes.insert(sizes.end(), {lines, depth});
      return sizes;
    };
    std::vector<TensorMap> maps = {describe(0, a, matrices(rows()), {step, down, 1, 1})};
    if (packed == nullptr)
      maps.push_back(describe(1, b, matrices(columns()), {step, across, 1, 1}));
    return maps;
  }
  TensorMap image = describe(
      0, a, {conv->batch, conv->input_size[0], conv->input_size[1], conv->channels}, {step, down});
  image.im2col = true;
  for (size_t axis = 0; axis < 2; ++axis) {
    const auto [lower, upper] = corners(*conv, axis, symbols);
    image.lower_corner[1 - axis] = static_cast<int>(lower);
    image.upper_corner[1 - axis] = static_cast<int>(upper);
    image.pixel_strides[1 - axis] = static_cast<uint32_t>(conv->strides[axis]);
  }
  image.upper_corner[0] += tiling.strip.halo;
  return {image, describe(1, b, {conv->filters, conv->taps[0], conv->taps[1], depth},
                          {step, 1, 1, across})};
}

}  // namespace hotloop::cuda
