// cuBLASLt is column-major, so it is asked for the transposed product: right times left.
#include "base/fail.hpp"
#include "cuda/library/libraries.hpp"

#if __has_include(<cublasLt.h>)
#include <cublasLt.h>

#include "cuda/library/handle.hpp"
#include "hotloop/tensor.hpp"

namespace hotloop::cuda {

template <>
[[noreturn]] void throw_status(cublasStatus_t status, const char* function) {
  fail<DeviceError>("{} failed with status {}", function, static_cast<int>(status));
}

namespace {

constexpr int kMostPlans = 4;
constexpr uint64_t kMostWorkspaceBytes = 32 << 20;
constexpr uint32_t kAlignment = 16;

struct Cublas {
  SharedLibrary library = open_toolkit_library("libcublasLt", "nvidia-cublas");
  HOTLOOP_IMPORT(cublasLtGetVersion);
  HOTLOOP_IMPORT(cublasLtCreate);
  HOTLOOP_IMPORT(cublasLtDestroy);
  HOTLOOP_IMPORT(cublasLtMatmulDescCreate);
  HOTLOOP_IMPORT(cublasLtMatmulDescDestroy);
  HOTLOOP_IMPORT(cublasLtMatmulDescSetAttribute);
  HOTLOOP_IMPORT(cublasLtMatrixLayoutCreate);
  HOTLOOP_IMPORT(cublasLtMatrixLayoutDestroy);
  HOTLOOP_IMPORT(cublasLtMatrixLayoutSetAttribute);
  HOTLOOP_IMPORT(cublasLtMatmulPreferenceCreate);
  HOTLOOP_IMPORT(cublasLtMatmulPreferenceDestroy);
  HOTLOOP_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  HOTLOOP_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  HOTLOOP_IMPORT(cublasLtMatmul);
};

const Cublas& cublas() {
  static const Cublas loaded;
  return loaded;
}

SharedHandle<cublasLtMatrixLayout_t> layout_of(const MatMulProblem& problem, const Matrix& matrix,
                                               cudaDataType type, int64_t depth, int64_t other) {
  auto layout = make_handle<cublasLtMatrixLayout_t>(
      cublas().cublasLtMatrixLayoutCreate, cublas().cublasLtMatrixLayoutDestroy, type,
      matrix.along_depth ? depth : other, matrix.along_depth ? other : depth, matrix.stride);
  const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    cublas().cublasLtMatrixLayoutSetAttribute(layout.get(), attribute, &value, sizeof(value));
  };
  if (problem.batch > 1) {
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(problem.batch));
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  }
  return layout;
}

cudaDataType type_of(DType dtype) {
  return dtype == DType::Float32 ? CUDA_R_32F : dtype == DType::Float16 ? CUDA_R_16F : CUDA_R_16BF;
}

SharedHandle<cublasLtMatmulDesc_t> operation_of(const MatMulProblem& problem, uint64_t bias) {
  const bool tf32 = static_cast<DType>(problem.dtype) == DType::Float32 && !problem.strict;
  auto operation = make_handle<cublasLtMatmulDesc_t>(
      cublas().cublasLtMatmulDescCreate, cublas().cublasLtMatmulDescDestroy,
      tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F);
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    cublas().cublasLtMatmulDescSetAttribute(operation.get(), attribute, &value, sizeof(value));
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, problem.right.along_depth ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(CUBLASLT_MATMUL_DESC_TRANSB, problem.left.along_depth ? CUBLAS_OP_N : CUBLAS_OP_T);
  if (problem.finish.bias) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE,
        problem.finish.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, pointer_to(bias));
  } else if (problem.finish.relu) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_RELU);
  }
  return operation;
}

SharedHandle<cublasLtMatmulPreference_t> make_preference() {
  auto preference = make_handle<cublasLtMatmulPreference_t>(
      cublas().cublasLtMatmulPreferenceCreate, cublas().cublasLtMatmulPreferenceDestroy);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    cublas().cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value,
                                                  sizeof(value));
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostWorkspaceBytes);
  for (const auto operand :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set(operand, kAlignment);
  }
  return preference;
}

std::vector<LibraryPlan> plan(cublasLtHandle_t handle, const MatMulProblem& problem) {
  const cudaDataType type = type_of(static_cast<DType>(problem.dtype));
  const auto right = layout_of(problem, problem.right, type, problem.depth, problem.columns);
  const auto left = layout_of(problem, problem.left, type, problem.depth, problem.rows);
  const auto result = layout_of(problem, problem.result, CUDA_R_32F, problem.columns, problem.rows);

  std::array<cublasLtMatmulHeuristicResult_t, kMostPlans> guesses{};
  int count = 0;
  // Of the bias, the heuristic looks only at the alignment.
  cublas().cublasLtMatmulAlgoGetHeuristic(
      handle, operation_of(problem, kAlignment).get(), right.get(), left.get(), result.get(),
      result.get(), make_preference().get(), kMostPlans, guesses.data(), &count);

  std::vector<LibraryPlan> plans;
  for (const auto& guess : std::span(guesses).first(count)) {
    if (guess.state != CUBLAS_STATUS_SUCCESS) continue;
    const auto run = [=](const Operands& operands, CUstream stream) {
      const float one = 1;
      const float zero = 0;
      void* target = pointer_to(operands.result);
      cublas().cublasLtMatmul(
          handle, operation_of(problem, operands.bias).get(), &one, pointer_to(operands.right),
          right.get(), pointer_to(operands.left), left.get(), &zero, target, result.get(), target,
          result.get(), &guess.algo, pointer_to(operands.workspace), guess.workspaceSize, stream);
    };
    plans.push_back({fmt::format("cuBLASLt plan {}", plans.size()), guess.workspaceSize, run});
  }
  return plans;
}

}  // namespace

Planner<MatMulProblem> open_cublas() {
  return
      [handle = make_handle<cublasLtHandle_t>(cublas().cublasLtCreate, cublas().cublasLtDestroy)](
          const MatMulProblem& problem) { return plan(handle.get(), problem); };
}

LibraryInfo cublas_info() {
  const size_t version = cublas().cublasLtGetVersion.attempt();
  return {"cuBLASLt", fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100),
          cublas().library.path()};
}

}  // namespace hotloop::cuda

#else

namespace hotloop::cuda {

LibraryInfo cublas_info() { throw built_without("cublasLt.h"); }

Planner<MatMulProblem> open_cublas() { throw built_without("cublasLt.h"); }

}  // namespace hotloop::cuda

#endif
