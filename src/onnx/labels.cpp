#include "onnx/labels.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/fail.hpp"
#include "onnx/initializer.hpp"
#include "onnx/registry.hpp"
#include "onnx/schedule.hpp"

namespace hotloop::onnx {
namespace {

using Strings = std::vector<std::string>;
using Integers = std::vector<int64_t>;

constexpr int64_t kStringType = 8;

/// The operators whose results are elements of their inputs.
constexpr auto kMovers = std::to_array<std::string_view>(
    {"ArrayFeatureExtractor", "Concat", "Expand", "Flatten", "Gather", "GatherElements", "Identity",
     "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze", "Where"});

/// The operators that give the same numbers for positions as for the strings.
constexpr auto kInspectors = std::to_array<std::string_view>({"Equal", "Shape", "Size"});

/// Removes an attribute from the node, and returns it.
template <class T>
std::optional<T> take_attribute(Node& node, std::string_view name) {
  const T* found = node.value_of<T>(name);
  if (found == nullptr) return std::nullopt;
  T value = *found;
  std::erase_if(node.attributes, [&](const Attribute& each) { return each.name == name; });
  return value;
}

template <class T>
void set_attribute(Node& node, const std::string& name, T value) {
  std::erase_if(node.attributes, [&](const Attribute& each) { return each.name == name; });
  node.attributes.push_back({name, std::move(value)});
}

/// Spells CategoryMapper, and the first version of LabelEncoder, as the later LabelEncoder.
void modernize_encoder(Node& node, bool takes_strings) {
  const bool is_mapper = node.type == "CategoryMapper";
  node.type = "LabelEncoder";
  auto strings = take_attribute<Strings>(node, is_mapper ? "cats_strings" : "classes_strings");
  if (!strings) return;
  Integers positions(strings->size());
  std::iota(positions.begin(), positions.end(), 0);
  set_attribute(node, takes_strings ? "values_int64s" : "keys_int64s",
                take_attribute<Integers>(node, "cats_int64s").value_or(positions));
  set_attribute(node, takes_strings ? "keys_strings" : "values_strings", std::move(*strings));
}

class Encoder {
 public:
  explicit Encoder(Model& model) : model_(model) {}

  std::set<std::string> encode(const std::map<std::string, StringTensor>& initializers) && {
    Graph& graph = model_.graph;
    for (auto& [name, initializer] : graph.initializers) {
      const auto found = initializers.find(name);
      if (found == initializers.end()) continue;
      const Tensor tensor = Tensor::empty(DType::Int64, found->second.shape);
      std::ranges::copy(positions_of(found->second.elements), tensor.elements<int64_t>().begin());
      initializer = std::make_shared<const Initializer>(tensor);
      labels_.insert(name);
    }
    for (const Node* node : schedule(graph)) rewrite(graph.nodes[node - graph.nodes.data()]);
    std::set<std::string> encoded;
    for (TensorInfo& output : graph.outputs) {
      if (labels_.contains(output.name) && !strings_.empty()) {
        output.dtype = DType::Int64;
        output.strings = strings_;
      } else if (const auto keys = maps_.find(output.name); keys != maps_.end()) {
        output = {.name = output.name, .dtype = DType::Float32, .keys = keys->second};
      } else {
        continue;
      }
      encoded.insert(output.name);
    }
    return encoded;
  }

 private:
  Integers positions_of(const Strings& strings) {
    Integers positions;
    for (const std::string& text : strings) {
      const auto [entry, is_new] = positions_.try_emplace(text, std::ssize(strings_));
      if (is_new) strings_.push_back(text);
      positions.push_back(entry->second);
    }
    return positions;
  }

  /// Whether the node had strings in the attribute `from`. Their positions are then in `to`.
  bool encode_attribute(Node& node, std::string_view from, const std::string& to) {
    const std::optional<Strings> strings = take_attribute<Strings>(node, from);
    if (!strings || strings->empty()) return false;
    set_attribute(node, to, positions_of(*strings));
    return true;
  }

  bool reads_labels(const Node& node) const {
    return std::ranges::any_of(node.inputs,
                               [&](const std::string& name) { return labels_.contains(name); });
  }

  bool reads_maps(const Node& node) const {
    return std::ranges::any_of(node.inputs,
                               [&](const std::string& name) { return maps_.contains(name); });
  }

