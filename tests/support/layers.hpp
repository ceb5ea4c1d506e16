// Layers of networks, spelled in primitives.
#pragma once

#include "ir/build.hpp"
#include "tests/support/every_backend.hpp"

namespace hotloop::test {

/// The same along each axis after an image's batch and channels.
struct Sliding {
  int64_t taps = 1;
  int64_t pad = 0;
  int64_t stride = 1;
  int64_t dilation = 1;
};

ir::Window window_over(const ir::Value& image, const Sliding& sliding);
ir::Value relu(const ir::Value& x);
ir::Value gelu(const ir::Value& x);
ir::Value normalized(const ir::Value& x, const ir::Axes& axes);
ir::Value pool(ir::ScalarOp combine, const ir::Value& image, const Sliding& sliding);

/// These have constant weights and a bias.
ir::Value convolution(Leaves& leaves, const ir::Value& image, int64_t filters,
                      const Sliding& sliding, int64_t groups = 1);
ir::Value linear(Leaves& leaves, const ir::Value& x, int64_t columns);

/// Convolutions that each read the image and the results of all those before. Gives the last.
ir::Value dense_block(Leaves& leaves, const ir::Value& image, int layers);

/// Moves the first `shift` positions along `axis` to the end, as exporters spell it.
ir::Value rolled(const ir::Value& x, int64_t axis, int64_t shift, bool negates = false);

/// The ways in which exported models edit attention's scores.
enum class Masking : uint8_t {
  TwoSums,
  Selection,
  SelectionThenSum,
  SumThenScale,
  JoinedHeads,
  ScaledHeads,
  ZeroedNans
};
inline constexpr int kMaskings = static_cast<int>(Masking::ZeroedNans) + 1;

/// Spelled out, for a batch of size 0 and as many tokens as size 1.
ir::Value masked_attention(Leaves& leaves, Masking masking);

}  // namespace hotloop::test
