// Rewrites from graph to graph. Each keeps the outputs' types and, within rounding, their values.
#pragma once

#include "ir/graph.hpp"
#include "ir/target.hpp"

namespace hotloop::passes {

/// Runs the passes below. What is left has only the products that the target has steps for.
ir::Graph run_all(ir::Graph graph, const Target& target);

/// Writes a size as `k * q` where the model needs it to be a multiple of k, so that halving and
/// doubling it cancel.
ir::Graph unify_sizes(const ir::Graph& graph, const Target& target);

/// Merges equal nodes, folds scalars, drops identities and computes before broadcasting.
ir::Graph simplify(const ir::Graph& graph, const Target& target);

ir::Graph recognize_attention(const ir::Graph& graph, const Target& target);

/// Takes a loop's products of per-iteration slices with fixed weights out as one large product.
ir::Graph hoist_products(const ir::Graph& graph, const Target& target);

/// Moves integer matmuls and convolutions to float32 where that provably changes no result.
ir::Graph float_integer_products(const ir::Graph& graph, const Target& target);

/// Between two products, rounds an odd number of channels up to whole vectors, by giving the first
/// product more columns. Halves of it that gate each other are padded one by one.
ir::Graph pad_channels(const ir::Graph& graph, const Target& target);

/// Makes one wide product of those that share an input and have constant weights.
ir::Graph merge_siblings(const ir::Graph& graph, const Target& target);

/// Leaves only two-dimensional float convolutions.
ir::Graph legalize_convolutions(const ir::Graph& graph, const Target& target);

/// Leaves only float matmuls, and moves work out of their operands.
ir::Graph legalize_matmuls(const ir::Graph& graph, const Target& target);

/// Makes two reductions of one that is long and has few results.
ir::Graph split_reductions(const ir::Graph& graph, const Target& target);

}  // namespace hotloop::passes
