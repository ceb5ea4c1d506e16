// A stand-in for cuDNN, which does plainly what the descriptors say.
#if __has_include(<cudnn.h>)
#include <cudnn.h>

#include <algorithm>

#include "library_call.hpp"

// NOLINTBEGIN(readability-identifier-naming): these are cuDNN's names.
struct cudnnContext {
  CUstream stream;
};

/// Axes are in the order batch, channel, height, width.
struct cudnnTensorStruct {
  std::array<int, 4> sizes;
  std::array<int, 4> strides;

  float& at(const void* data, std::array<int, 4> coordinates) const {
    int64_t position = 0;
    for (size_t axis = 0; axis < 4; ++axis) position += int64_t{coordinates[axis]} * strides[axis];
    return fake::element_at<float>(data, position);
  }
};

struct cudnnFilterStruct : cudnnTensorStruct {};

struct cudnnConvolutionStruct {
  std::array<int, 2> pads;
  std::array<int, 2> strides;
  std::array<int, 2> dilations;
};

struct cudnnActivationStruct {
  bool relu;
};
// NOLINTEND(readability-identifier-naming)

namespace {

cudnnStatus_t status_of(bool is_valid) {
  return is_valid ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

struct Convolution {
  cudnnTensorStruct image;
  cudnnFilterStruct weights;
  cudnnConvolutionStruct window;
  cudnnTensorStruct result;

  bool sizes_agree() const {
    const auto fits = [&](size_t axis) {
      const int reach = (weights.sizes[axis + 2] - 1) * window.dilations[axis] + 1;
      return result.sizes[axis + 2] ==
             1 + (image.sizes[axis + 2] + 2 * window.pads[axis] - reach) / window.strides[axis];
    };
    return fits(0) && fits(1) && image.sizes[0] == result.sizes[0] &&
           image.sizes[1] == weights.sizes[1] && result.sizes[1] == weights.sizes[0];
  }

  float sum_at(const void* x, const void* w, std::array<int, 4> place) const {
    const auto [filters, channels, height, width] = weights.sizes;
    float sum = 0;
    for (int tap = 0; tap < height * width; ++tap) {
      const int row =
          place[2] * window.strides[0] - window.pads[0] + tap / width * window.dilations[0];
      const int column =
          place[3] * window.strides[1] - window.pads[1] + tap % width * window.dilations[1];
      if (row < 0 || row >= image.sizes[2] || column < 0 || column >= image.sizes[3]) continue;
      for (int channel = 0; channel < channels; ++channel) {
        sum += image.at(x, {place[0], channel, row, column}) *
               weights.at(w, {place[1], channel, tap / width, tap % width});
      }
    }
    return sum;
  }

  void operator()(const void* x, const void* w, const void* bias, bool relu, void* y) const {
    const auto [batch, filters, height, width] = result.sizes;
    for (int at = 0; at < batch * filters * height * width; ++at) {
      const std::array place{at / width / height / filters, at / width / height % filters,
                             at / width % height, at % width};
      const float sum =
          sum_at(x, w, place) + (bias != nullptr ? fake::element_at<float>(bias, place[1]) : 0);
      result.at(y, place) = relu ? std::max(sum, 0.F) : sum;
    }
  }
};

bool are_plain(const void* alpha, const void* beta) {
  return *static_cast<const float*>(alpha) == 1 && *static_cast<const float*>(beta) == 0;
}

}  // namespace

#define LIFETIME(suffix, Type)                     \
  cudnnStatus_t cudnnCreate##suffix(Type** made) { \
    *made = new Type{};                            \
    return CUDNN_STATUS_SUCCESS;                   \
  }                                                \
  cudnnStatus_t cudnnDestroy##suffix(Type* made) { \
    delete made;                                   \
    return CUDNN_STATUS_SUCCESS;                   \
  }
LIFETIME(, cudnnContext)
LIFETIME(TensorDescriptor, cudnnTensorStruct)
LIFETIME(FilterDescriptor, cudnnFilterStruct)
LIFETIME(ConvolutionDescriptor, cudnnConvolutionStruct)
LIFETIME(ActivationDescriptor, cudnnActivationStruct)

