// Softmax and the normalisations. Halves are computed in float32 and rounded once.
#include "ir/match.hpp"
#include "onnx/ops/common.hpp"
#include "onnx/ops/families.hpp"
#include "onnx/ops/tables.hpp"

namespace hotloop::onnx {
namespace {

/// Before version 13, the axes from "axis" on are taken as one.
template <Value (*kFormula)(const Value& x, int64_t axis)>
Results over_axis(const Context& node) {
  const Value x = node.input(0);
  const int64_t axis = axis_of(node, x.rank(), node.opset() < 13 ? 1 : -1);
  if (count_of(x.shape()).is(0)) return x;
  if (node.opset() >= 13) return kFormula(x, axis);
  return reshape(kFormula(merge_from(x, axis), -1), x.shape());
}

Value hardmax(const Value& x, int64_t axis) {
  const Value positions = along(arange(x.size(axis)), axis, x.rank());
  return cast(equal(positions, arg_extreme(ScalarOp::Max, x, axis)), x.dtype());
}

enum class Centering : uint8_t { Mean, None };

struct Standardized {
  Value value;
  Value mean;
  Value inverse_deviation;
};

Standardized standardize(const Value& x, const Axes& axes, double epsilon,
                         Centering centering = Centering::Mean) {
  const Value wide = widened(x);
  const Value center = centering == Centering::Mean ? mean(wide, axes) : Value();
  const Value centered = center ? wide - center : wide;
  const Value inverse = 1 / sqrt(mean(square(centered), axes) + epsilon);
  return {centered * inverse, center, inverse};
}

/// Standardises each run of channels. The statistics are first taken for each channel, so that the
/// image is read in whatever order it lies.
Value standardize_groups(const Value& x, const Dim& groups, double epsilon) {
  const Dim members = divided(x.size(1), groups);
  const auto group_mean = [&](const Value& terms) {
    const Value by_channel = mean(terms, axis_range(2, x.rank()));
    const Shape grouped = {x.size(0), groups, members};
    return reshape(broadcast_to(mean(reshape(by_channel, grouped), {2}), grouped),
                   by_channel.shape());
  };
  const Value wide = widened(x);
  const Value centered = wide - group_mean(wide);
  return centered * (1 / sqrt(group_mean(square(centered)) + epsilon));
}

/// Whether `x` is an image reshaped to [batch, groups, rest], as PyTorch exports a group norm.
bool holds_groups(const Value& x) {
  const Value& image = source_of(x);
  if (x.rank() != 3 || image.rank() < 4 || !image.size(0).same(x.size(0)) ||
      !x.size(1).is_constant() || !exact_div(image.size(1), x.size(1)) ||
      !count_of(image.shape()).same(count_of(x.shape()))) {
    return false;
  }
  return ir::same(reshape(image, x.shape()).as<ir::Reindex>()->coordinates,
                  x.as<ir::Reindex>()->coordinates);
}

Value scale_and_shift(const Value& x, const Value& scale, const Value& shift, DType dtype) {
  require(static_cast<bool>(scale), "its scale is missing");
  return cast(plus_optional(x * cast(scale, x.dtype()), shift), dtype);
}

double epsilon_of(const Context& node) { return node.real("epsilon", 1e-5); }

/// `x` in the type that "stash_type" asks statistics to be computed in, or a more precise one.
Value stashed(const Context& node, const Value& x) {
  const bool precise = node.dtype("stash_type", DType::Float32) == DType::Float64;
  return precise ? cast(x, DType::Float64) : x;
}

/// Whether `x` follows from the node's constant parameters, and is too small to cause an overflow.
bool is_modest_constant(const Context& node, const Value& x) {
  constexpr double kModest = 0x1p16;
  for (const Value& parameter : node.inputs(1)) {
    if (parameter.as<ir::Constant>() == nullptr) return false;
  }
  return holds_everywhere(less(abs(x), kModest));
}

Results batch_normalization(const Context& node) {
  const Value x = node.input(0);
  const Value wide = widened(x);
  const auto parameter = [&](size_t index) {
    const Value given = node.input(index);
    return cast(node.flag("spatial", true) ? per_channel(node, index, x) : given, wide.dtype());
  };
  const auto normalized = [&](const Value& center, const Value& variance) {
    const Value scale = parameter(1) / sqrt(variance + epsilon_of(node));
    // Folding the mean into the bias saves an operation on each element.
    const bool folds = !node.flag("training_mode") && is_modest_constant(node, center * scale);
    return cast(folds ? wide * scale + (parameter(2) - center * scale)
                      : (wide - center) * scale + parameter(2),
                x.dtype());
  };
  if (!node.flag("training_mode")) {
    if (node.has_output(1)) {
      fail<UnsupportedError>(
          "BatchNormalization gives its statistics from opset 14 on; export for inference");
    }
    return normalized(parameter(3), parameter(4));
  }

  Axes axes = axis_range(0, x.rank());
  std::erase(axes, 1);
  const Value center = mean(wide, axes);
  const Value variance = mean(square(wide - center), axes);
  const double momentum = node.real("momentum", 0.9);
  const auto running = [&](size_t index, const Value& current) {
    const Value updated = parameter(index) * momentum + current * (1 - momentum);
    return cast(merge_from(updated, 0), node.input(index).dtype());
  };
  return {normalized(center, variance), running(3, center), running(4, variance)};
}

Results instance_normalization(const Context& node) {
  const Value x = node.input(0);
  if (holds_groups(x)) {
    const Value& image = source_of(x);
    const auto parameter = [&](size_t index) {
      const Value given = reshape(per_channel(node, index, x), {x.size(1)});
      return along(repeat(given, 0, divided(image.size(1), x.size(1)), image.size(1)), 1,
                   image.rank());
    };
    require(node.has_input(1) && node.has_input(2), "its scale or its bias is missing");
    const Value y = standardize_groups(image, x.size(1), epsilon_of(node));
    return reshape(scale_and_shift(y, parameter(1), parameter(2), x.dtype()), x.shape());
  }
  return scale_and_shift(standardize(x, axis_range(2, x.rank()), epsilon_of(node)).value,
                         per_channel(node, 1, x), per_channel(node, 2, x), x.dtype());
}

/// The scale and the bias have an entry for each group before version 21, and then for each
/// channel.
Results group_normalization(const Context& node) {
  const Value x = node.input(0);
  const Dim groups = positive(node, "num_groups");
  const Dim members = divided(x.size(1), groups);

  const auto parameter = [&](size_t index) {
    Value given = input_of_rank(node, index, 1);
    if (node.opset() < 21 && given.size(0) == groups) given = repeat(given, 0, members, x.size(1));
    require(given.size(0) == x.size(1), "input {} must have an element for each of {} channels",
            index, x.size(1).hint());
    return along(given, 1, x.rank());
  };
  return scale_and_shift(standardize_groups(stashed(node, x), groups, epsilon_of(node)),
                         parameter(1), parameter(2), x.dtype());
}

/// GroupNorm, and SkipGroupNorm, which first adds a skip and a bias and also returns that sum. A
/// skip of two axes is [batch, channels].
Results fused_group_normalization(const Context& node) {
  const Value given = input_of_rank(node, 0, 4);
  const int64_t channel_axis = node.flag("channels_last", true) ? 3 : 1;
  const auto channels_first = [&](const Value& image) { return move_axis(image, channel_axis, 1); };
  Value x = widened(channels_first(given));
  if (const Value skip = node.optional_input(3)) {
    const Value added =
        skip.rank() == 2 ? reshape(skip, join(skip.shape(), {1, 1})) : channels_first(skip);
    require(added.shape() == x.shape() || added.shape() == Shape{x.size(0), x.size(1), 1, 1},
            "a skip of shape {} has neither an element for each channel nor one for each of {}",
            hint_str(skip.shape()), hint_str(given.shape()));
    x = plus_optional(plus_optional(x, added), per_channel(node, 4, x));
  }
  Value y = scale_and_shift(standardize_groups(x, positive(node, "groups"), epsilon_of(node)),
                            per_channel(node, 1, x), per_channel(node, 2, x), x.dtype());
  if (node.flag("activation")) y = y * sigmoid(y);
  return {cast(move_axis(y, 1, channel_axis), given.dtype()),
          cast(move_axis(x, 1, channel_axis), given.dtype())};
}

template <Centering kCentering>
Results layer_normalization(const Context& node) {
  const Value x = node.input(0);
  const Value scale = node.input(1);
  const Axes axes = axis_range(axis_of(node, x.rank(), -1), x.rank());
  const auto [value, center, inverse] =
      standardize(stashed(node, x), axes, epsilon_of(node), kCentering);
  const DType stash = node.dtype("stash_type", DType::Float32);
  const Value y = scale_and_shift(value, scale, node.optional_input(2), scale.dtype());
  require(y.shape() == x.shape(), "its scale and bias must broadcast to the shape {}",
          hint_str(x.shape()));
  if (!center) return {y, cast(inverse, stash)};
  return {y, cast(center, stash), cast(inverse, stash)};
}

template <Centering kCentering>
Results skip_layer_normalization(const Context& node) {
  constexpr bool kShifts = kCentering == Centering::Mean;
  const Value x = node.input(0);
  const Value skip = node.input(1);
  require(x.rank() >= 2 && skip.rank() >= 2 &&
              tail(skip.shape(), skip.rank() - 2) == tail(x.shape(), x.rank() - 2),
          "input 1 must end in the last two axes of {}, but its shape is {}", hint_str(x.shape()),
          hint_str(skip.shape()));
  const auto row = [&](size_t index) { return optional_of_shape(node, index, {x.size(-1)}); };
  const Value total =
      plus_optional(widened(x) + broadcast_to(widened(skip), x.shape()), row(kShifts ? 4 : 3));
  const auto [value, center, inverse] =
      standardize(total, {-1}, node.real("epsilon", 1e-12), kCentering);
  return {scale_and_shift(value, row(2), kShifts ? row(3) : Value(), x.dtype()),
          center ? center : full(inverse.shape(), inverse.dtype(), 0), inverse,
          cast(total, x.dtype())};
}

Results embed_layer_normalization(const Context& node) {
  const Value words = input_of_rank(node, 0, 2);
  const DType dtype = node.input(2).dtype();
  const Dim width = input_of_rank(node, 2, 2).size(1);
  const auto look_up = [&](size_t index, const Value& ids) {
    const Value table = input_of_rank(node, index, 2);
    require(table.size(1) == width, "the rows of input {} must have {} elements, but have {}",
            index, width.hint(), table.size(1).hint());
    return widened(gather(table, 0, checked_indices(ids, table.size(0))));
  };
  const Value positions = node.has_input(8) ? input_of_rank(node, 8, 2) : arange(words.size(1));
  require(positions.size(-1) == words.size(1), "input 8 must have a position for each of {} words",
          words.size(1).hint());
  const Shape shape = join(words.shape(), {width});
  Value total = look_up(2, words) + broadcast_to(look_up(3, positions), shape);
  if (node.has_input(1)) total = total + look_up(4, optional_of_shape(node, 1, words.shape()));
  const Value y = standardize(total, {-1}, node.real("epsilon", 1e-12)).value;
  const Value mask = optional_of_shape(node, 7, words.shape());
  const Value lengths = mask ? squeeze(sum(cast(equal(mask, 1), DType::Int32), {1}), 1)
                             : ir::full({words.size(0)}, DType::Int32, 0);
  const auto row = [&](size_t index) { return optional_of_shape(node, index, {width}); };
  return {scale_and_shift(y, row(5), row(6), dtype), lengths, cast(total, dtype)};
}

Results mean_variance_normalization(const Context& node) {
  const Value x = widened(node.input(0));
  Axes axes = node.integers("axes", {0, 2, 3});
  if (axes.empty()) axes = axis_range(0, x.rank());
  const Value centered = x - mean(x, axes);
  const Value deviation = sqrt(mean(square(centered), axes));
  return cast(centered / (deviation + node.real("epsilon", 1e-9)), node.input(0).dtype());
}

/// Dividing by the largest magnitude first keeps the powers from overflowing or vanishing.
Results lp_normalization(const Context& node) {
  const Value x = widened(node.input(0));
  const int64_t axis = axis_of(node, x.rank(), -1);
  const auto p = static_cast<double>(positive(node, "p", 2));
  const Value largest = reduce(ScalarOp::Max, abs(x), {axis});
  const Value scaled = x / select(is_finite(largest), largest, 1);
  const Value norm = power(sum(power(abs(scaled), p), {axis}), 1 / p);
  return cast(select(equal(largest, 0), 0, scaled / norm), node.input(0).dtype());
}

Results local_response_normalization(const Context& node) {
  const Value x = widened(node.input(0));
  const int64_t size = positive(node, "size");
  const ir::Window window = {{size}, {1}, {1}, {(size - 1) / 2}, {x.size(1)}};
  const Value squares = unfold(move_axis(square(x), 1, -1), window, zero(x.dtype()));
  const Value energy = move_axis(squeeze(sum(squares, {-1}), -1), -1, 1);
  const double alpha = node.real("alpha", 1e-4) / static_cast<double>(size);
  return cast(x * power(node.real("bias", 1) + alpha * energy, -node.real("beta", 0.75)),
              node.input(0).dtype());
}

constexpr std::string_view kLayer = "axis epsilon stash_type";
constexpr std::string_view kFusedGroups = "activation channels_last epsilon groups";

constexpr Operator kOperators[] = {
    {"BatchNormalization", 7, batch_normalization, "epsilon momentum spatial training_mode"},
    {"GroupNormalization", 18, group_normalization, "epsilon num_groups stash_type"},
    {"Hardmax", 1, over_axis<hardmax>, "axis"},
    {"InstanceNormalization", 6, instance_normalization, "epsilon"},
    {"LRN", 1, local_response_normalization, "alpha beta bias size"},
    {"LayerNormalization", 1, layer_normalization<Centering::Mean>, kLayer},
    {"LogSoftmax", 1, over_axis<log_softmax>, "axis"},
    {"LpNormalization", 1, lp_normalization, "axis p"},
    {"MeanVarianceNormalization", 9, mean_variance_normalization, "axes epsilon"},
    {"RMSNormalization", 23, layer_normalization<Centering::None>, kLayer},
    {"SimplifiedLayerNormalization", 1, layer_normalization<Centering::None>, kLayer},
    {"Softmax", 1, over_axis<ir::softmax>, "axis"},
    {"EmbedLayerNormalization", 1, embed_layer_normalization, "epsilon mask_index_type",
     kMicrosoftDomain},
    {"GroupNorm", 1, fused_group_normalization, kFusedGroups, kMicrosoftDomain},
    {"SkipGroupNorm", 1, fused_group_normalization, kFusedGroups, kMicrosoftDomain},
    {"SkipLayerNormalization", 1, skip_layer_normalization<Centering::Mean>, "epsilon",
     kMicrosoftDomain},
    {"SkipSimplifiedLayerNormalization", 1, skip_layer_normalization<Centering::None>, "epsilon",
     kMicrosoftDomain},
};

}  // namespace

Family normalization_operators() { return kOperators; }

}  // namespace hotloop::onnx
