// Lets the host go on to a loop's next iteration while the device works on the last.
#pragma once

#include <vector>

#include "cuda/replay/execution_context.hpp"

namespace hotloop::cuda {

/// Whether the call may be left running: it fetches nothing, and sends so little that the driver
/// takes a copy. Such a call uses neither the mailbox nor staging, which the next one would spoil.
bool defers(const Call& call);

/// Keeps the programs in order by holding on to the execution context that they run on.
class CudaBacklog final : public Backlog {
 public:
  CudaBacklog(CUcontext owner, ContextPool::Lease context)
      : owner_(owner), context_(std::move(context)) {}
  ~CudaBacklog() override;

  ExecutionContext& context() const { return *context_; }

  /// Whether to wait before more is added, so that memory and the time to stop stay bounded.
  bool is_full() const;

  /// Keeps a program's tensors from being reused while it may be running.
  void add(std::span<const Tensor> inputs, std::span<const Tensor> results);

  void wait() override;

  /// For when the execution context has been waited for by other means.
  void clear();

 private:
  CUcontext owner_;
  ContextPool::Lease context_;
  std::vector<Tensor> tensors_;
  size_t programs_ = 0;
  size_t result_bytes_ = 0;
};

}  // namespace hotloop::cuda
