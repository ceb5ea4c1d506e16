// Matmul and convolution as one kind of problem, and its operands as TMA sees them.
#pragma once

#include "cuda/emit/tiling.hpp"

namespace hotloop::cuda {

struct GemmShape {
  explicit GemmShape(const MatMulStep& step, const Program& program);
  explicit GemmShape(const ConvStep& step, const Program& program);

  DType element;
  DType weight;     ///< Of `b`. It differs from `element` only in the sign of bytes.
  ir::Shape batch;  ///< A convolution's groups, if it has several.
  ir::Dim depth;    ///< Of one tap.
  View a;           ///< [batch..., rows, depth], or [batch..., a convolution's image].
  View b;           ///< [batch..., columns, depth], or [batch..., its weights].
  Kernel epilogue;

  /// Null for a matmul, and for a convolution that is one.
  const ConvStep* conv = nullptr;

  /// Null unless `b` is packed. `weight` is then the type that it is unpacked to.
  const MatMulStep* packed = nullptr;

  /// A step through the depth. A short depth gets a short one, which TMA need not fill with zeros.
  int64_t step_bytes(const Tiling& tiling) const;

  /// The steps through the depth of one tap, and of all.
  ir::Dim steps_a_tap(const Tiling& tiling) const;
  ir::Dim steps(const Tiling& tiling) const;

  /// The taps along the width, if they can be one strip.
  Strip strip() const;

  const ir::Dim& rows() const { return epilogue.outer[batch.size()]; }
  const ir::Dim& columns() const { return epilogue.outer.back(); }

  /// Whether a bounded size enters the operands, which a tensor map would hold fixed.
  bool is_bounded(const Program& program) const;

  bool suits_tensor_maps(Symbols symbols) const;

  /// The maps of `a` and `b`, for tiles of this size.
  std::vector<TensorMap> tensor_maps(const Tiling& tiling, Symbols symbols,
                                     const Addresses& addresses) const;
};

inline bool runs_along_depth(const View& view) { return view.strides.back().is(1); }

}  // namespace hotloop::cuda
