// Exporters spell a roll as the Concat of two slices, which would be stored. As a view it fuses.
#pragma once

#include "ir/graph.hpp"

namespace hotloop::passes {

/// The Concat `x` as a view, if it joins the end of a tensor to its start: shifted windows do, and
/// rotary embeddings, which also negate the first part. Otherwise nothing.
ir::Value as_rolled_view(const ir::Value& x);

}  // namespace hotloop::passes
