// Rewrites from graph to graph. Each keeps the outputs' types and, within rounding, their values.
#pragma once

#include <map>
#include <string>
#include "ir/graph.hpp"
#include "ir/target.hpp"

namespace hotloop::passes {

/// By the name of an ONNX node: why its product of quantised operands is computed in floats.
using FloatReasons = std::map<std::string, std::string>;

/// Runs the passes below. What is left has only the products that the target has steps for.
ir::Graph run_all(ir::Graph graph, const Target& target, FloatReasons& reasons);

/// Writes a size as `k * q` where the model needs it to be a multiple of k, so that halving and
/// doubling it cancel.
ir::Graph unify_sizes(const ir::Graph& graph, const Target& target);

/// Merges equal nodes, folds scalars, drops identities and computes before broadcasting.
ir::Graph simplify(const ir::Graph& graph, const Target& target);

/// Makes one Attention of a softmax between two products. What is added to the scores, and the
/// masks that select among them, become its bias.
ir::Graph recognize_attention(const ir::Graph& graph, const Target& target);

/// Leaves only the Attention that AttentionStep can do. Query heads that share their keys get an
/// axis of their own, so that the keys are read where they lie.
ir::Graph legalize_attention(const ir::Graph& graph, const Target& target);

/// Leaves only the Appends that are in place.
ir::Graph legalize_appends(const ir::Graph& graph, const Target& target);

/// Takes a loop's products of per-iteration slices with fixed weights out as one large product.
ir::Graph hoist_products(const ir::Graph& graph, const Target& target);

/// Multiplies the codes of quantised operands themselves, and applies their zero points and scales
/// to the result. If only the weights are quantised, they become those of a PackedMatMul.
ir::Graph quantize_products(const ir::Graph& graph, const Target& target);

/// Quantises the parts of a Concat before they are joined, so that it moves bytes and not floats.
/// Drops a round trip through floats that gives each code back, or only raises the lowest.
ir::Graph shorten_requantizing(const ir::Graph& graph, const Target& target);

/// For a graph that is about to go through `quantize_products`.
FloatReasons float_reasons(const ir::Graph& graph, const Target& target);

/// Leaves only the PackedMatMuls of constant weights and few enough rows.
ir::Graph legalize_packed_matmuls(const ir::Graph& graph, const Target& target);

/// Between two products, rounds an odd number of channels up to whole vectors, by giving the first
/// product more columns. Halves of it that gate each other are padded one by one.
ir::Graph pad_channels(const ir::Graph& graph, const Target& target);

/// Makes one wide product of those that share an input and have constant weights.
ir::Graph merge_siblings(const ir::Graph& graph, const Target& target);

/// Leaves only the two-dimensional convolutions that ConvStep can do.
ir::Graph legalize_convolutions(const ir::Graph& graph, const Target& target);

/// Leaves only the matmuls that MatMulStep can do, and moves work out of their operands.
ir::Graph legalize_matmuls(const ir::Graph& graph, const Target& target);

/// Moves the axis of each Prefix last, for a target that needs that.
ir::Graph legalize_prefixes(const ir::Graph& graph, const Target& target);

/// Makes two reductions of one that is long and has few results.
ir::Graph split_reductions(const ir::Graph& graph, const Target& target);

}  // namespace hotloop::passes
