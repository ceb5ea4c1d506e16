// Looks for sizes that a model takes. A refusal shows the shapes that did not fit, and so suggests
// what to try next: where 128 positions met a table of 1500, an axis should grow in that ratio.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cli/free_axes.hpp"

namespace hotloop::cli {

struct Refusal {
  std::string message;
  bool is_of_sizes;  ///< Otherwise it is of values, such as a position past the end of a table.
};

/// Runs the model at these sizes, and returns nothing if that works.
using Attempt = std::function<std::optional<Refusal>(const AxisSizes&)>;

/// Tries the `guesses` in order, and changes of the axes called `variables` in those refused. The
/// sizes that it returns are those of the last attempt. It gives up after about ten seconds.
std::optional<AxisSizes> search_sizes(const std::vector<AxisSizes>& guesses,
                                      const std::set<std::string>& variables,
                                      const Attempt& attempt);

}  // namespace hotloop::cli
