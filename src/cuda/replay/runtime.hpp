// What the programs of one session share.
#pragma once

#include "cuda/debug/switches.hpp"
#include "cuda/driver/device.hpp"
#include "cuda/jit/jit.hpp"
#include "cuda/library/libraries.hpp"
#include "cuda/replay/constants.hpp"
#include "cuda/replay/copy_team.hpp"
#include "cuda/replay/execution_context.hpp"

namespace hotloop::cuda {

/// Every member is constant, or safe to use from several threads at once.
struct Runtime {
  Device& device;
  Counters& counters;
  const Options options;

  const Switches switches = Switches::from_environment();
  const Capabilities capabilities = device.capabilities(switches.acts_as);
  Jit jit{device, capabilities, counters, switches.stall_patch};
  Libraries libraries{device};
  MemoryBudget budget{options.gpu_memory_limit};
  ConstantStore constants{budget};
  CopyTeam copiers{options.threads};
  ContextPool contexts{counters, budget};  ///< Last, since its graphs use what the others own.
};

}  // namespace hotloop::cuda
