// Updates a cache where it lies, in place of making a longer copy.
#pragma once

#include <optional>

#include "ir/graph.hpp"

namespace hotloop::passes {

/// An input whose memory may receive one of the graph's outputs.
struct Cache {
  ir::Value memory;  ///< The Input.
  ir::Value past;    ///< What the model sees of it: all, or its first part along `axis`.
  /// Along which `memory` has room. With none, the output must have the input's shape.
  std::optional<size_t> axis;
  size_t output;
};

/// Makes each cache's output an Append in place, if it only adds to the past or writes over a part
/// of it that nothing else reads. Returns the length of each such output along its cache's axis.
/// That may be more than the cache has room for, and then the graph must not be used.
std::vector<std::optional<ir::Dim>> update_in_place(ir::Values& outputs,
                                                    const std::vector<Cache>& caches);

}  // namespace hotloop::passes
