// Restates a step, at one set of sizes, in the terms that the libraries take.
#pragma once

#include <optional>

#include "cuda/library/libraries.hpp"
#include "hotloop/options.hpp"
#include "ir/shape.hpp"
#include "program/program.hpp"

namespace hotloop::cuda {

/// An epilogue that stores float32 `[relu](product [+ bias[column]])` and does nothing else.
struct SimpleEpilogue {
  View result;
  std::optional<View> bias;
  bool relu = false;
};

std::optional<SimpleEpilogue> as_simple(const Kernel& epilogue);

/// Where the product goes: a stride for each of the epilogue's outer axes.
struct Destination {
  std::vector<int64_t> strides;
  Finish finish;
};

/// Nothing if the sizes or the strides are beyond the library.
std::optional<MatMulProblem> problem_of(const MatMulStep& step, DType dtype, Precision precision,
                                        const Destination& destination, const ir::Bindings& sizes);
std::optional<ConvProblem> problem_of(const ConvStep& step, DType dtype, Precision precision,
                                      const Destination& destination, const ir::Bindings& sizes);

}  // namespace hotloop::cuda
