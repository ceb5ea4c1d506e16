#include "onnx/counts.hpp"

#include <algorithm>
#include <set>
#include <string_view>

#include "ir/build.hpp"

namespace hotloop::onnx {
namespace {

/// Work on this many elements, most of them padding, takes about as long as a kernel does to start.
constexpr int64_t kMostPaddedElements = int64_t{1} << 18;

/// Lists have entries of a few numbers, as boxes are.
constexpr int64_t kMostPaddedEntries = kMostPaddedElements / 4;

}  // namespace

bool Counts::suit(const Operation& operation) {
  // clang-format off
  static const std::set<std::string_view> kSuited = {
      "Abs", "Add", "And", "Atan", "Cast", "CastLike", "Ceil", "Clip", "Cos", "Div", "Equal", "Exp",
      "Floor", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual", "Log", "Max",
      "Min", "Mod", "Mul", "Neg", "Not", "Or", "Pow", "Reciprocal", "Relu", "Round", "Sigmoid",
      "Sign", "Sin", "Sqrt", "Sub", "Sum", "Tanh", "Where", "Xor",

      "Concat", "ConstantOfShape", "Expand", "Flatten", "Range", "Reshape", "Shape", "Size",
      "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze",

      "Gather", "GatherElements", "GatherND", "RoiAlign", "ScatterElements", "ScatterND",

      "ArgMax", "ArgMin", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum", "Softmax", "TopK",

      "Compress", "If", "NonMaxSuppression", "NonZero"};
  // clang-format on
  return operation.node.domain.empty() && kSuited.contains(operation.node.type);
}

std::optional<ir::Dim> Counts::keep(const Request& request) {
  const bool is_cheap = request.has_waited || request.most.hint() <= kMostPaddedEntries;
  if (kept_ >= allowance_ || !is_cheap || request.most > INT32_MAX) return std::nullopt;
  ++kept_;
  if (!request.follows_list) ++side_by_side_;
  return add(request.count, request.most, request.has_waited);
}

ir::Dim Counts::only_if(const ir::Value& condition, const ir::Dim& size) {
  const ir::Dim most = capacity_of(size);
  if (most > INT32_MAX) throw ir::DependsOnCount{};
  return add(where(condition, ir::scalar(size), ir::scalar(ir::Dim(0))), most, !is_unseen(size));
}

ir::Dim Counts::add(const ir::Value& count, const ir::Dim& most, bool is_seen) {
  if (!is_seen) unseen_.push_back(values_.size());
  values_.push_back(count);
  return ir::Dim::count(values_.size() - 1, most);
}

bool Counts::is_unseen(const ir::Dim& size) const {
  bool found = false;
  size.visit([&](const ir::Atom& atom) {
    found |= atom.kind == ir::AtomKind::Count && std::ranges::binary_search(unseen_, atom.id);
  });
  return found;
}

void Counts::check(const ir::Value& result, uint64_t first_serial) const {
  if (values_.empty()) return;
  for (const ir::Value& x : ir::nodes_of({result}, first_serial)) {
    double elements = 1;
    bool is_mostly_padding = false;
    for (const ir::Dim& size : x.shape()) {
      elements *= static_cast<double>(capacity_of(size).hint());
      is_mostly_padding = is_mostly_padding || is_unseen(size);
    }
    if (!can_pad(x) || (is_mostly_padding && elements > kMostPaddedElements))
      throw ir::DependsOnCount{};
  }
}

}  // namespace hotloop::onnx
