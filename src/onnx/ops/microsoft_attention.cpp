// The attention operators that ONNX Runtime's transformer optimiser writes.
#include "onnx/ops/attention.hpp"
#include "onnx/ops/families.hpp"
#include "onnx/ops/quantization.hpp"

namespace hotloop::onnx {
namespace {

/// Which keys each query may see. The mask holds flags, or each row's end and then its start.
Value visible_keys(const Context& node, const Value& mask, const Shape& scores) {
  const Dim& batch = scores[0];
  if (mask.rank() > 3) {
    fail<UnsupportedError>(
        "{} with a mask of four axes is not supported; use the model from before it was optimised",
        node.node().type);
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

Attended attend(const Context& node, const Heads& heads, const Value& mask, const Value& added) {
  const Value scores = scaled_scores(heads.queries, heads.keys, node.real("scale", 0));
  const Shape& shape = scores.shape();
  Value bias = added ? widened(added) : added;
  if (mask) {
    const double hidden = node.real("mask_filter_value", -10000);
    bias =
        plus_optional(select(visible_keys(node, mask, shape), zero(scores.dtype()), hidden), bias);
  }
  if (node.flag("unidirectional")) {
    const Value seen =
        less_equal(arange(shape[3]), arange(shape[2], 1) + ir::scalar(max(shape[3] - shape[2], 0)));
    bias = plus_optional(additive(seen, scores.dtype()), bias);
  }
  const Value biased = plus_optional(scores, bias);
  return {merge_heads(weighted_values(softmax(biased, -1), heads.values)), biased};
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
  const Value y = attend(node, heads, mask, added).output;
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
  const auto [y, scores] = attend(node, heads, node.optional_input(4), node.optional_input(5));
  return {y, heads.keys, heads.values, cast(scores, y.dtype())};
}

/// Rotates `heads` by the rows at `positions` of the two caches from input `first` on.
Value rotated_by_caches(const Context& node, size_t first, const Value& heads,
                        const Value& positions, const Dim& pairs, bool interleaved) {
  const auto table = [&](size_t index) {
    const Value all = input_of_rank(node, index, 2);
    require(pairs <= all.size(1), "input {} is too narrow for {} pairs", index, pairs.hint());
    const Value rows = checked_indices(positions, all.size(0));
    return unsqueeze(gather(slice(all, 1, 0, pairs), 0, rows), 1);
  };
  return rotated(heads, table(first), table(first + 1), interleaved);
}

Results rotary_embedding(const Context& node) {
  const Value x = node.input(0);
  const int64_t width = node.integer("rotary_embedding_dim", 0);
  const Dim pairs = width > 0 ? width / 2 : node.input(2).size(1);
  const int64_t count = node.integer("num_heads", 0);
  const Value heads = split_heads(x, count != 0 ? count : divided(x.size(-1), 2 * pairs));
  Value positions = node.input(1);
  if (positions.rank() < 2) positions = reshape(positions, {1, 1}) + arange(heads.size(2));
  const Value y = rotated_by_caches(node, 2, heads, positions, pairs, node.flag("interleaved"));
  return x.rank() == 4 ? y : merge_heads(y);
}

/// A cache of `length` positions: each row's first `start` of `past`, then `x`, then zeros.
Value updated_cache(const Value& past, const Value& x, const Value& start, const Dim& length) {
  const Shape shape = with(x.shape(), 2, length);
  const Value source = arange(length, 1) - start;
  const Value nearest = clamp(source, 0, ir::scalar(x.size(2) - 1));
  const Value y = select(equal(source, nearest), take_along(x, 2, broadcast_to(nearest, shape)), 0);
  if (!past) return y;
  return where(less(source, 0), pad_axis(past, 2, 0, length - past.size(2), zero(x.dtype())), y);
}

Results group_query_attention(const Context& node) {
  const Dim query_heads = positive(node, "num_heads");
  const Dim key_heads = positive(node, "kv_num_heads");
  const auto part = [&](size_t index, const Dim& first, const Dim& count) {
    if (node.has_input(1)) return split_heads(input_of_rank(node, index, 3), count);
    return slice(split_heads(input_of_rank(node, 0, 3), query_heads + 2 * key_heads), 1, first,
                 count);
  };
  Heads heads = {part(0, 0, query_heads), part(1, query_heads, key_heads),
                 part(2, query_heads + key_heads, key_heads)};
  const Dim tokens = heads.queries.size(2);
  require(tokens > 0, "there must be at least one token");

  // The rows of a first prompt all start at 0, and the short ones are padded at their ends.
  const Dim total = node.dim_of(node.input(6));
  const Value lengths = along(cast(node.input(5), DType::Int64) + 1, 0, 4);
  const Value start =
      select(equal(ir::scalar(total), ir::scalar(tokens)), 0, lengths - ir::scalar(tokens));
  const Value places = start + arange(tokens, 1);
  if (node.flag("do_rotary")) {
    const Value positions = node.has_input(9) ? node.input(9) : merge_from(places, 1);
    for (Value* x : {&heads.queries, &heads.keys}) {
      *x = rotated_by_caches(node, 7, *x, positions, node.input(7).size(1),
                             node.flag("rotary_interleaved"));
    }
  }
  const Dim length = max(total, node.has_input(3) ? node.input(3).size(2) : 1);
  heads.keys = updated_cache(node.optional_input(3), heads.keys, start, length);
  heads.values = updated_cache(node.optional_input(4), heads.values, start, length);

  const Value lag = places - arange(length);
  Value seen = less_equal(0, lag) & less(arange(length), lengths);
  if (const int64_t window = node.integer("local_window_size", -1); window >= 0) {
    seen = seen & (less(lag, ir::scalar(window)) | less_equal(lengths, places));
  }
  const Value scores =
      soft_capped(scaled_scores(heads.queries, heads.keys, node.real("scale", 0)), node);
  const Value probabilities = softmax(scores + additive(seen, scores.dtype()), -1);
  return {merge_heads(weighted_values(probabilities, heads.values)), heads.keys, heads.values};
}

std::string unsupported_self_attention(const Node& node) {
  return first_set_flag(node, {"do_rotary", "past_present_share_buffer"});
}

std::string unsupported_multi_head(const Node& node) {
  return first_input_from(node, 8).empty() ? "" : "a cache that is updated in place";
}

std::string unsupported_group_query(const Node& node) {
  const std::string input = first_input_from(node, 10);
  return input.empty() ? first_set_flag(node, {"smooth_softmax"}) : input;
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
    {.name = "GroupQueryAttention",
     .since = 1,
     .build = group_query_attention,
     .attributes = "do_rotary kv_num_heads local_window_size num_heads rotary_interleaved scale "
                   "smooth_softmax "
                   "softcap",
     .domain = kMicrosoftDomain,
     .unsupported_variant = unsupported_group_query},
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
