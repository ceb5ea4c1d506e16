// com.microsoft's GroupQueryAttention: a decoder's rotary embedding, cache and attention in one.
#include "onnx/ops/attention.hpp"
#include "onnx/ops/families.hpp"

namespace hotloop::onnx {
namespace {

enum Inputs : uint8_t {
  kQueries,
  kKeys,
  kValues,
  kPastKeys,
  kPastValues,
  kLastPositions,
  kTotalLength,
  kCosines,
  kPositions = 9,
  kBias,
  kSinks,
  kKeyScale,
  kValueScale,
  kQueryNorm,
  kKeyNorm,
  kQueryLengths,
};

class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(const Context& node)
      : node_(node),
        query_heads_(positive(node, "num_heads")),
        key_heads_(positive(node, "kv_num_heads")),
        batch_(input_of_rank(node, kQueries, 3).size(0)),
        tokens_(node.input(kQueries).size(1)),
        total_(node.dim_of(node.input(kTotalLength))),
        length_(max(total_,
                    node.has_input(kPastKeys) ? input_of_rank(node, kPastKeys, 4).size(2) : 1)) {
    require(0 < tokens_ && tokens_ <= length_, "{} tokens do not suit a total length of {}",
            tokens_.hint(), total_.hint());
    const Value last = cast(node.input(kLastPositions), DType::Int64);
    require(count_of(last.shape()) == batch_, "seqlens_k must have an entry for each of {} rows",
            batch_.hint());
    lengths_ = reshape(last, {batch_, 1, 1, 1}) + 1;
    // The rows of a first prompt all start at 0, and the short ones are padded at their ends.
    const Value start = select(is_first_prompt(), 0, lengths_ - ir::scalar(tokens_));
    const Dim starts = length_ - tokens_ + 1;
    starts_ = checked_indices(select(less(start, 0), ir::scalar(starts), start), starts);
    places_ = starts_ + arange(tokens_, 1);
  }

  Results build() const {
    const Value queries = prepared(part(kQueries, 0, query_heads_), kQueryNorm, "q_norm_epsilon");
    const Value new_keys =
        prepared(part(kKeys, query_heads_, key_heads_), kKeyNorm, "k_norm_epsilon");
    const Value keys = cached(kPastKeys, new_keys);
    const Value values = cached(kPastValues, part(kValues, query_heads_ + key_heads_, key_heads_));
    return {merge_heads(attend(queries, keys, values)), keys, values};
  }

 private:
  /// The queries, keys or values, which may come packed together.
  Value part(size_t index, const Dim& first, const Dim& count) const {
    if (!node_.has_input(kKeys)) {
      return slice(split_heads(node_.input(kQueries), query_heads_ + 2 * key_heads_), 1, first,
                   count);
    }
    const Value x = input_of_rank(node_, index, 3);
    require(x.size(0) == batch_ && x.size(1) == tokens_,
            "input {} has the shape {}, but the queries have {}", index, hint_str(x.shape()),
            hint_str(node_.input(kQueries).shape()));
    return split_heads(x, count);
  }

  Value is_first_prompt() const { return equal(ir::scalar(total_), ir::scalar(tokens_)); }

  /// Of the tokens, for their rotation. A first prompt counts on from the first that is given.
  Value positions() const {
    if (!node_.has_input(kPositions)) return merge_from(places_, 1);
    const Value given = cast(input_of_rank(node_, kPositions, 2), DType::Int64);
    return where(is_first_prompt(), take(take(given, 0, 0), 0, 0) + arange(tokens_), given);
  }

  /// With the norm and the rotation that the node asks for.
  Value prepared(Value heads, size_t norm, std::string_view own_epsilon) const {
    if (node_.has_input(norm)) {
      const Value wide = widened(heads);
      const Value weights = cast(reshape(node_.input(norm), {heads.size(3)}), wide.dtype());
      const double epsilon = node_.real(own_epsilon, node_.real("qk_norm_epsilon", 1e-6));
      heads = cast(wide / sqrt(mean(square(wide), {-1}) + epsilon) * weights, heads.dtype());
    }
    if (!node_.flag("do_rotary")) return heads;
    return rotated_by_tables(node_, kCosines, heads, positions(),
                             input_of_rank(node_, kCosines, 2).size(1),
                             node_.flag("rotary_interleaved"));
  }

