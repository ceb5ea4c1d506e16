// Resize and Upsample. Source positions are ratios of integers, so that rounding them is exact.
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "onnx/ops/families.hpp"
#include "onnx/ops/interpolation.hpp"

namespace hotloop::onnx {
namespace {

/// The most reads of the input for one output. Beyond it, the axes are filtered one after another.
constexpr double kMostTaps = 16;

/// If the first resized axis grows this many times, the others are resized before it, once for all
/// the rows that then share the result.
constexpr int64_t kGrowthForTwoPasses = 3;

enum class Mode : uint8_t { Nearest, Linear, Cubic };
enum class Rounding : uint8_t { PreferFloor, PreferCeil, Floor, Ceil };
enum class Transform : uint8_t {
  HalfPixel,
  HalfPixelSymmetric,
  PytorchHalfPixel,
  AlignCorners,
  Asymmetric,
  HalfPixelForNearest,
  CropAndResize,
};

struct Ratio {
  Dim numerator;
  Dim denominator;
};

Ratio reduced(const Dim& numerator, const Dim& denominator) {
  if (numerator.is_constant() && denominator.is_constant()) {
    const int64_t common = std::gcd(numerator.constant(), denominator.constant());
    return {numerator.constant() / common, denominator.constant() / common};
  }
  if (const auto up = exact_div(numerator, denominator)) return {*up, 1};
  if (const auto down = exact_div(denominator, numerator)) return {1, *down};
  return {numerator, denominator};
}

constexpr float kLargestScale = 0x1p24F;
constexpr uint64_t kNumeratorTag = uint64_t{1} << 62;
constexpr uint64_t kDenominatorTag = kNumeratorTag + 1;

/// A part of the first convergent of a scale's continued fraction that gives the same float32, so
/// that 0.6F means 3 / 5. The argument is the scale's bits. A scale out of range gives 0.
int64_t fraction_part(uint64_t tag, std::span<const int64_t> arguments) {
  const auto scale = std::bit_cast<float>(static_cast<int32_t>(arguments[0]));
  if (std::isnan(scale) || scale < 1 / kLargestScale || scale > kLargestScale) return 0;
  std::array<int64_t, 2> numerators = {0, 1};
  std::array<int64_t, 2> denominators = {1, 0};
  for (double rest = scale;; rest = 1 / (rest - std::floor(rest))) {
    const auto term = static_cast<int64_t>(rest);
    numerators = {numerators[1], term * numerators[1] + numerators[0]};
    denominators = {denominators[1], term * denominators[1] + denominators[0]};
    const double value = static_cast<double>(numerators[1]) / static_cast<double>(denominators[1]);
    if (static_cast<float>(value) == scale) break;
  }
  return tag == kNumeratorTag ? numerators[1] : denominators[1];
}

/// The scale with these bits. It stays symbolic, since old exporters compute scales from sizes.
Ratio ratio_of(const Dim& bits) {
  if (bits == std::bit_cast<int32_t>(1.0F)) return {1, 1};
  const Dim numerator = Dim::call(fraction_part, kNumeratorTag, {bits});
  require(numerator > 0, "a scale must be between 2^-24 and 2^24");
  return {max(numerator, 1), max(Dim::call(fraction_part, kDenominatorTag, {bits}), 1)};
}

/// One axis that changes.
struct ResizedAxis {
  int64_t axis;
  Dim from;
  Dim to;
  Ratio scale;
  Value region;  ///< Its start and end, for tf_crop_and_resize alone.
};
using ResizedAxes = std::vector<ResizedAxis>;

class Resizer {
 public:
  explicit Resizer(const Context& node)
      : node_(node), input_(node.input(0)), real_(interpolated_type(input_.dtype())) {
    const size_t mode = node.choice("mode", {"nearest", "linear", "cubic", "bilinear"});
    mode_ = mode == 3 ? Mode::Linear : static_cast<Mode>(mode);
    if (is_early()) return;
    rounding_ = static_cast<Rounding>(
        node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
    transform_ = static_cast<Transform>(
        node.choice("coordinate_transformation_mode",
                    {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                     "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}));
  }

  Value build() const {
    const ResizedAxes axes = resized_axes();
    Shape shape = input_.shape();
    for (const ResizedAxis& axis : axes) shape[axis.axis] = axis.to;
    if (count_of(shape).is(0)) return broadcast_to(zero(input_.dtype()), shape);
    require(!count_of(input_.shape()).is(0), "an empty tensor cannot grow");

    Value y = input_;
    const double taps = std::pow(mode_ == Mode::Linear ? 2 : 4, axes.size());
    if (mode_ == Mode::Nearest) {
      y = nearest(shape, axes);
    } else if (!node_.flag("antialias") && taps <= kMostTaps) {
      y = interpolated(shape, axes);
    } else {
      for (const ResizedAxis& axis : axes) y = filtered(y, axis);
    }
    y = from_real(y, input_.dtype());
    for (const ResizedAxis& axis : axes) {
      if (!axis.region) continue;
      const Value source = source_in_region(axis);
      y = select(less(source, 0) | less(number(axis.from - 1, real_), source),
                 node_.real("extrapolation_value", 0), y);
    }
    return y;
  }

 private:
  /// Upsample and the first Resize have no choice of positions, and scales as their second input.
  bool is_early() const { return node_.opset() < 11 || node_.node().type == "Upsample"; }

  /// Version 11 leaves an input out by making it empty.
  Value given(size_t index) const {
    const Value x = node_.optional_input(index);
    return x && !count_of(x.shape()).is(0) ? x : Value();
  }

  ResizedAxes by_scales(const Axes& listed, const Value& given) const {
    Shape scales;
    if (given) scales = node_.dims_of(bitcast(cast(given, DType::Float32), DType::Int32));
    for (const double scale : node_.reals("scales")) {
      scales.emplace_back(std::bit_cast<int32_t>(static_cast<float>(scale)));
    }
    require(scales.size() == listed.size(), "expected {} scales or sizes", listed.size());
    ResizedAxes axes;
    for (size_t i = 0; i < listed.size(); ++i) {
      const Dim& from = input_.size(listed[i]);
      const Ratio scale = ratio_of(scales[i]);
      const Dim to = size_or_zero(floor_div(from * scale.numerator, scale.denominator));
      axes.push_back({listed[i], from, to, scale});
    }
    return axes;
  }

  ResizedAxes by_sizes(const Axes& listed, const Shape& sizes) const {
    require(sizes.size() == listed.size(), "expected {} sizes", listed.size());
    ResizedAxes axes;
    for (size_t i = 0; i < listed.size(); ++i) {
      const Dim& from = input_.size(listed[i]);
      const bool scaled = from != sizes[i] && !from.is(0);
      axes.push_back({listed[i], from, sizes[i], scaled ? reduced(sizes[i], from) : Ratio{1, 1}});
    }
    const size_t policy =
        node_.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (policy == 0 || axes.empty()) return axes;
    Ratio common = axes[0].scale;
    for (const auto& [axis, from, to, scale, region] : axes) {
      const Dim excess =
          scale.numerator * common.denominator - common.numerator * scale.denominator;
      if (policy == 1 ? excess < 0 : excess > 0) common = scale;
    }
    for (ResizedAxis& axis : axes) {
      axis.scale = common;
      axis.to = size_or_zero(
          floor_div(2 * axis.from * common.numerator + common.denominator, 2 * common.denominator));
    }
    return axes;
  }

  ResizedAxes resized_axes() const {
    const Axes listed = node_.has("axes") ? listed_axes(node_, node_.input_count(), input_.rank())
                                          : axis_range(0, input_.rank());
    const Value scales = given(is_early() ? 1 : 2);
    ResizedAxes axes = given(3) ? by_sizes(listed, checked_sizes(node_.dims_of(given(3))))
                                : by_scales(listed, scales);
    if (transform_ == Transform::CropAndResize) {
      const Value regions = reshape(cast(node_.input(1), real_), {2, std::ssize(axes)});
      for (int64_t i = 0; i < std::ssize(axes); ++i) axes[i].region = take(regions, 1, i);
    }
    std::erase_if(axes, [](const ResizedAxis& axis) {
      return !axis.region && axis.scale.numerator.same(axis.scale.denominator);
    });
    return axes;
  }

  /// Where the output at `position` lies in the input.
  Ratio source_of(const ResizedAxis& axis, const Dim& position) const {
    const auto& [up, down] = axis.scale;
    const Dim center = (2 * position + 1) * down;
    switch (transform_) {
      case Transform::HalfPixelSymmetric:
        return {center - up + axis.from * up - axis.to * down, 2 * up};
      case Transform::PytorchHalfPixel: return {axis.to == 1 ? 0 : center - up, 2 * up};
      case Transform::AlignCorners: return {position * (axis.from - 1), max(axis.to - 1, 1)};
      case Transform::Asymmetric: return {position * down, up};
      case Transform::HalfPixelForNearest: return {center, 2 * up};
      default: return {center - up, 2 * up};
    }
  }

  size_t axes_after(const ResizedAxis& axis) const { return input_.rank() - 1 - axis.axis; }

  Value source_in_region(const ResizedAxis& axis) const {
    const Value start = take(axis.region, 0, 0);
    const Value end = take(axis.region, 0, 1);
    const Value steps = cast(arange(axis.to, axes_after(axis)), real_);
    const Value share = axis.to == 1 ? steps + 0.5 : steps / number(axis.to - 1, real_);
    return (start * (1 - share) + end * share) * number(axis.from - 1, real_);
  }

  Position position_of(const ResizedAxis& axis) const {
    if (axis.region) return Position::of(source_in_region(axis));
    const Shape shape = join({axis.to}, Shape(axes_after(axis), 1));
    const auto [numerator, denominator] = source_of(axis, axes_of(shape)[0]);
    // No source is below -1, and kernels divide faster what they know is not negative.
    const Dim raised = max(numerator + denominator, 0);
    const Value rest = cast(iota(shape, mod(raised, denominator)), real_);
    return {iota(shape, floor_div(raised, denominator) - 1),
            rest * (1 / number(denominator, real_))};
  }

  Coordinate nearest_source(const ResizedAxis& axis, const Dim& position) const {
    if (axis.region) {
      const auto [whole, fraction] = position_of(axis);
      const Value up = rounding_ == Rounding::PreferCeil    ? less_equal(0.5, fraction)
                       : rounding_ == Rounding::PreferFloor ? less(0.5, fraction)
                       : rounding_ == Rounding::Ceil        ? less(0, fraction)
                                                            : zero(DType::Bool);
      return clamp(whole + cast(up, DType::Int64), 0, ir::scalar(axis.from - 1));
    }
    const auto [numerator, denominator] = source_of(axis, position);
    const bool shrinks = is_early() && axis.scale.numerator < axis.scale.denominator;
    const bool halves = rounding_ == Rounding::PreferFloor || rounding_ == Rounding::PreferCeil;
    const Dim scale = halves ? 2 : 1;
    Dim lift = halves || rounding_ == Rounding::Ceil || shrinks ? denominator : 0;
    if (rounding_ != Rounding::PreferCeil && !lift.is(0)) lift = lift - 1;
    return min(floor_div(max(scale * numerator + lift, 0), scale * denominator), axis.from - 1);
  }

  Value nearest(const Shape& shape, const ResizedAxes& axes) const {
    Coordinates at = coordinates_of(axes_of(shape));
    for (const ResizedAxis& axis : axes) at[axis.axis] = nearest_source(axis, at[axis.axis].dim);
    return read_at(input_, shape, at);
  }

  double cubic_coefficient() const { return node_.real("cubic_coeff_a", -0.75); }

  /// Two taps that repeat the edges already give what "exclude_outside" asks for.
  Taps taps_of(const ResizedAxis& axis) const {
    if (mode_ == Mode::Linear) return with_edges(linear_taps(position_of(axis)), axis.from);
    Taps taps = cubic_taps(position_of(axis), cubic_coefficient());
    if (!node_.flag("exclude_outside")) return with_edges(taps, axis.from);
    taps = with_zeros(taps, axis.from);
    Value total = zero(real_);
    for (const Tap& tap : taps) total = total + select(tap.inside, tap.weight, 0);
    for (Tap& tap : taps) tap.weight = tap.weight / total;
    return taps;
  }

  Value interpolated(const Shape& shape, const ResizedAxes& axes) const {
    std::vector<AxisTaps> taps;
    for (const ResizedAxis& axis : axes) {
      taps.push_back({static_cast<size_t>(axis.axis), taps_of(axis)});
    }
    const auto pass = [](const Value& x, const Shape& to, std::span<const AxisTaps> along) {
      return interpolate(x, to, coordinates_of(axes_of(to)), along);
    };
    if (axes.size() < 2 || axes[0].to.hint() < kGrowthForTwoPasses * axes[0].from.hint()) {
      return pass(input_, shape, taps);
    }
    const Shape between = with(shape, axes[0].axis, axes[0].from);
    return pass(pass(input_, between, std::span(taps).subspan(1)), shape, std::span(taps).first(1));
  }

  /// Resizes one axis by a reduction over the taps. Antialiasing widens the filter to shrink.
  Value filtered(const Value& x, const ResizedAxis& axis) const {
    const bool widens = node_.flag("antialias") && axis.scale.numerator < axis.scale.denominator;
    const auto [up, down] = widens ? axis.scale : Ratio{1, 1};
    const Dim radius = ceil_div((mode_ == Mode::Linear ? 1 : 2) * down, up);
    const auto [whole, fraction] = position_of(axis);
    const Value offsets = arange(2 * radius) - ir::scalar(radius - 1);
    const Value distance = abs(cast(offsets, real_) - reshape(fraction, {axis.to, 1})) *
                           (number(up, real_) / number(down, real_));
    Value weights = mode_ == Mode::Linear ? maximum(1 - distance, 0)
                                          : cubic_weight(distance, cubic_coefficient());
    const Tap tap = with_zeros({{reshape(whole, {axis.to, 1}) + offsets}}, axis.from)[0];
    if (node_.flag("exclude_outside")) weights = select(tap.inside, weights, 0);
    weights =
        reshape(weights / sum(weights, {1}), join(weights.shape(), Shape(axes_after(axis), 1)));
    const Value terms = cast(gather(x, axis.axis, tap.index), real_) * weights;
    // An infinity beyond the filter's reach must not count.
    return squeeze(sum(select(equal(weights, 0), 0, terms), {axis.axis + 1}), axis.axis + 1);
  }

  const Context& node_;
  Value input_;
  DType real_;
  Mode mode_;
  Rounding rounding_ = Rounding::Floor;
  Transform transform_ = Transform::Asymmetric;
};

Results resize(const Context& node) { return Resizer(node).build(); }

constexpr Operator kOperators[] = {
    {"Resize", 10, resize, "mode"},
    {"Resize", 11, resize,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
     "extrapolation_value keep_aspect_ratio_policy mode nearest_mode"},
    {"Upsample", 7, resize, "mode scales"},
};

}  // namespace

Family resize_operators() { return kOperators; }

}  // namespace hotloop::onnx
