#include "onnx/counts.hpp"

#include <algorithm>
#include <string_view>
#include <unordered_set>

#include "ir/build.hpp"
#include "onnx/ops/families.hpp"

namespace hotloop::onnx {
namespace {

/// Work on this many elements, most of them padding, takes about as long as a kernel does to start.
constexpr int64_t kMostPaddedElements = int64_t{1} << 18;

/// Lists have entries of a few numbers, as boxes are.
constexpr int64_t kMostPaddedEntries = kMostPaddedElements / 4;

// clang-format off
constexpr std::string_view kSuited[] = {
    "Cast", "CastLike",
    "Concat", "ConstantOfShape", "Expand", "Flatten", "Range", "Reshape", "Shape", "Size", "Slice",
    "Split", "Squeeze", "Transpose", "Unsqueeze",
    "Gather", "GatherElements", "GatherND", "RoiAlign", "ScatterElements", "ScatterND",
    "ArgMax", "ArgMin", "LayerNormalization", "LogSoftmax", "ReduceMax", "ReduceMean", "ReduceMin",
    "ReduceProd", "ReduceSum", "Softmax", "TopK",
    "Gemm", "MatMul",
    "Compress", "If", "NonMaxSuppression", "NonZero"};
// clang-format on

/// Those, and the operators that work element by element.
std::unordered_set<std::string_view> suited_names() {
  std::unordered_set<std::string_view> names(std::begin(kSuited), std::end(kSuited));
  for (const Family family : {elementwise_operators(), activation_operators()}) {
    for (const Operator& entry : family) names.insert(entry.name);
  }
  return names;
}

}  // namespace

bool Counts::suit(const Operation& operation) {
  static const std::unordered_set<std::string_view> names = suited_names();
  return operation.node.domain.empty() && names.contains(operation.node.type);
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
