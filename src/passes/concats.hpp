// A Concat is stored, and its parts are copied unless they are computed in place. Those of slices
// of one tensor need neither.
#pragma once

#include "ir/graph.hpp"

namespace hotloop::passes {

/// The Concat `x` with one part for each run of slices that follow one another, as where a block
/// splits its channels and later joins them again. Nothing if it has no such run.
ir::Value with_slices_rejoined(const ir::Value& x);

/// The Concat `x` as a view, if it joins the end of a tensor to its start: shifted windows do, and
/// rotary embeddings, which also negate the first part. Otherwise nothing.
ir::Value as_rolled_view(const ir::Value& x);

}  // namespace hotloop::passes
