// The attention operators that ONNX Runtime's transformer optimiser writes.
#include "onnx/ops/attention.hpp"
#include "onnx/ops/families.hpp"
#include "onnx/ops/quantization.hpp"

namespace hotloop::onnx {
namespace {

/// Which keys each query may see. The mask holds flags, or each row's end and then its start.
/// One of four axes is Megatron's: a square of flags for the longest sequence, with a row for each
/// position.
Value visible_keys(const Value& mask, const Shape& scores) {
  const Dim& batch = scores[0];
  if (mask.rank() > 3) {
    const Dim& queries = scores[2];
    const Dim& keys = scores[3];
    require(mask.shape() == Shape{batch, 1, mask.size(3), mask.size(3)} && queries <= keys &&
                keys <= mask.size(3),
            "a mask of shape {} must be [{}, 1, n, n], where n is at least {}",
            hint_str(mask.shape()), batch.hint(), keys.hint());
    return less(0, slice(slice(mask, 2, keys - queries, queries), 3, 0, keys));
  }
  if (mask.rank() == 3) return less(0, unsqueeze(mask, 1));
  if (mask.rank() == 2) return less(0, unsqueeze(unsqueeze(mask, 1), 1));
  const bool has_starts = mask.size(0) == 2 * batch;
  require(has_starts || mask.size(0) == batch || mask.size(0) == 3 * batch + 2,
          "a mask of shape {} does not suit a batch of {}", hint_str(mask.shape()), batch.hint());
  const auto bound = [&](const Dim& first) {
    return along(cast(slice(mask, 0, first, batch), DType::Int64), 0, 4);
  };
  const Value before_end = less(arange(scores[3]), bound(0));
  return has_starts ? before_end & less_equal(bound(batch), arange(scores[3])) : before_end;
}

struct Heads {
  Value queries;
  Value keys;
  Value values;
};

struct Attended {
  Value output;
  Value scores;
};

/// `past` counts the keys that come from a cache.
Attended attend(const Context& node, const Heads& heads, const Dim& past, const Value& mask,
                const Value& added) {
  const Value scores = scaled_scores(heads.queries, heads.keys, node.real("scale", 0));
  const Shape& shape = scores.shape();
  Value bias = added ? widened(added) : added;
  if (mask) {
    const double hidden = node.real("mask_filter_value", -10000);
    bias = plus_optional(select(visible_keys(mask, shape), zero(scores.dtype()), hidden), bias);
  }
  if (bias) bias = broadcast_to(bias, shape);
  if (!node.flag("unidirectional")) {
    const Value biased = plus_optional(scores, bias);
    return {merge_heads(weighted_values(softmax(biased, -1), heads.values)), biased};
  }
  // As in ONNX Runtime, the queries follow the cache, and the last of them sees every key.
  const Value counts = arange(shape[2], 1) + 1;
  const Value ends =
      where(equal(counts, ir::scalar(shape[2])), ir::scalar(shape[3]), counts + ir::scalar(past));
  const ir::AttentionMask causal{bias, ends};
  return {
      merge_heads(attended(heads.queries, heads.keys, heads.values, node.real("scale", 0), causal)),
      causal.applied_to(scores)};
}

/// Attention over queries, keys and values that lie side by side in `projected`.
Results self_attention(const Context& node, const Value& projected, const Value& mask,
                       const Value& past, const Value& added) {
  Shape widths = checked_sizes(ir::shape_of(node.integers("qkv_hidden_sizes")));
  if (widths.empty()) widths = Shape(3, divided(projected.size(2), 3));
  require(widths.size() == 3 && widths[0] + widths[1] + widths[2] == projected.size(2),
          "\"qkv_hidden_sizes\" must split the weights' columns in three");
  const auto part = [&](const Dim& start, const Dim& width) {
    return split_heads(slice(projected, 2, start, width), positive(node, "num_heads"));
  };
  Heads heads = {part(0, widths[0]), part(widths[0], widths[1]),
                 part(widths[0] + widths[1], widths[2])};
  if (past) {
    require(past.size(0) == 2, "the past must hold keys and values along its first axis");
    heads.keys = appended(take(past, 0, 0), heads.keys);
    heads.values = appended(take(past, 0, 1), heads.values);
  }
  // A mask of one column stands for none, whatever it holds.
  const bool is_masked = mask && !(mask.rank() == 2 && mask.size(1) == 1);
  const Value y =
      attend(node, heads, past ? past.size(3) : 0, is_masked ? mask : Value(), added).output;
  if (!node.has_output(1)) return y;
  return {y, ir::concat({unsqueeze(heads.keys, 0), unsqueeze(heads.values, 0)}, 0)};
}

Results attention(const Context& node) {
  const Value x = input_of_rank(node, 0, 3);
  const Value projected = plus_optional(matmul(x, node.input(1)), node.optional_input(2));
  return self_attention(node, cast(projected, x.dtype()), node.optional_input(3),
                        node.optional_input(4), node.optional_input(5));
}

Results quantized_attention(const Context& node) {
  const Value sums = matmul(centered(input_of_rank(node, 0, 3), node.optional_input(6)),
                            centered(node.input(1), node.optional_input(7)));
  const Value bias = node.input(2);
  const Value projected = plus_optional(dequantize(sums, node.input(3) * node.input(4), {}), bias);
  return self_attention(node, cast(projected, bias.dtype()), node.optional_input(5),
                        node.optional_input(8), {});
}

/// The queries, keys and values, which may be packed together as [batch, sequence, heads, n,
/// width].
Heads unpacked_heads(const Context& node) {
  const auto packed = [&](size_t index, int64_t count, int64_t which) {
    const Value x = input_of_rank(node, index, 5);
    require(x.size(3) == count, "input {} must pack {} tensors", index, count);
    return swap_axes(take(x, 3, which), 1, 2);
  };
  if (!node.has_input(1)) return {packed(0, 3, 0), packed(0, 3, 1), packed(0, 3, 2)};
  const auto plain = [&](size_t index) {
    return split_heads(node.input(index), positive(node, "num_heads"));
  };
  if (!node.has_input(2)) return {plain(0), packed(1, 2, 0), packed(1, 2, 1)};
  return {plain(0), plain(1), plain(2)};
}

Results multi_head_attention(const Context& node) {
  Heads heads = unpacked_heads(node);
  if (const Value bias = node.optional_input(3)) {
    // Keys and values that come as heads were projected earlier, bias and all.
    const bool projected = node.has_input(1) && node.input(1).rank() == 4;
    Dim start = 0;
    for (Value* x : {&heads.queries, &heads.keys, &heads.values}) {
      if (projected && x != &heads.queries) break;
      const Dim width = x->size(1) * x->size(3);
      require(start + width <= bias.size(0), "the bias is too short");
      *x = *x + reshape(slice(bias, 0, start, width), {x->size(1), 1, x->size(3)});
      start = start + width;
    }
  }
  heads.keys = appended(node.optional_input(6), heads.keys);
  heads.values = appended(node.optional_input(7), heads.values);
  const auto [y, scores] = attend(node, heads, node.has_input(6) ? node.input(6).size(2) : 0,
                                  node.optional_input(4), node.optional_input(5));
  return {y, heads.keys, heads.values, cast(scores, y.dtype())};
}

Results rotary_embedding(const Context& node) {
  const Value x = node.input(0);
  const int64_t width = node.integer("rotary_embedding_dim", 0);
  const Dim pairs = width > 0 ? width / 2 : node.input(2).size(1);
  const int64_t count = node.integer("num_heads", 0);
  const Value heads = split_heads(x, count != 0 ? count : divided(x.size(-1), 2 * pairs));
  Value positions = node.input(1);
  if (positions.rank() < 2) positions = reshape(positions, {1, 1}) + arange(heads.size(2));
  const Value y = rotated_by_tables(node, 2, heads, positions, pairs, node.flag("interleaved"));
  return x.rank() == 4 ? y : merge_heads(y);
}

std::string unsupported_self_attention(const Node& node) {
  return first_set_flag(node, {"do_rotary", "past_present_share_buffer"});
}

std::string unsupported_multi_head(const Node& node) {
  return first_input_from(node, 8).empty() ? "" : "a cache that is updated in place";
}

std::string unsupported_rotary(const Node& node) {
  if (node.value_or("scale", 1.0) != 1) return "a \"scale\" other than 1";
  return first_set_flag(node, {"is_packed_batching"});
}

constexpr Operator kOperators[] = {
    {.name = "Attention",
     .since = 1,
     .build = attention,
     .attributes =
         "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes scale "
         "unidirectional",
     .domain = kMicrosoftDomain,
     .unsupported_variant = unsupported_self_attention},

    {.name = "MultiHeadAttention",
     .since = 1,
     .build = multi_head_attention,
     .attributes = "mask_filter_value num_heads scale unidirectional",
     .domain = kMicrosoftDomain,
     .unsupported_variant = unsupported_multi_head},
    {.name = "QAttention",
     .since = 1,
     .build = quantized_attention,
     .attributes =
         "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional",
     .domain = kMicrosoftDomain,
     .unsupported_variant = unsupported_self_attention},
    {.name = "RotaryEmbedding",
     .since = 1,
     .build = rotary_embedding,
     .attributes = "interleaved is_packed_batching num_heads rotary_embedding_dim scale",
     .domain = kMicrosoftDomain,
     .unsupported_variant = unsupported_rotary},
};

}  // namespace

Family microsoft_attention_operators() { return kOperators; }

}  // namespace hotloop::onnx
