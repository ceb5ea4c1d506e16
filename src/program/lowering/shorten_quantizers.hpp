// A quantised network rounds to codes several times between two products, and those roundings are
// most of an epilogue's work. This makes them cheaper.
#pragma once

#include "program/kernel.hpp"

namespace hotloop::lowering {

/// Keeps a code in its float where the kernel would convert it to a byte and back, and drops the
/// clamps that can have no effect.
void shorten_quantizers(Kernel& kernel);

}  // namespace hotloop::lowering
