// What tests can learn from the fake driver about how it has been used.
#pragma once

#include <cstdint>

namespace fake {

struct Observations {
  int64_t compilations;
  int64_t allocations;  ///< Ever made.
  int64_t instantiations;
  int64_t waits;
  int64_t copies_within_device;
  int64_t library_calls;  ///< That were run, not merely recorded.

  // Of what exists now.
  int64_t device_bytes;
  int64_t pinned_bytes;
  int64_t modules;
  int64_t streams;
  int64_t graphs;

  // Of the graph that was instantiated last.
  int64_t nodes;
  int64_t edges;
  int64_t programmatic_edges;
  int64_t depth;  ///< The nodes on its longest path.
};

}  // namespace fake

extern "C" fake::Observations fake_cuda_observations();

/// Lets `spared` allocations succeed, and refuses the `refused` that follow them.
extern "C" void fake_cuda_refuse_memory(int64_t spared, int64_t refused);

/// Whether this thread is inside the driver, whose own use of the heap a test may want to ignore.
extern "C" bool fake_cuda_is_inside();
