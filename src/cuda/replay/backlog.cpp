#include "cuda/replay/backlog.hpp"

#include <algorithm>

namespace hotloop::cuda {
namespace {

constexpr size_t kMostSentBytes = 64 << 10;
constexpr size_t kMostPrograms = 256;
constexpr size_t kMostResultBytes = 64 << 20;

}  // namespace

bool defers(const Call& call) {
  if (!call.may_defer || call.placement.empty()) return false;
  size_t sent = 0;
  for (const Tensor& input : call.inputs)
    sent += input.memory() == Memory::Host ? input.bytes() : 0;
  return sent <= kMostSentBytes && std::ranges::count(call.placement, Memory::Host) == 0;
}

CudaBacklog::~CudaBacklog() {
  if (programs_ == 0) return;
  const ContextScope scope(owner_);
  context_->drain();
}

bool CudaBacklog::is_full() const {
  return programs_ >= kMostPrograms || result_bytes_ >= kMostResultBytes;
}

void CudaBacklog::add(std::span<const Tensor> inputs, std::span<const Tensor> results) {
  ++programs_;
  tensors_.insert(tensors_.end(), inputs.begin(), inputs.end());
  tensors_.insert(tensors_.end(), results.begin(), results.end());
  for (const Tensor& result : results) result_bytes_ += result.bytes();
}

void CudaBacklog::wait() {
  const ContextScope scope(owner_);
  context_->wait();
  clear();
  context_->raise_fault();
}

void CudaBacklog::clear() {
  tensors_.clear();
  programs_ = result_bytes_ = 0;
}

}  // namespace hotloop::cuda
