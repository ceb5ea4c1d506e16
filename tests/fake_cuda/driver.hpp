// The parts that the fake driver's entry points share. It is strict: it refuses what the real
// driver would, and says why on the standard error. Work waits on its stream until the host waits
// for it, so a missing wait gives a wrong answer.
#pragma once

#include <cuda.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "machine.hpp"
#include "observations.hpp"
#include "settings.hpp"

namespace fake {

struct Refusal {
  CUresult status;
  std::string reason;
};

/// Makes the entry point fail unless `holds`.
void expect(bool holds, const char* rule, CUresult status = CUDA_ERROR_INVALID_VALUE);

/// Refers to a lambda, with no allocation, so that tests can count those of their own code.
struct Body : std::function<void()> {
  template <class Lambda>
  Body(const Lambda& lambda) : function(std::cref(lambda)) {}
};

/// Runs an entry point's body under the driver's one lock, and turns what it throws into a status.
CUresult guarded(Body body);

/// As `guarded`, for those that need a current context.
CUresult in_context(Body body);

/// For the entry points that CUDA calls potentially unsafe during a capture.
void expect_no_global_capture();

const Card& current_card();
CUdevice current_device();
Observations& observed();

using Work = std::function<void()>;

/// Queues the work, or records it if the stream is being captured.
void enqueue(CUstream stream, Work work);

/// Runs all that is queued on any stream, as the real driver does before it frees something.
void finish_all_streams();

/// Checks a launch, and takes a copy of its arguments.
struct KernelLaunch {
  KernelLaunch(CUfunction function, simulator::Index grid, simulator::Index block,
               unsigned shared_bytes, void** arguments, void** extra);
  void set_cluster(simulator::Index size);
  void set_cooperative();
  void operator()() const;

  std::shared_ptr<CUfunc_st> function;
  simulator::Grid grid;
  std::vector<CUtensorMap> arguments;  ///< In units that are aligned as strictly as any member.
};

/// A graph that runs the work in order.
CUgraph graph_of(std::vector<Work> work);

}  // namespace fake

struct CUctx_st {
  fake::Card card;
  CUdevice device = 0;
  CUstream default_stream = nullptr;
};
