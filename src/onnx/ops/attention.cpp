// The attention operators of the default domain.
#include "onnx/ops/attention.hpp"

#include <cmath>

#include "onnx/ops/families.hpp"

namespace hotloop::onnx {
namespace {

double scale_for(const Value& queries, double given) {
  return given != 0 ? given : 1 / std::sqrt(queries.size(3).specialize());
}

/// Which of `keys` positions each of `queries` sees.
ir::AttentionMask mask_of(const Context& node, const Dim& queries, const Dim& keys, DType dtype) {
  const Value lengths = along(node.optional_input(6), 0, 4);
  const Value past = node.optional_input(4);
  const Value first_query =
      lengths ? lengths - ir::scalar(queries) : ir::scalar(past ? past.size(2) : 0);
  const Value places = first_query + arange(queries, 1);
  Value ends = lengths;
  const auto end_at = [&](const Value& end) { ends = ends ? minimum(ends, end) : end; };
  if (node.flag("is_causal")) end_at(places + 1);
  if (const int64_t right = node.integer("right_window_size", -1); right >= 0) {
    end_at(places + 1 + ir::scalar(min(right, keys + queries)));
  }
  const int64_t left = node.integer("left_window_size", -1);
  Value bias =
      left >= 0 ? additive(less_equal(places - arange(keys), ir::scalar(left)), dtype) : Value();
  if (Value mask = node.optional_input(3)) {
    mask = mask.dtype() == DType::Bool ? additive(mask, dtype) : cast(mask, dtype);
    if (node.opset() >= 24 && mask.size(-1) != keys) {
      mask = pad_axis(mask, -1, 0, keys - mask.size(-1), ir::scalar(dtype, -kInfinity));
    }
    bias = plus_optional(mask, bias);
  }
  return {bias, ends};
}

Results attention(const Context& node) {
  const DType dtype = node.input(0).dtype();
  const auto heads = [&](size_t index, const char* count) {
    const Value x = node.input(index);
    return x.rank() == 4 ? x : split_heads(x, positive(node, count));
  };
  const Value queries = heads(0, "q_num_heads");
  const Value keys = appended(node.optional_input(4), heads(1, "kv_num_heads"));
  const Value values = appended(node.optional_input(5), heads(2, "kv_num_heads"));

  const Value scores = scaled_scores(queries, keys, node.real("scale", 0));
  const Value capped = soft_capped(scores, node);
  const ir::AttentionMask mask = mask_of(node, queries.size(2), keys.size(2), scores.dtype());
  const Value biased = mask.applied_to(capped);
  const Value probabilities =
      softmax(cast(biased, node.dtype("softmax_precision", biased.dtype())), -1);

  // A query that may see no key gets zeros.
  const auto unless_blind = [&](const Value& x) {
    if (!node.has_input(3) && !node.has_input(6) && !node.has("left_window_size")) return x;
    if (!mask.bias) return mask.ends ? select(less(0, mask.ends), x, 0) : x;
    const Value bias = mask.applied_to(ir::full({keys.size(2)}, scores.dtype(), 0));
    return select(equal(reduce(ScalarOp::Max, bias, {-1}), -kInfinity), 0, x);
  };
  const bool is_plain = mask.ends && capped == scores && probabilities.dtype() == scores.dtype() &&
                        values.dtype() == dtype;
  const Value mixed = is_plain ? attended(queries, keys, values, node.real("scale", 0), mask)
                               : weighted_values(probabilities, mask.visible(values));
  const Value y = cast(unless_blind(mixed), dtype);
  const Values stages = {scores, capped, biased, unless_blind(probabilities)};
  const Value& stage = stages[ir::normalize_axis(node.integer("qk_matmul_output_mode", 0), 4)];
  return {node.input(0).rank() == 4 ? y : merge_heads(y), keys, values, cast(stage, dtype)};
}

Results rotary_embedding(const Context& node) {
  const Value x = node.input(0);
  const Value heads = x.rank() == 4 ? x : split_heads(x, positive(node, "num_heads"));
  const int64_t given = node.integer("rotary_embedding_dim", 0);
  const Dim pairs = divided(given == 0 ? heads.size(3) : given, 2);
  const auto table = [&](size_t index) {
    Value entries = node.input(index);
    if (node.has_input(3)) {
      entries = gather(entries, 0, checked_indices(node.input(3), entries.size(0)));
    }
    return unsqueeze(broadcast_to(entries, with(entries.shape(), -1, pairs)), -3);
  };
  const Value y = rotated(heads, table(1), table(2), node.flag("interleaved"));
  return x.rank() == 4 ? y : merge_heads(y);
}

/// A loop over the tokens, whose state is a matrix [key width, value width] for each head.
Results linear_attention(const Context& node) {
  const Dim key_heads = positive(node, "kv_num_heads");
  const Dim heads = node.integer("v_num_heads", 0) == 0 ? key_heads : positive(node, "v_num_heads");
  const auto split = [&](size_t index, const Dim& count) {
    const Value x = input_of_rank(node, index, 3);
    require(x.size(1) == node.input(0).size(1), "input {} has {} tokens, but the queries have {}",
            index, x.size(1).hint(), node.input(0).size(1).hint());
    return split_heads(cast(x, DType::Float32), count);
  };
  Value queries = split(0, positive(node, "q_num_heads"));
  queries = shared_by(queries, max(queries.size(1), heads));
  const Value keys = shared_by(split(1, key_heads), heads);
  const Value values = split(2, heads);
  const size_t rule = node.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});

