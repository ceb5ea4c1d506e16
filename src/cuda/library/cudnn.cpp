#include "base/fail.hpp"
#include "cuda/library/libraries.hpp"

#if __has_include(<cudnn.h>)
#include <cudnn.h>

#include "cuda/library/handle.hpp"

namespace hotloop::cuda {

template <>
[[noreturn]] void throw_status(cudnnStatus_t status, const char* function) {
  fail<DeviceError>("{} failed with status {}", function, static_cast<int>(status));
}

namespace {

constexpr size_t kMostWorkspaceBytes = 256 << 20;

struct Cudnn {
  SharedLibrary library{
      "libcudnn.so.9",
      "install it with `pip install nvidia-cudnn-cu13`, or nvidia-cudnn-cu12 for CUDA 12"};
  HOTLOOP_IMPORT(cudnnGetVersion);
  HOTLOOP_IMPORT(cudnnGetCudartVersion);
  HOTLOOP_IMPORT(cudnnCreate);
  HOTLOOP_IMPORT(cudnnDestroy);
  HOTLOOP_IMPORT(cudnnSetStream);
  HOTLOOP_IMPORT(cudnnCreateTensorDescriptor);
  HOTLOOP_IMPORT(cudnnDestroyTensorDescriptor);
  HOTLOOP_IMPORT(cudnnSetTensor4dDescriptorEx);
  HOTLOOP_IMPORT(cudnnCreateFilterDescriptor);
  HOTLOOP_IMPORT(cudnnDestroyFilterDescriptor);
  HOTLOOP_IMPORT(cudnnSetFilter4dDescriptor);
  HOTLOOP_IMPORT(cudnnCreateConvolutionDescriptor);
  HOTLOOP_IMPORT(cudnnDestroyConvolutionDescriptor);
  HOTLOOP_IMPORT(cudnnSetConvolution2dDescriptor);
  HOTLOOP_IMPORT(cudnnSetConvolutionMathType);
  HOTLOOP_IMPORT(cudnnCreateActivationDescriptor);
  HOTLOOP_IMPORT(cudnnDestroyActivationDescriptor);
  HOTLOOP_IMPORT(cudnnSetActivationDescriptor);
  HOTLOOP_IMPORT(cudnnGetConvolutionForwardWorkspaceSize);
  HOTLOOP_IMPORT(cudnnConvolutionForward);
  HOTLOOP_IMPORT(cudnnConvolutionBiasActivationForward);
};

const Cudnn& cudnn() {
  static const Cudnn loaded;
  return loaded;
}

/// One thread at a time may use a handle.
struct Connection {
  SharedHandle<cudnnHandle_t> handle =
      make_handle<cudnnHandle_t>(cudnn().cudnnCreate, cudnn().cudnnDestroy);
  std::mutex mutex;
};

int narrow(int64_t size) {
  if (!std::in_range<int>(size)) throw DeviceError("a size is too large for cuDNN");
  return static_cast<int>(size);
}

SharedHandle<cudnnTensorDescriptor_t> describe_image(int64_t batch, std::array<int64_t, 2> size,
                                                     int64_t channels,
                                                     std::array<int64_t, 3> strides) {
  auto image = make_handle<cudnnTensorDescriptor_t>(cudnn().cudnnCreateTensorDescriptor,
                                                    cudnn().cudnnDestroyTensorDescriptor);
  cudnn().cudnnSetTensor4dDescriptorEx(
      image.get(), CUDNN_DATA_FLOAT, narrow(batch), narrow(channels), narrow(size[0]),
      narrow(size[1]), narrow(strides[0]), 1, narrow(strides[1]), narrow(strides[2]));
  return image;
}

struct Descriptors {
  explicit Descriptors(const ConvProblem& problem) {
    const auto [height, width] = problem.output_size;
    const int64_t pixel = problem.pixel_stride;
    const int64_t filters = problem.filters;
    image =
        describe_image(problem.batch, problem.input_size, problem.channels, problem.image_strides);
    result = describe_image(problem.batch, problem.output_size, filters,
                            {height * width * pixel, width * pixel, pixel});
    bias = describe_image(1, {1, 1}, filters, {filters, filters, filters});
    cudnn().cudnnSetFilter4dDescriptor(weights.get(), CUDNN_DATA_FLOAT, CUDNN_TENSOR_NHWC,
                                       narrow(filters), narrow(problem.channels),
                                       narrow(problem.taps[0]), narrow(problem.taps[1]));
    cudnn().cudnnSetConvolution2dDescriptor(
        convolution.get(), narrow(problem.pads[0]), narrow(problem.pads[1]),
        narrow(problem.strides[0]), narrow(problem.strides[1]), narrow(problem.dilations[0]),
        narrow(problem.dilations[1]), CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT);
    cudnn().cudnnSetConvolutionMathType(convolution.get(),
                                        problem.strict ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH);
    cudnn().cudnnSetActivationDescriptor(
        activation.get(), problem.finish.relu ? CUDNN_ACTIVATION_RELU : CUDNN_ACTIVATION_IDENTITY,
        CUDNN_NOT_PROPAGATE_NAN, 0);
  }

