// A stand-in for cuBLASLt, which does plainly what the descriptors say.
#if __has_include(<cublasLt.h>)
#include <cublasLt.h>

#include <algorithm>

#include "ir/scalar_functions.hpp"
#include "library_call.hpp"

namespace {

/// Column-major.
struct Layout {
  cudaDataType type;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int32_t batches = 1;
  int64_t batch_stride = 0;

  int64_t position(bool transposed, int64_t batch, int64_t row, int64_t column) const {
    return batch * batch_stride + (transposed ? column + row * leading : row + column * leading);
  }

  float read(const void* data, int64_t position) const {
    namespace scalar = hotloop::scalar;
    if (type == CUDA_R_16F) return widen(fake::element_at<scalar::Half>(data, position));
    if (type == CUDA_R_16BF) return widen(fake::element_at<scalar::BFloat>(data, position));
    return fake::element_at<float>(data, position);
  }
};

struct Operation {
  int32_t transpose_a = CUBLAS_OP_N;
  int32_t transpose_b = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

template <class T>
T& as(void* handle) {
  return *static_cast<T*>(handle);
}

template <class T>
cublasStatus_t assign(T& attribute, const void* value, size_t bytes) {
  if (bytes != sizeof(T)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&attribute, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

bool sizes_agree(const Operation& operation, const Layout& a, const Layout& b, const Layout& d) {
  const auto [rows, a_depth] =
      operation.transpose_a ? std::pair(a.columns, a.rows) : std::pair(a.rows, a.columns);
  const auto [b_depth, columns] =
      operation.transpose_b ? std::pair(b.columns, b.rows) : std::pair(b.rows, b.columns);
  return rows == d.rows && columns == d.columns && a_depth == b_depth && a.batches == d.batches &&
         b.batches == d.batches && a.leading >= a.rows && b.leading >= b.rows &&
         d.leading >= d.rows && a.type == b.type && d.type == CUDA_R_32F;
}

void multiply(const Operation& operation, const void* a_data, const Layout& a, const void* b_data,
              const Layout& b, void* d_data, const Layout& d) {
  for (int64_t at = 0; at < d.batches * d.rows * d.columns; ++at) {
    const int64_t row = at % d.rows;
    const int64_t column = at / d.rows % d.columns;
    const int64_t batch = at / d.rows / d.columns;
    float sum = operation.epilogue & CUBLASLT_EPILOGUE_BIAS ? d.read(operation.bias, row) : 0;
    for (int64_t depth = 0; depth < (operation.transpose_a ? a.rows : a.columns); ++depth) {
      sum += a.read(a_data, a.position(operation.transpose_a, batch, row, depth)) *
             b.read(b_data, b.position(operation.transpose_b, batch, depth, column));
    }
    fake::element_at<float>(d_data, d.position(false, batch, row, column)) =
        operation.epilogue & CUBLASLT_EPILOGUE_RELU ? std::max(sum, 0.F) : sum;
  }
}

}  // namespace

size_t cublasLtGetVersion() { return size_t{10} * fake::settings().driver_version; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  const CUresult status =
      fake::in_context([&] { *handle = reinterpret_cast<cublasLtHandle_t>(&fake::observed()); });
  return status == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t /*handle*/) { return CUBLAS_STATUS_SUCCESS; }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                        cublasComputeType_t /*compute*/, cudaDataType_t /*scale*/) {
  *operation = reinterpret_cast<cublasLtMatmulDesc_t>(new Operation);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  delete &as<Operation>(operation);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  auto& operation = as<Operation>(handle);
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return assign(operation.transpose_a, value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB: return assign(operation.transpose_b, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return assign(operation.epilogue, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return assign(operation.bias, value, bytes);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  *layout = reinterpret_cast<cublasLtMatrixLayout_t>(
      new Layout{type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  delete &as<Layout>(layout);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, size_t bytes) {
  switch (attribute) {
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT:
      return assign(as<Layout>(layout).batches, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
      return assign(as<Layout>(layout).batch_stride, value, bytes);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  *preference = new cublasLtMatmulPreferenceOpaque_t;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  delete preference;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t /*preference*/,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* /*value*/, size_t bytes) {
  const size_t expected = attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8 : 4;
  return bytes == expected ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
    cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t /*preference*/, int /*room*/,
    cublasLtMatmulHeuristicResult_t* guesses, int* count) {
  if (!sizes_agree(as<Operation>(operation), as<Layout>(a), as<Layout>(b), as<Layout>(d))) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  *guesses = {.workspaceSize = fake::kLibraryWorkspaceBytes};
  *count = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a_data, cublasLtMatrixLayout_t a,
                              const void* b_data, cublasLtMatrixLayout_t b, const void* beta,
                              const void* /*c_data*/, cublasLtMatrixLayout_t /*c*/, void* d_data,
                              cublasLtMatrixLayout_t d, const cublasLtMatmulAlgo_t* /*algorithm*/,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  const auto work = std::bind_front(multiply, as<Operation>(operation), a_data, as<Layout>(a),
                                    b_data, as<Layout>(b), d_data, as<Layout>(d));
  const bool is_plain =
      *static_cast<const float*>(alpha) == 1 && *static_cast<const float*>(beta) == 0;
  return is_plain && fake::enqueue_library_call(stream, workspace, workspace_bytes, work)
             ? CUBLAS_STATUS_SUCCESS
             : CUBLAS_STATUS_NOT_SUPPORTED;
}

#endif
