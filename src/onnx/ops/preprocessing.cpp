// The operators of ai.onnx.ml that prepare features or dress up results. Strings have become
// integers by now: see labels.hpp.
#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "ir/evaluate.hpp"
#include "onnx/ops/families.hpp"
#include "onnx/ops/scores.hpp"
#include "onnx/ops/tables.hpp"

namespace hotloop::onnx {
namespace {

using Integers = std::vector<int64_t>;

/// The first position in `keys` of each element of the int64 `x`, or their count if it is not
/// there. It is a binary search, with one gather for each step.
Value positions_in(const Integers& keys, const Value& x) {
  const int64_t count = std::ssize(keys);
  std::map<int64_t, int64_t> first_positions;
  for (int64_t i = 0; i < count; ++i) first_positions.try_emplace(keys[i], i);
  Integers sorted;
  Integers positions;
  for (const auto& [key, position] : first_positions) {
    sorted.push_back(key);
    positions.push_back(position);
  }
  const size_t size = std::bit_ceil(std::max<size_t>(sorted.size(), 1));
  sorted.resize(size, sorted.empty() ? 0 : sorted.back());
  positions.resize(size, positions.empty() ? count : positions.back());

  const Value table = table_of(sorted);
  Value at = full(x.shape(), DType::Int64, 0);
  for (size_t stride = size / 2; stride > 0; stride /= 2) {
    const Value ahead = at + static_cast<double>(stride);
    at = where(less_equal(gather(table, 0, ahead), x), ahead, at);
  }
  return where(equal(gather(table, 0, at), x), gather(table_of(positions), 0, at),
               ir::scalar(Dim(count)));
}

/// A list with one entry, or one for each feature of `x`.
Value per_feature(const Value& list, const Value& x, std::string_view name) {
  require(list.size(0) == 1 || list.size(0) == x.size(-1),
          "{} has {} entries, but a row has {} features", name, list.size(0).hint(),
          x.size(-1).hint());
  return list;
}

Results array_feature_extractor(const Context& node) {
  const Value x = node.input(0).rank() == 1 ? unsqueeze(node.input(0), 0) : node.input(0);
  const Value indices = reshape(node.input(1), {count_of(node.input(1).shape())});
  return gather(x, -1, checked_indices(indices, x.size(-1)));
}

Results binarizer(const Context& node) {
  const Value x = node.input(0);
  return cast(less(node.real("threshold", 0), as_real(x)), x.dtype());
}

/// Each input is cut or padded to its stated number of features.
Results feature_vectorizer(const Context& node) {
  const Shape widths = checked_sizes(ir::shape_of(node.integers("inputdimensions")));
  require(widths.size() == node.input_count() && !widths.empty(),
          "\"inputdimensions\" must have an entry for each input");
  Values parts;
  for (const Value& x : node.inputs()) {
    const Value rows = cast(x.rank() == 1 ? unsqueeze(x, 0) : merge_from(x, 1), DType::Float32);
    parts.push_back(pad_axis(rows, 1, 0, widths[parts.size()] - rows.size(1), zero(rows.dtype())));
  }
  return concat(parts, 1);
}

Results imputer(const Context& node) {
  const Value x = node.input(0);
  if (!is_float(x.dtype())) {
    const Value fill = table_of(node.integers("imputed_value_int64s"), x.dtype());
    const Value replaced = table_of(Integers{node.integer("replaced_value_int64", 0)});
    return where(equal(cast(x, DType::Int64), replaced),
                 per_feature(fill, x, "\"imputed_value_int64s\""), x);
  }
  const Value fill = table_of(node.reals("imputed_value_floats"), x.dtype());
  const double replaced = node.real("replaced_value_float", 0);
  return where(std::isnan(replaced) ? is_nan(x) : equal(x, replaced),
               per_feature(fill, x, "\"imputed_value_floats\""), x);
}

/// The key that a NaN in the input has. No other float has it.
constexpr int64_t kNanKey = INT64_MAX;

/// LabelEncoder's keys for an input of `dtype`. NaN matches a NaN from version 4 on.
Integers encoder_keys(const Context& node, DType dtype) {
  const bool is_tensor = node.has("keys_tensor");
  if (!is_float(dtype)) {
    if (!is_tensor) return node.integers("keys_int64s");
    const Value given = ir::constant(node.tensor("keys_tensor"));
    const Tensor wide = ir::evaluate({cast(given, DType::Int64)})[0];
    return {wide.elements<int64_t>().begin(), wide.elements<int64_t>().end()};
  }
  const int64_t nan_key = node.opset() >= 4 ? kNanKey : kNanKey - 1;
  Integers keys;
  for (const double key :
       is_tensor ? reals_in_tensor(node, "keys_tensor") : node.reals("keys_floats")) {
    keys.push_back(std::isnan(key) ? nan_key : order_key(key, dtype));
  }
  return keys;
}

/// The values, and after them the one for what is not among the keys.
Value values_and_default(const Context& node) {
  Value values = table_of(node.integers("values_int64s"));
  if (node.has("values_floats")) values = table_of(node.reals("values_floats"));
  if (node.has("values_tensor")) values = merge_from(ir::constant(node.tensor("values_tensor")), 0);
  const Value fallback =
      node.has("default_tensor") ? reshape(ir::constant(node.tensor("default_tensor")), {1})
      : is_float(values.dtype()) ? table_of(std::vector{node.real("default_float", -0.0)})
                                 : table_of(Integers{node.integer("default_int64", -1)});
  return ir::concat({values, cast(fallback, values.dtype())}, 0);
}

Results label_encoder(const Context& node) {
  Value x = widened(node.input(0));
  const Integers keys = encoder_keys(node, x.dtype());
  const Value values = values_and_default(node);
  require(values.size(0) == std::ssize(keys) + 1,
          "it has {} keys of its input's type, and {} values", keys.size(),
          values.size(0).hint() - 1);
  if (is_float(x.dtype())) {
    const Value nan_key = ir::scalar(ir::Scalar{DType::Int64, kNanKey});
    x = where(is_nan(x), nan_key, cast(order_keys(x), DType::Int64));
  }
  return gather(values, 0, positions_in(keys, cast(x, DType::Int64)));
}

Results normalizer(const Context& node) {
  const Value x = cast(node.input(0), DType::Float32);
  const size_t kind = node.choice("norm", {"MAX", "L1", "L2"});
  const Value norm = kind == 0   ? reduce(ScalarOp::Max, x, {-1})
                     : kind == 1 ? sum(abs(x), {-1})
                                 : sqrt(sum(square(x), {-1}));
  return x / select(equal(norm, 0), 1, norm);
}

/// With "zeros" off, an unknown category fails the call, as an index that is out of range does.
Results one_hot_encoder(const Context& node) {
  const Integers categories = node.integers("cats_int64s");
  require(!categories.empty(), "it has no categories");
  const Value x = node.input(0);
  const Dim count = std::ssize(categories);
  Value positions = positions_in(categories, cast(x, DType::Int64));
  if (is_float(x.dtype())) positions = where(is_nan(x), ir::scalar(count), positions);
  if (!node.flag("zeros", true)) positions = checked_indices(positions, count);
  return cast(equal(unsqueeze(positions, -1), arange(count)), DType::Float32);
}

Results scaler(const Context& node) {
  const Value given = node.input(0);
  const Value x = given.dtype() == DType::Float64 ? given : cast(given, DType::Float32);
  const Value offset = table_of(node.reals("offset", {0}), x.dtype());
  const Value scale = table_of(node.reals("scale", {1}), x.dtype());
  return cast((x - per_feature(offset, x, "\"offset\"")) * per_feature(scale, x, "\"scale\""),
              DType::Float32);
}

/// The scores stay a matrix, whose keys are in the model's TensorInfo.
Results zip_map(const Context& node) {
  const Value scores = feature_rows(node);
  const int64_t keys = std::ssize(node.integers("classlabels_int64s")) +
                       std::ssize(node.texts("classlabels_strings"));
  require(scores.size(1) == keys, "it has {} keys, but a row has {} scores", keys,
          scores.size(1).hint());
  return cast(scores, DType::Float32);
}

constexpr Operator kOperators[] = {
    {"ArrayFeatureExtractor", 1, array_feature_extractor, "", kMlDomain},
    {"Binarizer", 1, binarizer, "threshold", kMlDomain},
    {"FeatureVectorizer", 1, feature_vectorizer, "inputdimensions", kMlDomain},
    {"Imputer", 1, imputer,
     "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64",
     kMlDomain},
    {"LabelEncoder", 1, label_encoder,
     "default_float default_int64 default_string default_tensor keys_floats keys_int64s "
     "keys_tensor values_floats values_int64s values_tensor",
     kMlDomain},
    {"Normalizer", 1, normalizer, "norm", kMlDomain},
    {"OneHotEncoder", 1, one_hot_encoder, "cats_int64s zeros", kMlDomain},
    {"Scaler", 1, scaler, "offset scale", kMlDomain},
    {"ZipMap", 1, zip_map, "classlabels_int64s classlabels_strings", kMlDomain},
};

}  // namespace

Family preprocessing_operators() { return kOperators; }

}  // namespace hotloop::onnx
