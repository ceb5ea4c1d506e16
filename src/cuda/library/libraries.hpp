// Matrix products by cuBLASLt and convolutions by cuDNN. Both libraries are optional, at build time
// and at run time.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "base/hash.hpp"
#include "cuda/driver/device.hpp"
#include "cuda/driver/info.hpp"
#include "hotloop/error.hpp"

namespace hotloop::cuda {

// The problems are made of int64_t alone, so that their bytes identify them. Strides are in
// elements, results are float32, and all addresses are aligned to 16 bytes.

/// What is done to each sum before it is stored: a bias for each column or filter, then ReLU.
struct Finish {
  int64_t bias = 0;
  int64_t relu = 0;
};

struct Matrix {
  int64_t along_depth = 1;  ///< Whether neighbours in memory differ in depth.
  int64_t stride = 0;       ///< Of the other axis.
  int64_t batch_stride = 0;
};

/// result[batch, rows, columns] = left[batch, rows, depth] times right[batch, columns, depth].
struct MatMulProblem {
  int64_t dtype;
  int64_t strict;  ///< TF32 may not be used.
  int64_t batch;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Matrix left;
  Matrix right;
  Matrix result;
  Finish finish;
};

/// A float32 channels-last image on the left, dense weights on the right, and equal pads on both
/// sides of each axis.
struct ConvProblem {
  int64_t strict;
  int64_t batch;
  int64_t channels;
  int64_t filters;
  std::array<int64_t, 2> input_size;
  std::array<int64_t, 2> output_size;
  std::array<int64_t, 2> taps;
  std::array<int64_t, 2> pads;
  std::array<int64_t, 2> strides;
  std::array<int64_t, 2> dilations;
  std::array<int64_t, 3> image_strides;
  int64_t pixel_stride;  ///< Of the result.
  Finish finish;
};

struct Operands {
  uint64_t left;
  uint64_t right;
  uint64_t bias;
  uint64_t result;
  uint64_t workspace;
};

struct LibraryPlan {
  std::string name;
  size_t workspace_bytes;
  std::function<void(const Operands&, CUstream)> run;
};

/// One library's ways to solve a problem, the likeliest first. It must outlive its plans.
template <class Problem>
using Planner = std::function<std::vector<LibraryPlan>(const Problem&)>;

/// What is thrown for a library whose header the build did not find.
inline DeviceError built_without(const std::string& header) {
  return DeviceError{"this build of hotloop lacks it, since " + header +
                     " was not found; install hotloop again with HOTLOOP_CUDA_LIBRARIES=1 set"};
}

/// These four throw a DeviceError if the library is absent.
Planner<MatMulProblem> open_cublas();
Planner<ConvProblem> open_cudnn();
LibraryInfo cublas_info();
LibraryInfo cudnn_info();

/// Opens each library when it is first needed. Safe to use from several threads at once.
class Libraries {
 public:
  explicit Libraries(const Device& device) : device_(device) {}

  /// Empty if the library is absent, or cannot do it.
  std::vector<LibraryPlan> plans_for(const MatMulProblem& problem);
  std::vector<LibraryPlan> plans_for(const ConvProblem& problem);

 private:
  template <class Problem>
  std::vector<LibraryPlan> plans_for(const Problem& problem, Planner<Problem>& planner,
                                     Planner<Problem> (*open)());

  const Device& device_;
  std::mutex mutex_;
  Planner<MatMulProblem> cublas_;
  Planner<ConvProblem> cudnn_;
  std::map<Digest, std::vector<LibraryPlan>> plans_;
};

}  // namespace hotloop::cuda