  const Shape shape = {queries.size(0), heads, keys.size(3), values.size(3)};
  const Value past = node.has_input(3) ? node.input(3) : full(shape, node.input(0).dtype(), 0);
  const Dim token = node.new_iteration(queries.size(2));
  const Values states = ir::begin_loop(token, {broadcast_to(cast(past, DType::Float32), shape)});
  const auto column = [&](const Value& x) { return unsqueeze(take(x, 2, token), -1); };

  Value state = states[0];
  if (rule <= 1) state = state * exp(column(split(4, heads)));
  Value update = slice(values, 2, token, 1);
  if (rule % 2 == 0) {
    update = column(split(5, node.input(5).size(-1))) * (update - sum(state * column(keys), {2}));
  }
  state = broadcast_to(state + column(keys) * update, shape);
  const Value read = squeeze(sum(column(queries) * shared_by(state, queries.size(1)), {2}), 2);

  Values collected = {read};
  if (node.has_output(2)) collected.push_back(cast(state, past.dtype()));
  const Values results = end_loop(token, states, {state}, collected);
  const double scale = node.real("scale", 0);
  const Value y = merge_from(swap_axes(results[1], 0, 1), 2);
  return {cast(scale != 0 ? y * scale : y / sqrt(number(keys.size(3), y.dtype())),
               node.input(0).dtype()),
          cast(results[0], past.dtype()),
          node.has_output(2) ? swap_axes(results[2], 0, 1) : Value()};
}

constexpr Operator kOperators[] = {
    {"Attention", 23, attention,
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size "
     "scale softcap softmax_precision"},
    // "chunk_size" is a hint that changes no result.
    {"LinearAttention", 27, linear_attention,
     "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads"},
    {"RotaryEmbedding", 23, rotary_embedding, "interleaved num_heads rotary_embedding_dim"},
};

}  // namespace

Value split_heads(const Value& x, const Dim& heads) {
  if (x.rank() == 4) return x;
  return swap_axes(reshape(x, {x.size(0), x.size(1), heads, divided(x.size(2), heads)}), 1, 2);
}

Value merge_heads(const Value& x) { return merge_from(swap_axes(x, 1, 2), 2); }

Value shared_by(const Value& x, const Dim& heads) {
  return x.size(1) == heads ? x : repeat(x, 1, divided(heads, x.size(1)), heads);
}

bool is_no_past(const Value& past) {
  return !past || (past.rank() == 4 && past.size(2).is(0) && past.size(3).is(0));
}

Value appended(const Value& past, const Value& x) {
  return is_no_past(past) ? x : ir::concat({past, x}, 2);
}

Value scaled_scores(const Value& queries, const Value& keys, double scale) {
  return matmul(queries, swap_axes(shared_by(keys, queries.size(1)), 2, 3)) *
         scale_for(queries, scale);
}

Value attended(const Value& queries, const Value& keys, const Value& values, double scale,
               const ir::AttentionMask& mask) {
  const Dim& heads = queries.size(1);
  return cast(ir::attention(queries, shared_by(keys, heads), shared_by(values, heads),
                            scale_for(queries, scale), mask),
              values.dtype());
}

Value additive(const Value& allowed, DType dtype) {
  return select(allowed, zero(dtype), -kInfinity);
}

Value soft_capped(const Value& scores, const Context& node) {
  const double cap = node.real("softcap", 0);
  return cap > 0 ? cap * tanh(scores / cap) : scores;
}

Value weighted_values(const Value& probabilities, const Value& values) {
  const Value weights = cast(probabilities, values.dtype());
  return cast(matmul(weights, shared_by(values, weights.size(1))), values.dtype());
}

Value rotated(const Value& x, const Value& cosines, const Value& sines, bool interleaved) {
  const Dim& pairs = cosines.size(-1);
  require(2 * pairs <= x.size(3), "a head is too narrow for {} pairs", pairs.hint());
  const Shape shape = with(x.shape(), 3, 2 * pairs);
  const Shape at = axes_of(shape);
  const Dim pair = interleaved ? floor_div(at[3], 2) : mod(at[3], pairs);
  const Dim side = interleaved ? mod(at[3], 2) : floor_div(at[3], pairs);
  const auto for_each_element = [&](const Value& table) {
    return widened(reindex(broadcast_to(table, with(shape, 3, pairs)), shape, with(at, 3, pair)));
  };
  const Dim partner = interleaved ? 2 * pair + 1 - side : pair + (1 - side) * pairs;
  const Value across = widened(reindex(x, shape, with(at, 3, partner))) * for_each_element(sines);
  const Value turned = widened(reindex(x, shape, at)) * for_each_element(cosines) +
                       where(equal(iota(shape, side), 0), -across, across);
  return ir::concat({cast(turned, x.dtype()), slice(x, 3, 2 * pairs, x.size(3) - 2 * pairs)}, 3);
}

Value rotated_by_tables(const Context& node, size_t first, const Value& heads,
                        const Value& positions, const Dim& pairs, bool interleaved) {
  const auto table = [&](size_t index) {
    const Value all = input_of_rank(node, index, 2);
    require(pairs <= all.size(1), "input {} is too narrow for {} pairs", index, pairs.hint());
    const Value rows = checked_indices(positions, all.size(0));
    return unsqueeze(gather(slice(all, 1, 0, pairs), 0, rows), 1);
  };
  return rotated(heads, table(first), table(first + 1), interleaved);
}

Family attention_operators() { return kOperators; }

}  // namespace hotloop::onnx
