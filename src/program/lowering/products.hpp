// Steps for matmul, convolution and attention, which read strided operands straight from memory.
#pragma once

#include <map>
#include <tuple>

#include "program/lowering/scheduler.hpp"

namespace hotloop::lowering {

class ProductLowering {
 public:
  explicit ProductLowering(Scheduler& scheduler) : scheduler_(scheduler) {}

  void add_matmul(const ir::Value& x);
  void add_packed_matmul(const ir::Value& x);
  void add_conv(const ir::Value& x);
  void add_attention(const ir::Value& x);

 private:
  /// Which axis must have a stride of 1. All but an image may repeat along their batch axes.
  enum class Contiguous : uint8_t { Image, Last, EitherOfLastTwo, Anywhere };

  /// `x` with its axes in `order`: where it lies already if that suits, and otherwise a copy.
  View operand(const ir::Value& x, const std::vector<size_t>& order, Contiguous need);
  std::optional<View> in_place(const ir::Value& x, const std::vector<size_t>& order, DType dtype,
                               Contiguous need) const;
  /// Dense, and as it is in the model, so that all of a session's programs share one copy.
  BufferId dense_constant(const ir::Value& x);

  /// The reduction that makes the first operand, if the step had better run that itself.
  std::optional<LogicalKernel> prologue_of(const MatMulStep& step) const;

  void add_product(MatMulStep step, const ir::Value& x);
  void add(LogicalStep step, const ir::Value& x, ir::Shape domain, ir::Shape coordinates,
           std::vector<size_t> order);

  Scheduler& scheduler_;
  std::map<std::tuple<size_t, std::vector<size_t>, DType>, View> copies_;
};

}  // namespace hotloop::lowering
