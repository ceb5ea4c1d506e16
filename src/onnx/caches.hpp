// Finds the inputs that a model uses as caches, before any size is known.
#pragma once

#include <optional>

#include "onnx/plan.hpp"

namespace hotloop::onnx {

struct CacheUse {
  size_t axis;  ///< Along which new entries are written.
  bool grows;   ///< Whether the result is longer, and not the same with some entries replaced.
};

/// Nothing unless an operator writes new entries after the input in `slot`, or into it.
std::optional<CacheUse> cache_use_of(const Plan& plan, Slot slot);

}  // namespace hotloop::onnx