  SharedHandle<cudnnTensorDescriptor_t> image;
  SharedHandle<cudnnTensorDescriptor_t> result;
  SharedHandle<cudnnTensorDescriptor_t> bias;
  SharedHandle<cudnnFilterDescriptor_t> weights = make_handle<cudnnFilterDescriptor_t>(
      cudnn().cudnnCreateFilterDescriptor, cudnn().cudnnDestroyFilterDescriptor);
  SharedHandle<cudnnConvolutionDescriptor_t> convolution =
      make_handle<cudnnConvolutionDescriptor_t>(cudnn().cudnnCreateConvolutionDescriptor,
                                                cudnn().cudnnDestroyConvolutionDescriptor);
  SharedHandle<cudnnActivationDescriptor_t> activation = make_handle<cudnnActivationDescriptor_t>(
      cudnn().cudnnCreateActivationDescriptor, cudnn().cudnnDestroyActivationDescriptor);
};

std::vector<LibraryPlan> plan(Connection& connection, const ConvProblem& problem) {
  if (problem.finish.relu && !problem.finish.bias) return {};
  const Descriptors shapes(problem);
  cudnnHandle_t handle = connection.handle.get();
  const std::lock_guard planning(connection.mutex);

  // The first is the only algorithm that cuDNN fuses a bias into without ReLU.
  std::vector algorithms{CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM};
  if (problem.finish.relu || !problem.finish.bias)
    algorithms.push_back(CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM);
  std::vector<LibraryPlan> plans;
  for (const auto algorithm : algorithms) {
    size_t bytes = 0;
    const cudnnStatus_t status = cudnn().cudnnGetConvolutionForwardWorkspaceSize.attempt(
        handle, shapes.image.get(), shapes.weights.get(), shapes.convolution.get(),
        shapes.result.get(), algorithm, &bytes);
    if (status != CUDNN_STATUS_SUCCESS || bytes > kMostWorkspaceBytes) continue;
    const auto run = [=, &connection](const Operands& operands, CUstream stream) {
      const float one = 1;
      const float zero = 0;
      void* target = pointer_to(operands.result);
      const std::lock_guard running(connection.mutex);
      cudnn().cudnnSetStream(handle, stream);
      if (problem.finish.bias) {
        cudnn().cudnnConvolutionBiasActivationForward(
            handle, &one, shapes.image.get(), pointer_to(operands.left), shapes.weights.get(),
            pointer_to(operands.right), shapes.convolution.get(), algorithm,
            pointer_to(operands.workspace), bytes, &zero, shapes.result.get(), target,
            shapes.bias.get(), pointer_to(operands.bias), shapes.activation.get(),
            shapes.result.get(), target);
      } else {
        cudnn().cudnnConvolutionForward(
            handle, &one, shapes.image.get(), pointer_to(operands.left), shapes.weights.get(),
            pointer_to(operands.right), shapes.convolution.get(), algorithm,
            pointer_to(operands.workspace), bytes, &zero, shapes.result.get(), target);
      }
    };
    plans.push_back({fmt::format("cuDNN algorithm {}", static_cast<int>(algorithm)), bytes, run});
  }
  return plans;
}

}  // namespace

Planner<ConvProblem> open_cudnn() {
  cudnn_info();
  return [connection = std::make_shared<Connection>()](const ConvProblem& problem) {
    return plan(*connection, problem);
  };
}

LibraryInfo cudnn_info() {
  // cuDNN opens the cuBLASLt of its own CUDA by bare name, and ends the process if that fails.
  const std::string major = cublas_info().version.substr(0, 2);
  if (major != std::to_string(cudnn().cudnnGetCudartVersion.attempt() / 1000)) {
    fail<DeviceError>(
        "{0} is not made for CUDA {1}, as cuBLASLt is; run `pip install nvidia-cudnn-cu{1}`",
        cudnn().library.path(), major);
  }
  const size_t version = cudnn().cudnnGetVersion.attempt();
  return {"cuDNN", fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100),
          cudnn().library.path()};
}

}  // namespace hotloop::cuda

#else

namespace hotloop::cuda {

LibraryInfo cudnn_info() { throw built_without("cudnn.h"); }

Planner<ConvProblem> open_cudnn() { throw built_without("cudnn.h"); }

}  // namespace hotloop::cuda

#endif
