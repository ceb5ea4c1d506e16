// The headers that generated kernels may include, built into the library.
#pragma once

#include <span>

namespace hotloop::cuda {

struct EmbeddedHeader {
  const char* name;  ///< Bare, such as "prelude.cuh".
  const char* text;
};

std::span<const EmbeddedHeader> embedded_headers();

}  // namespace hotloop::cuda
