// The types that products take.
#pragma once

#include "scalar_functions.hpp"

using hotloop::scalar::BFloat;
using hotloop::scalar::Half;

/// A float8_e4m3fn, which only tensor cores decode.
struct Float8 {
  unsigned char bits;
};

/// Picks the instruction for a product of an `A` and a `B`.
template <class A, class B>
struct Operands {};
