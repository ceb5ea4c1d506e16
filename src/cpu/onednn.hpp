// The two things that the back end asks of oneDNN, versions 2.6 and 3 alike: dense channels-last
// convolutions, and matrix products. Everything is float32, but for the product of bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "base/hash.hpp"
#include "cpu/conv_shape.hpp"
#include "cpu/quantized_loops.hpp"
#include "hotloop/tensor.hpp"

namespace hotloop::cpu {

struct Matrix {
  const float* data;
  int64_t pitch;
  bool transposed;
};

/// `a` is [rows, depth] and `b` is [depth, columns]. The result's rows lie `pitch` apart.
void multiply(float* result, int64_t pitch, const Matrix& a, const Matrix& b, int64_t rows,
              int64_t columns, int64_t depth);

/// Exact on every processor.
void multiply(const ByteProduct& product);

/// It is to be made and run under a ThreadLimit of `threads`. One thread at a time may call it.
class Convolution {
 public:
  Convolution(const ConvShape& shape, int threads);
  ~Convolution();

  size_t scratch_bytes() const;
  size_t packed_bytes() const;

  /// `weights` are dense [filters, taps, taps, channels of a group].
  void pack(void* packed, const float* weights);

  void run(float* result, const float* image, const void* packed, const float* bias, void* scratch);

 private:
  friend class Weights;
  struct State;
  std::unique_ptr<State> state_;
};

/// Weights in one layout.
struct Packed;

/// Lets a session's programs share equal weights, for as long as one of them uses them.
struct WeightStore {
  std::mutex mutex;
  std::multimap<Digest, std::weak_ptr<const Packed>> entries;
};

/// A step's constant weights. They are kept only in the first layout that a binding asks for, and
/// any other is made from that. Safe to share between threads.
class Weights {
 public:
  /// `plain` is [filters, taps, taps, channels of a group].
  Weights(Tensor plain, int64_t groups, WeightStore& store);
  ~Weights();

  std::shared_ptr<const void> plain();
  std::shared_ptr<const void> packed_for(const Convolution& convolution);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace hotloop::cpu
