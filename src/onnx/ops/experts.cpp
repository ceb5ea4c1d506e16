// Mixtures of experts: each token goes through the few small networks that a router picks for it.
// Only the picked experts' weights are read, and quantised ones are unpacked as they are read.
#include <algorithm>
#include <array>

#include "onnx/ops/activation.hpp"
#include "onnx/ops/common.hpp"
#include "onnx/ops/families.hpp"

namespace hotloop::onnx {
namespace {

/// Up to this many picks for each expert, a pick reads its weights in place. With more, the picks
/// are sorted by expert, for matrix products.
constexpr int64_t kMostPicksInPlace = 4;

/// One layer of all the experts. Each tensor has them along its first axis.
struct Layer {
  Value weights;  ///< [experts, outputs, inputs], or bytes that pack the last axis.
  Value bias;
  Value scales;       ///< Absent unless the weights are quantised.
  Value zero_points;  ///< Packed as the weights are. Absent if they are the middle of the range.
  int64_t bits = 8;
};

/// `up` is absent unless the gate's other factor has weights of its own.
struct Experts {
  Layer first;
  Layer second;
  Layer up;
};

/// The first `count` fields of `bits` bits along the last axis, lowest bits first, as float32.
Value unpacked(const Value& bytes, int64_t bits, const Dim& count) {
  const Value shifts = cast(arange(8 / bits) * static_cast<double>(bits), DType::UInt8);
  const Value fields = shift_right(unsqueeze(bytes, -1), shifts) & ((1 << bits) - 1);
  return cast(slice(merge_from(fields, -2), -1, 0, count), DType::Float32);
}

/// [picked, outputs, inputs], for a vector of experts. Older files give the last two sizes of the
/// weights in the other order, over the same bytes.
Value weights_of(const Layer& layer, const Value& picked, const Dim& inputs) {
  const Dim& experts = layer.weights.size(0);
  const Dim row = layer.scales ? divided(inputs * layer.bits, 8) : inputs;
  const Dim outputs = divided(count_of(tail(layer.weights.shape(), 1)), row);
  const Value weights = gather(reshape(layer.weights, {experts, outputs, row}), 0, picked);
  if (!layer.scales) return weights;

  const Dim blocks = layer.scales.rank() == 3 ? layer.scales.size(2) : 1;
  const auto for_each_weight = [&](const Value& by_block) {
    return repeat(reshape(by_block, {picked.size(0), outputs, blocks}), 2, divided(inputs, blocks),
                  inputs);
  };
  Value zero_points = ir::scalar(DType::Float32, 1 << (layer.bits - 1));
  if (layer.zero_points) {
    zero_points = for_each_weight(unpacked(gather(layer.zero_points, 0, picked), layer.bits,
                                           layer.zero_points.rank() == 3 ? blocks : outputs));
  }
  return (unpacked(weights, layer.bits, inputs) - zero_points) *
         for_each_weight(cast(gather(layer.scales, 0, picked), DType::Float32));
}

/// `x` is [tiles, rows, inputs], and `picked` has the expert of each tile. Halves give float32.
Value through(const Layer& layer, const Value& x, const Value& picked) {
  for (const Value& part : {layer.bias, layer.scales, layer.zero_points}) {
    require(!part || part.size(0) == layer.weights.size(0),
            "a bias, scale or zero point must have a row for each expert");
  }
  const Value weights = weights_of(layer, picked, x.size(2));
  const Value y = x.size(1).is(1) ? swap_axes(sum(widened(x) * widened(weights), {2}), 1, 2)
                                  : matmul(x, swap_axes(cast(weights, x.dtype()), 1, 2));
  if (!layer.bias) return y;
  const Value bias = reshape(layer.bias, {layer.weights.size(0), y.size(2)});
  return plus_optional(y, unsqueeze(gather(bias, 0, picked), 1));
}

constexpr auto kActivations = std::to_array<std::string_view>(
    {"relu", "relu2", "gelu", "silu", "identity", "swiglu", "geglu"});

Value swiglu(const Context& node, const Value& gate, const Value& up) {
  const double limit = node.real("swiglu_limit", kInfinity);
  const bool limits_after = node.flag("swiglu_limit_after_activation");
  const Value x = limits_after ? gate : minimum(gate, limit);
  const Value swish = x * sigmoid(node.real("activation_alpha", 1) * x);
  return (limits_after ? minimum(swish, limit) : swish) *
         (clamp(up, -limit, limit) + node.real("activation_beta", 0));
}

/// If `up` is absent, a gated activation finds it within `x`: in the odd places or the second half.
Value activated(const Context& node, Value x, Value up) {
  const std::string kind = node.text("activation_type", "relu");
  if (kind.ends_with("glu") && !up) {
    const Dim half = divided(x.size(2), 2);
    const bool is_interleaved = node.integer("swiglu_fusion", 0) != 2;
    up = is_interleaved ? slice(x, 2, 1, half, 2) : slice(x, 2, half, half);
    x = slice(x, 2, 0, half, is_interleaved ? 2 : 1);
  }
  if (kind == "swiglu") return swiglu(node, x, up);
  if (kind == "relu" || kind == "relu2") x = power(maximum(x, 0), kind == "relu" ? 1 : 2);
  if (kind == "gelu" || kind == "geglu") x = tanh_gelu(x);
  if (kind == "silu") x = x * sigmoid(x);
  return up ? x * up : x;
}

Value run_experts(const Context& node, const Experts& experts, const Value& x,
                  const Value& picked) {
  const Value up = experts.up.weights ? through(experts.up, x, picked) : Value();
  const Value hidden = activated(node, through(experts.first, x, picked), up);
  return through(experts.second, cast(hidden, x.dtype()), picked);
}

/// The result of each pick, [picks, width]. Each expert's picks fill tiles of their own. A tile has
/// room for an even share of the picks, so two tiles for each expert are enough for any routing.
Value run_sorted(const Context& node, const Experts& experts, const Value& tokens,
                 const Value& picks, int64_t picks_a_token) {
  const Dim& count = experts.first.weights.size(0);
  const Dim tiles = 2 * count;
  const Dim rows = ceil_div(picks.size(0), count);
  const Value room = ir::scalar(rows);

  const Value so_far = prefix(ScalarOp::Add, cast(equal(arange(count, 1), picks), DType::Int64), 1);
  const Value needed = (take(so_far, 1, picks.size(0) - 1) + room - 1) / room;
  const Value ends = prefix(ScalarOp::Add, needed, 0);
  const Value earlier = read_at(so_far, picks.shape(), {picks, axes_of(picks.shape())[0]}) - 1;
  const Value places = gather(ends - needed, 0, picks) * room + earlier;

  const Value owners = squeeze(sum(cast(less_equal(ends, arange(tiles, 1)), DType::Int64), {1}), 1);
  const Value sources =
      scatter_distinct(ir::full({tiles, rows}, DType::Int64, 0), places,
                       arange(picks.size(0)) / static_cast<double>(picks_a_token));
  const Value y = run_experts(node, experts, gather(tokens, 0, sources),
                              minimum(owners, ir::scalar(count - 1)));
  return gather(reshape(y, {tiles * rows, y.size(2)}), 0, places);
}

/// `shares` stands in for the softmax of the router's scores, if it is there.
Value mixture(const Context& node, const Experts& experts, const Value& shares = {}) {
  const Value x = node.input(0);
  const Value router = widened(input_of_rank(node, 1, 2));
  const Dim& count = router.size(1);
  const int64_t k = positive(node, "k", 1);
  require(k <= count, "it picks {} of {} experts", k, count.hint());
  for (const Layer* layer : {&experts.first, &experts.second, &experts.up}) {
    require(!layer->weights || layer->weights.size(0) == count,
            "the weights must have a matrix for each of the router's {} experts", count.hint());
  }
  require(!shares || shares.shape() == router.shape(), "the router's two inputs must be alike");
  if (count_of(x.shape()).is(0)) return x;
  const Value tokens = reshape(x, {router.size(0), x.size(-1)});

  const Value best = slice(arg_sort(router, 1, true), 1, 0, k);
  Value weights = take_along(shares ? widened(shares) : softmax(router, 1), 1, best);
  if (node.flag("normalize_routing_weights")) weights = weights / sum(weights, {1});

  const Value picks = merge_from(best, 0);
  const Value y =
      at_most(picks.size(0), kMostPicksInPlace * count)
          ? run_experts(node, experts, unsqueeze(repeat(tokens, 0, k, picks.size(0)), 1), picks)
          : run_sorted(node, experts, tokens, picks, k);
  const Value by_token = reshape(y, {tokens.size(0), k, tokens.size(1)});
  const Value mixed = sum(by_token * cast(unsqueeze(weights, 2), y.dtype()), {1});
  return cast(reshape(mixed, x.shape()), x.dtype());
}

Results mixture_of_experts(const Context& node) {
  const auto layer = [&](size_t index) {
    return Layer{input_of_rank(node, index, 3), node.optional_input(index + 1)};
  };
  return mixture(node, {layer(2), layer(4), node.has_input(6) ? layer(6) : Layer()});
}

int64_t bits_of_layer(const Node& node, size_t number) {
  return node.value_or(fmt::format("fc{}_expert_weight_bits", number + 1),
                       node.value_or<int64_t>("expert_weight_bits", 4));
}

Results quantized_mixture_of_experts(const Context& node) {
  const auto layer = [&](size_t number) {
    const size_t index = 2 + 3 * number;
    return Layer{input_of_rank(node, index, 3), node.optional_input(index + 2),
                 node.input(index + 1), node.optional_input(11 + number),
                 bits_of_layer(node.node(), number)};
  };
  return mixture(node, {layer(0), layer(1), node.has_input(8) ? layer(2) : Layer()},
                 node.optional_input(14));
}

std::string unsupported_mixture(const Node& node) {
  const auto kind = node.value_or<std::string>("activation_type", "relu");
  if (std::ranges::count(kActivations, kind) == 0) return "the activation \"" + kind + "\"";
  return first_set_flag(node, {"use_sparse_mixer"});
}

std::string unsupported_quantized_mixture(const Node& node) {
  if (node.value_or<std::string>("quant_type", "int") != "int") return "weights that are floats";
  if (node.value_or<int64_t>("weights_prepacked", 0) == 1) return "prepacked weights";
  for (size_t number = 0; number < 3; ++number) {
    const int64_t bits = bits_of_layer(node, number);
    if (bits != 2 && bits != 4 && bits != 8) return fmt::format("weights of {} bits", bits);
  }
  const std::string input = first_input_from(node, 15);
  return input.empty() ? unsupported_mixture(node) : input;
}

constexpr Operator kOperators[] = {
    {.name = "MoE",
     .since = 1,
     .build = mixture_of_experts,
     .attributes = "activation_alpha activation_beta activation_type k normalize_routing_weights "
                   "swiglu_fusion swiglu_limit swiglu_limit_after_activation use_sparse_mixer",
     .domain = kMicrosoftDomain,
     .unsupported_variant = unsupported_mixture},
    // "accuracy_level" only permits less precision, and the scales' shape gives the block's size.
    {.name = "QMoE",
     .since = 1,
     .build = quantized_mixture_of_experts,
     .attributes = "accuracy_level activation_alpha activation_beta activation_type block_size "
                   "expert_weight_bits fc1_expert_weight_bits fc2_expert_weight_bits "
                   "fc3_expert_weight_bits k normalize_routing_weights quant_type swiglu_fusion "
                   "swiglu_limit swiglu_limit_after_activation use_sparse_mixer weights_prepacked",
     .domain = kMicrosoftDomain,
     .unsupported_variant = unsupported_quantized_mixture},
};

}  // namespace

Family experts_operators() { return kOperators; }

}  // namespace hotloop::onnx
