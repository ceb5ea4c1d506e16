// What the models of ai.onnx.ml share: rows of features go in, and scores and labels come out.
#pragma once

#include <cstdint>
#include <vector>

#include "onnx/ops/common.hpp"

namespace hotloop::onnx {

/// Input 0 as [rows, features]. A vector is one row.
Value feature_rows(const Context& node);

/// In the order of TreeEnsemble's numbers.
enum class PostTransform : uint8_t { None, Softmax, Logistic, SoftmaxZero, Probit };

/// The attribute "post_transform", given by name.
PostTransform post_transform_of(const Context& node);

/// Transforms [rows, columns] scores. As in ONNX Runtime, only Probit changes a single column.
Value transformed(const Value& scores, PostTransform transform);

/// The scores of both classes, from the column of the second's. The two add up to `total`.
Value both_classes(const Value& score, double total);

/// The label of each row's class, whose position is in `classes`: [rows, 1], int64 or bool.
Value labels_of(const Value& classes, const std::vector<int64_t>& labels);

}  // namespace hotloop::onnx
