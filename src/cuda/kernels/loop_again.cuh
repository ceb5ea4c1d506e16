// Ends an iteration of an open loop, by telling the graph whether to run another.
#pragma once

#include "prelude.cuh"

struct Arguments {
  unsigned long long handle;  ///< Of the WHILE node.
  const bool* goes_on;
  const volatile int* fault;  ///< The host sets it to stop the loop.
};

HOTLOOP_KERNEL(loop_again, 1, 1) {
  await_inputs();
  const bool is_stopped = *arguments.fault != 0;
  const bool goes_on = *arguments.goes_on;
  set_condition(arguments.handle, goes_on && !is_stopped);
}