  Value cached(size_t index, const Value& rows) const {
    Value past = node_.optional_input(index);
    if (is_no_past(past)) past = full(with(rows.shape(), 2, 0), rows.dtype(), 0);
    require(past.rank() == 4 && past.size(2) <= length_,
            "the caches of keys and of values differ in length");
    return append({.axis = 2, .clears = true}, past, rows, starts_, length_);
  }

  ir::AttentionMask mask(DType dtype) const {
    ir::AttentionMask mask{.ends = node_.flag("causal", true) ? minimum(places_ + 1, lengths_)
                                                              : lengths_};
    if (node_.has_input(kBias)) {
      const Value given = cast(input_of_rank(node_, kBias, 4), dtype);
      require(total_ <= given.size(3) && tokens_ <= given.size(2),
              "the bias of shape {} is too small", hint_str(given.shape()));
      mask.bias = pad_axis(slice(given, 2, 0, tokens_), 3, 0, length_ - given.size(3), zero(dtype));
    }
    if (const int64_t window = node_.integer("local_window_size", -1); window >= 0) {
      const Value is_near =
          less(places_ - arange(length_), ir::scalar(window)) | less_equal(lengths_, places_);
      mask.bias = plus_optional(additive(is_near, dtype), mask.bias);
    }
    return mask;
  }

  Value attend(const Value& queries, const Value& keys, const Value& values) const {
    const double scale = node_.real("scale", 0);
    const ir::AttentionMask seen = mask(widened(queries).dtype());
    const bool has_sink = node_.has_input(kSinks) || node_.integer("smooth_softmax", 0) == 1;
    if (!has_sink && node_.real("softcap", 0) <= 0)
      return attended(queries, keys, values, scale, seen);

    const Value scores = seen.applied_to(soft_capped(scaled_scores(queries, keys, scale), node_));
    if (!has_sink) return weighted_values(softmax(scores, -1), seen.visible(values));
    // A sink is one more score, of a key that has no value.
    const Value sink =
        node_.has_input(kSinks)
            ? cast(reshape(node_.input(kSinks), {query_heads_, 1, 1}), scores.dtype())
            : zero(scores.dtype());
    const Value highest = maximum(reduce(ScalarOp::Max, scores, {-1}), sink);
    const Value weights = exp(scores - highest);
    return weighted_values(weights / (sum(weights, {-1}) + exp(sink - highest)),
                           seen.visible(values));
  }

  const Context& node_;
  Dim query_heads_;
  Dim key_heads_;
  Dim batch_;
  Dim tokens_;
  Dim total_;
  Dim length_;     ///< Of the caches that the node gives.
  Value lengths_;  ///< [batch, 1, 1, 1]: how many keys each row has, with the new ones.
  Value starts_;   ///< The same shape: where its new ones go.
  Value places_;   ///< [batch, 1, tokens, 1]
};

Results group_query_attention(const Context& node) { return GroupQueryAttention(node).build(); }

std::string unsupported_variant(const Node& node) {
  const auto has = [](const std::vector<std::string>& names, size_t index) {
    return index < names.size() && !names[index].empty();
  };
  const auto is_quantized = [&](const char* name) {
    return node.value_or<std::string>(name, "NONE") != "NONE";
  };
  if (is_quantized("k_quant_type") || is_quantized("v_quant_type")) return "a quantised cache";
  if (has(node.outputs, 3)) return "the scores as an output";
  const std::string input = first_input_from(node, kQueryLengths);
  return input.empty() ? first_set_flag(node, {"sliding_window_cache"}) : input;
}

constexpr Operator kOperators[] = {
    {.name = "GroupQueryAttention",
     .since = 1,
     .build = group_query_attention,
     .attributes =
         "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads "
         "local_window_size num_heads q_norm_epsilon qk_norm_epsilon qk_output "
         "rotary_interleaved scale sliding_window_cache smooth_softmax softcap v_quant_type",
     .domain = kMicrosoftDomain,
     .unsupported_variant = unsupported_variant},
};

}  // namespace

Family group_query_attention_operators() { return kOperators; }

}  // namespace hotloop::onnx
