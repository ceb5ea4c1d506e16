// What the rewrites of a finished kernel's instructions share.
#pragma once

#include "program/kernel.hpp"

namespace hotloop::lowering {

/// Visits the position of each instruction that a store takes its value or its place from.
void for_each_stored(Kernel& kernel, const auto& visit) {
  for (Store& store : kernel.stores) {
    visit(store.value);
    if (store.gathered) visit(*store.gathered);
  }
}

/// Removes the instructions that no store needs.
void drop_unused(Kernel& kernel);

}  // namespace hotloop::lowering
