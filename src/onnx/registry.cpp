#include "onnx/registry.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "onnx/ops/families.hpp"

namespace hotloop::onnx {
namespace {

using Key = std::tuple<std::string_view, std::string_view, int64_t>;

Key key_of(const Operator& entry) { return {entry.domain, entry.name, entry.since}; }

}  // namespace

bool Operator::understands(std::string_view attribute) const {
  for (std::string_view rest = attributes; !rest.empty();) {
    const size_t length = std::min(rest.find(' '), rest.size());
    if (rest.substr(0, length) == attribute) return true;
    rest.remove_prefix(std::min(length + 1, rest.size()));
  }
  return false;
}

std::string first_set_flag(const Node& node, std::initializer_list<std::string_view> flags) {
  for (const std::string_view flag : flags) {
    if (node.value_or<int64_t>(flag, 0) != 0) return fmt::format("\"{}\"", flag);
  }
  return "";
}

std::string first_input_from(const Node& node, size_t first) {
  for (size_t index = first; index < node.inputs.size(); ++index) {
    if (!node.inputs[index].empty()) return fmt::format("input {}", index);
  }
  return "";
}

const std::vector<Operator>& all_operators() {
  static const std::vector<Operator> kAll = [] {
    std::vector<Operator> all;
#define HOTLOOP_ADD_FAMILY(name) std::ranges::copy(name##_operators(), std::back_inserter(all));
    HOTLOOP_FAMILIES(HOTLOOP_ADD_FAMILY)
#undef HOTLOOP_ADD_FAMILY
    std::ranges::sort(all, {}, key_of);
    return all;
  }();
  return kAll;
}

const Operator* find_operator(const Node& node) {
  const std::vector<Operator>& all = all_operators();
  const auto after =
      std::ranges::upper_bound(all, Key{node.domain, node.type, node.opset}, {}, key_of);
  if (after == all.begin()) return nullptr;
  const Operator& entry = *(after - 1);
  return entry.domain == node.domain && entry.name == node.type ? &entry : nullptr;
}

}  // namespace hotloop::onnx