size_t cudnnGetVersion() { return 90000; }

size_t cudnnGetCudartVersion() { return fake::settings().driver_version; }

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensor4dDescriptorEx(cudnnTensorDescriptor_t tensor, cudnnDataType_t type,
                                           int n, int c, int h, int w, int n_stride, int c_stride,
                                           int h_stride, int w_stride) {
  *tensor = {{n, c, h, w}, {n_stride, c_stride, h_stride, w_stride}};
  return status_of(type == CUDNN_DATA_FLOAT && std::ranges::min(tensor->sizes) > 0 &&
                   std::ranges::min(tensor->strides) > 0);
}

cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int k, int c, int h, int w) {
  *filter = {{{k, c, h, w}, {h * w * c, 1, w * c, c}}};
  return status_of(type == CUDNN_DATA_FLOAT && format == CUDNN_TENSOR_NHWC);
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t window, int pad_h,
                                              int pad_w, int stride_h, int stride_w, int dilation_h,
                                              int dilation_w, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t type) {
  *window = {{pad_h, pad_w}, {stride_h, stride_w}, {dilation_h, dilation_w}};
  return status_of(std::min(pad_h, pad_w) >= 0 && mode == CUDNN_CROSS_CORRELATION &&
                   type == CUDNN_DATA_FLOAT);
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t /*window*/,
                                          cudnnMathType_t /*math*/) {
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetActivationDescriptor(cudnnActivationDescriptor_t activation,
                                           cudnnActivationMode_t mode,
                                           cudnnNanPropagation_t /*nan*/, double /*ceiling*/) {
  activation->relu = mode == CUDNN_ACTIVATION_RELU;
  return status_of(activation->relu || mode == CUDNN_ACTIVATION_IDENTITY);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t /*handle*/, cudnnTensorDescriptor_t image, cudnnFilterDescriptor_t weights,
    cudnnConvolutionDescriptor_t window, cudnnTensorDescriptor_t result,
    cudnnConvolutionFwdAlgo_t /*algorithm*/, size_t* bytes) {
  *bytes = fake::kLibraryWorkspaceBytes;
  return status_of(Convolution{*image, *weights, *window, *result}.sizes_agree());
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha,
                                      cudnnTensorDescriptor_t image, const void* x,
                                      cudnnFilterDescriptor_t weights, const void* w,
                                      cudnnConvolutionDescriptor_t window,
                                      cudnnConvolutionFwdAlgo_t /*algorithm*/, void* workspace,
                                      size_t workspace_bytes, const void* beta,
                                      cudnnTensorDescriptor_t result, void* y) {
  const auto work =
      std::bind_front(Convolution{*image, *weights, *window, *result}, x, w, nullptr, false, y);
  return status_of(are_plain(alpha, beta) &&
                   fake::enqueue_library_call(handle->stream, workspace, workspace_bytes, work));
}

cudnnStatus_t cudnnConvolutionBiasActivationForward(
    cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t image, const void* x,
    cudnnFilterDescriptor_t weights, const void* w, cudnnConvolutionDescriptor_t window,
    cudnnConvolutionFwdAlgo_t algorithm, void* workspace, size_t workspace_bytes, const void* beta,
    cudnnTensorDescriptor_t /*addend*/, const void* z, cudnnTensorDescriptor_t biases,
    const void* bias, cudnnActivationDescriptor_t activation, cudnnTensorDescriptor_t result,
    void* y) {
  const auto work = std::bind_front(Convolution{*image, *weights, *window, *result}, x, w, bias,
                                    activation->relu, y);
  return status_of(
      are_plain(alpha, beta) && z != nullptr &&
      biases->sizes == std::array{1, result->sizes[1], 1, 1} &&
      (activation->relu || algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM) &&
      fake::enqueue_library_call(handle->stream, workspace, workspace_bytes, work));
}

#endif
