// What the steps with a product share: something makes it dense, and the epilogue is a kernel over
// it.
#pragma once

#include "cpu/steps.hpp"

namespace hotloop::cpu {

/// Writes the whole product. Its sums have the epilogue's type, which need not be float.
using Producer = std::function<void(const Frame&, float* product)>;

/// `make_producer` is called only if there is something to multiply.
BoundStep bind_product(Kernel epilogue, int64_t depth, const BindContext& context,
                       const std::function<Producer(BoundStep&)>& make_producer);

int64_t count_of(std::span<const int64_t> sizes);

int threads_for(double multiplications, const BindContext& context);

/// The matrices along a view's last two axes, for one set of sizes.
struct Batch {
  Batch(const View& view, const ir::Shape& batch, const BindContext& context);

  /// The first element of matrix number `item`.
  template <class T>
  const T* at(const Frame& frame, int64_t item) const {
    const T* first = frame.at<const T>(buffer, offset);
    for (size_t axis = sizes.size(); axis-- > 0; item /= sizes[axis])
      first += item % sizes[axis] * strides[axis];
    return first;
  }

  int64_t row_stride() const { return strides.end()[-2]; }

  BufferId buffer;
  ir::Dim offset;
  std::vector<int64_t> sizes;  ///< Of the batch.
  std::vector<int64_t> strides;
};

BoundStep bind_byte_matmul(const MatMulStep& step, const BindContext& context);
BoundStep bind_byte_conv(const ConvStep& step, const BindContext& context);
BoundStep bind_double_matmul(const MatMulStep& step, const BindContext& context);
BoundStep bind_packed_matmul(const MatMulStep& step, const BindContext& context);

}  // namespace hotloop::cpu
