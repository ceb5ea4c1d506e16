#include "ort/plugin/translate.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/fail.hpp"

namespace hotloop::ort::plugin {
namespace {

using AttributeValue = decltype(onnx::Attribute::value);

void describe(Ort::ConstTypeInfo type, TensorInfo& info) {
  const ONNXType kind =
      static_cast<const OrtTypeInfo*>(type) != nullptr ? type.GetONNXType() : ONNX_TYPE_UNKNOWN;
  if (kind == ONNX_TYPE_TENSOR) {
    info.dtype = dtype_of(type.GetTensorTypeAndShapeInfo().GetElementType());
  } else if (kind == ONNX_TYPE_SEQUENCE && !info.is_sequence) {
    info.is_sequence = true;
    describe(type.GetSequenceTypeInfo().GetSequenceElementType().GetConst(), info);
  } else if (kind == ONNX_TYPE_OPTIONAL && !info.is_sequence && !info.is_optional) {
    info.is_optional = true;
    describe(type.GetOptionalTypeInfo().GetOptionalElementType().GetConst(), info);
  } else {
    fail<UnsupportedError>("\"{}\" is neither a tensor nor a sequence of them", info.name);
  }
}

/// With no shape, since ONNX Runtime lets the shapes that a file gives its inner values be wrong.
TensorInfo info_of(Ort::ConstValueInfo value) {
  TensorInfo info{.name = value.GetName()};
  describe(value.TypeInfo(), info);
  return info;
}

template <class T>
T scalar_of(Ort::ConstOpAttr attribute) {
  T value{};
  Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

template <class T, class Stored = T>
std::vector<T> list_of(Ort::ConstOpAttr attribute) {
  std::vector<Stored> values;
  Ort::ThrowOnError(attribute.GetValueArray(values));
  return {values.begin(), values.end()};
}

Tensor tensor_of(Ort::ConstOpAttr attribute) {
  Ort::Value value;
  Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(value));
  return copy_weight(value.GetConst())->tensor();
}

AttributeValue value_of(Ort::ConstOpAttr attribute) {
  switch (attribute.GetType()) {
    case ORT_OP_ATTR_INT: return scalar_of<int64_t>(attribute);
    case ORT_OP_ATTR_FLOAT: return double{scalar_of<float>(attribute)};
    case ORT_OP_ATTR_STRING: return scalar_of<std::string>(attribute);
    case ORT_OP_ATTR_INTS: return list_of<int64_t>(attribute);
    case ORT_OP_ATTR_FLOATS: return list_of<double, float>(attribute);
    case ORT_OP_ATTR_STRINGS: return list_of<std::string>(attribute);
    case ORT_OP_ATTR_TENSOR: return tensor_of(attribute);
    default: return onnx::Unsupported{"its type is not supported"};
  }
}

std::vector<std::string> names_of(const Values& values) {
  std::vector<std::string> names;
  for (const Ort::ConstValueInfo& value : values) {
    names.push_back(value != nullptr ? info_of(value).name : "");
  }
  return names;
}

std::string plain_domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

class Translator {
 public:
  Translator(Ort::ConstGraph graph, const WeightSource& weights) : weights_(weights) {
    for (const auto& [domain, version] : graph.GetOperatorSets()) {
      opsets_[plain_domain(domain)] = version;
    }
  }

  onnx::Node node_of(Ort::ConstNode source) {
    const char* provider = nullptr;
    Ort::ThrowOnError(Ort::GetApi().Node_GetEpName(source, &provider));
    if (provider != nullptr && *provider != '\0') fail<UnsupportedError>("{} has it", provider);

    onnx::Node node{.name = source.GetName(),
                    .type = source.GetOperatorType(),
                    .domain = plain_domain(source.GetDomain()),
                    .inputs = names_of(source.GetInputs()),
                    .outputs = names_of(source.GetOutputs())};
    node.opset = opsets_[node.domain];
    for (const auto& [name, body] : source.GetSubgraphs()) {
      node.attributes.push_back({name, std::make_shared<const onnx::Graph>(body_of(body))});
    }
    for (const Ort::ConstOpAttr& attribute : source.GetAttributes()) {
      const std::string name = attribute.GetName();
      if (node.attribute(name) == nullptr) node.attributes.push_back({name, value_of(attribute)});
    }
    return node;
  }

  void add_weight(Ort::ConstValueInfo initializer, onnx::Graph& graph) {
    const std::string name = info_of(initializer).name;
    Ort::ConstValue value{nullptr};
    Ort::ThrowOnError(initializer.GetInitializer(value));
    if (value == nullptr) fail<UnsupportedError>("ONNX Runtime has no elements for \"{}\"", name);
    graph.initializers.emplace_back(name, weights_(name, value));
  }

 private:
  onnx::Graph body_of(Ort::ConstGraph source) {
    onnx::Graph body{.name = source.GetName()};
    for (const Ort::ConstValueInfo& value : source.GetInputs()) {
      if (!value.IsConstantInitializer()) body.inputs.push_back({.name = value.GetName()});
    }
    for (const Ort::ConstValueInfo& value : source.GetInitializers()) add_weight(value, body);
    for (const Ort::ConstNode& node : source.GetNodes()) body.nodes.push_back(node_of(node));
    for (const Ort::ConstValueInfo& value : source.GetOutputs()) {
      body.outputs.push_back({.name = value.GetName()});
    }
    return body;
  }

  const WeightSource& weights_;
  std::map<std::string, int64_t> opsets_;
};

}  // namespace

std::optional<std::vector<DeclaredSize>> declared_shape(Ort::ConstValueInfo input) {
  if (input.TypeInfo().GetONNXType() != ONNX_TYPE_TENSOR) return std::nullopt;
  const auto type = input.TypeInfo().GetTensorTypeAndShapeInfo();
  if (!type.HasShape() || type.GetDimensionsCount() == 0) return std::nullopt;
  const std::vector<const char*> names = type.GetSymbolicDimensions();
  std::vector<DeclaredSize> shape;
  for (const int64_t size : type.GetShape()) {
    const char* const name = names[shape.size()];
    DeclaredSize& axis = shape.emplace_back();
    if (name != nullptr && *name != '\0') axis = name;
    if (size >= 0) axis = size;
  }
  return shape;
}

Values present(Values values) {
  std::erase_if(values, [](Ort::ConstValueInfo value) { return value == nullptr; });
  return values;
}

Values reads_of(Ort::ConstNode node) {
  Values reads = present(node.GetInputs());
  std::ranges::copy(node.GetImplicitInputs(), std::back_inserter(reads));
  return reads;
}

onnx::Model model_of(Ort::ConstGraph graph, std::span<const Ort::ConstNode> nodes,
                     const Values& inputs, const Values& outputs, const WeightSource& weights) {
  Translator translator(graph, weights);
  onnx::Model model;
  std::set<std::string> defined;
  for (const Ort::ConstNode& node : nodes) {
    model.graph.nodes.push_back(translator.node_of(node));
    for (const Ort::ConstValueInfo& value : reads_of(node)) {
      if (value.IsConstantInitializer() && defined.insert(value.GetName()).second) {
        translator.add_weight(value, model.graph);
      }
    }
  }
  for (const Ort::ConstValueInfo& value : inputs) {
    if (defined.insert(value.GetName()).second) model.graph.inputs.push_back(info_of(value));
  }
  std::ranges::transform(outputs, std::back_inserter(model.graph.outputs), info_of);
  return model;
}

}  // namespace hotloop::ort::plugin