  /// Whether a graph in one of the node's attributes reads labels or maps from outside itself.
  bool captures(const Node& node) const {
    return std::ranges::any_of(node.attributes, [&](const Attribute& attribute) {
      const auto* body = std::get_if<std::shared_ptr<const Graph>>(&attribute.value);
      return body != nullptr && std::ranges::any_of((*body)->nodes, [&](const Node& inner) {
               return reads_labels(inner) || reads_maps(inner) || captures(inner);
             });
    });
  }

  void refuse(const Node& node) {
    model_.unsupported.push_back(fmt::format("the operator {} on strings or maps", node.type));
  }

  void rewrite(Node& node) {
    if (node.outputs.empty()) return;
    const bool is_ml = node.domain == kMlDomain;
    const bool takes_strings = reads_labels(node);
    if (takes_strings && node.type == "Cast" && node.value_or<int64_t>("to", 0) == kStringType) {
      node.type = "Identity";
      node.attributes.clear();
    }
    if (reads_maps(node) || captures(node)) {
      refuse(node);
    } else if (is_ml && (node.type == "LabelEncoder" || node.type == "CategoryMapper")) {
      rewrite_encoder(node, takes_strings);
    } else if (takes_strings) {
      if (std::ranges::count(kMovers, node.type) > 0) {
        for (const std::string& name : node.outputs) give_labels(name);
      } else if (std::ranges::count(kInspectors, node.type) == 0) {
        refuse(node);
      }
    } else if (is_ml && node.type == "ZipMap") {
      note_keys(node);
    } else if (is_ml) {
      const bool is_forest = node.type == "TreeEnsembleClassifier";
      const std::string numbers = is_forest ? "classlabels_int64s" : "classlabels_ints";
      if (encode_attribute(node, "classlabels_strings", numbers)) give_labels(node.outputs[0]);
    }
  }

  void rewrite_encoder(Node& node, bool takes_strings) {
    modernize_encoder(node, takes_strings);
    if (takes_strings && !encode_attribute(node, "keys_strings", "keys_int64s")) refuse(node);
    const auto fallback = take_attribute<std::string>(node, "default_string");
    if (!encode_attribute(node, "values_strings", "values_int64s")) return;
    set_attribute(node, "default_int64", positions_of({fallback.value_or("_Unused")})[0]);
    give_labels(node.outputs[0]);
  }

  void give_labels(const std::string& name) {
    if (!name.empty()) labels_.insert(name);
  }

  void note_keys(const Node& node) {
    const auto strings = node.value_or<Strings>("classlabels_strings", {});
    const auto integers = node.value_or<Integers>("classlabels_int64s", {});
    if (strings.empty() == integers.empty()) {
      fail<ModelError>("node \"{}\": ZipMap must have keys of one kind, strings or integers",
                       node.label());
    }
    std::vector<MapKey>& keys = maps_[node.outputs[0]];
    keys.assign(strings.begin(), strings.end());
    keys.insert(keys.end(), integers.begin(), integers.end());
  }

  Model& model_;
  Strings strings_;
  std::map<std::string, int64_t> positions_;  ///< In `strings_`.
  std::set<std::string> labels_;              ///< The names of the values that hold positions.
  std::map<std::string, std::vector<MapKey>> maps_;
};

}  // namespace

std::optional<StringTensor> read_string_tensor(wire::Message message) {
  StringTensor tensor;
  int64_t type = 0;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case wire::varint(1):
      case wire::delimited(1): wire::append(message, tensor.shape); break;
      case wire::varint(2): type = message.get_int64(); break;
      case wire::delimited(6): tensor.elements.push_back(message.get_string()); break;
      default: message.skip();
    }
  }
  double count = 1;
  for (const int64_t size : tensor.shape) count *= size > 0 ? static_cast<double>(size) : NAN;
  if (type != kStringType || count != static_cast<double>(tensor.elements.size())) return {};
  return tensor;
}

std::set<std::string> encode_labels(Model& model,
                                    const std::map<std::string, StringTensor>& initializers) {
  const auto is_ml = [](const Node& node) { return node.domain == kMlDomain; };
  if (initializers.empty() && std::ranges::none_of(model.graph.nodes, is_ml)) return {};
  return Encoder(model).encode(initializers);
}

}  // namespace hotloop::onnx
