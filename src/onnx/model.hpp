// An ONNX file as plain structs. Tensors may point into the file's bytes, which they keep alive.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "hotloop/session.hpp"
#include "hotloop/tensor.hpp"

namespace hotloop::onnx {

/// The type with a code of TensorProto.DataType. Raises an UnsupportedError if there is none.
DType dtype_from_code(int64_t code);

/// The sizes in brackets, with "?" for an unknown one.
std::string str(const std::vector<DeclaredSize>& shape);

/// Such as "float32 [1, 3]".
std::string describe(const Tensor& tensor);

struct Graph;
class Initializer;

/// Something in the file that hotloop cannot represent, such as a tensor of strings.
struct Unsupported {
  std::string what;
};

/// Inside a function, stands for the calling node's attribute of this name.
struct Reference {
  std::string name;
};

struct Attribute {
  std::string name;
  std::variant<Unsupported, Reference, int64_t, double, std::string, Tensor, std::vector<int64_t>,
               std::vector<double>, std::vector<std::string>, std::shared_ptr<const Graph>>
      value;
};

struct Node {
  std::string name;
  std::string type;
  std::string domain;  ///< Empty for the default domain.
  std::string overload;
  int64_t opset = 0;                ///< The version of its domain, or 0 if that is not imported.
  std::vector<std::string> inputs;  ///< An empty name is an input left out, and so for outputs.
  std::vector<std::string> outputs;
  std::vector<Attribute> attributes;

  /// Null if the node has none of that name.
  const Attribute* attribute(std::string_view name) const;

  /// Null if the node has no attribute of that name and type.
  template <class T>
  const T* value_of(std::string_view name) const {
    const Attribute* found = attribute(name);
    return found != nullptr ? std::get_if<T>(&found->value) : nullptr;
  }

  template <class T>
  T value_or(std::string_view name, const T& fallback) const {
    const T* value = value_of<T>(name);
    return value != nullptr ? *value : fallback;
  }

  /// Its name, or that of its first output if it has none.
  const std::string& label() const;
};

struct Graph {
  std::string name;
  std::string description;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<std::pair<std::string, std::shared_ptr<const Initializer>>> initializers;
  std::vector<Node> nodes;
};

struct Function {
  std::string name;
  std::string domain;
  std::string overload;
  Graph body;
  std::vector<Attribute> defaults;
};

struct Model {
  Graph graph;
  std::vector<Function> functions;
  Metadata metadata;

  /// What callers know the graph's outputs by. Empty if that is their names in the graph.
  std::vector<std::string> output_names;

  /// Whether an input that has an initialiser may be fed. Old files list every weight as an input.
  bool overridable_initializers = false;

  /// The inputs, outputs and initialisers whose types hotloop cannot represent.
  std::vector<std::string> unsupported;
};

}  // namespace hotloop::onnx
