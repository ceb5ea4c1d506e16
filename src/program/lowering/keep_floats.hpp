// Takes out the roundings to half that a kernel need not make. See ir/rounding.hpp.
#pragma once

#include "program/kernel.hpp"

namespace hotloop::lowering {

/// Where the kernel rounds a float32 to a half that it does not store, and widens that half again,
/// it uses the float32 instead. Pinned halves stay rounded.
void keep_floats(Kernel& kernel);

}  // namespace hotloop::lowering
