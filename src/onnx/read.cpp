#include "onnx/read.hpp"

#include <algorithm>
#include <map>
#include <system_error>

#include "base/fail.hpp"
#include "base/limits.hpp"
#include "onnx/labels.hpp"
#include "onnx/read_tensor.hpp"
#include "onnx/registry.hpp"

namespace hotloop::onnx {
namespace {

using wire::delimited;
using wire::Message;
using wire::varint;

constexpr int64_t kFirstVersionWithOverrides = 4;

/// The version of each imported domain.
using Opsets = std::map<std::string, int64_t>;

/// The values of AttributeProto.type.
enum AttributeType : uint8_t {
  kUndefined,
  kFloat,
  kInt,
  kString,
  kTensor,
  kGraph,
  kFloats,
  kInts,
  kStrings,
  kSparseTensor = 11,
  kType = 13
};

using AttributeValue = decltype(Attribute::value);

/// The fields of AttributeProto from 2 to 9 each hold a value of one type, in the types' order.
std::optional<int64_t> type_of_field(uint32_t field) {
  return field > kFloat && field <= kStrings + 1 ? std::optional<int64_t>(field - 1) : std::nullopt;
}

std::string read_domain(Message& message) {
  std::string domain = message.get_string();
  return domain == "ai.onnx" ? "" : domain;
}

Opsets read_opsets(Message owner, uint32_t field) {
  Opsets opsets;
  while (owner.next(field)) {
    std::string domain;
    int64_t version = 0;
    for (Message message = owner.get_message(); message.next();) {
      switch (message.tag_and_type()) {
        case delimited(1): domain = read_domain(message); break;
        case varint(2): version = message.get_int64(); break;
        default: message.skip();
      }
    }
    opsets[domain] = version;
  }
  return opsets;
}

/// Exporters write an unknown size as -1 too.
DeclaredSize read_size(Message message) {
  DeclaredSize size;
  while (message.next()) {
    if (message.tag_and_type() == varint(1)) {
      if (const int64_t fixed = message.get_int64(); fixed >= 0) size = fixed;
    } else if (message.tag_and_type() == delimited(2)) {
      if (std::string name = message.get_string(); !name.empty()) size = std::move(name);
    } else {
      message.skip();
    }
  }
  return size;
}

/// The shape is set even if the elements' type is then found to be unsupported.
void read_tensor_type(Message message, TensorInfo& info) {
  if (std::optional<Message> shape = wire::merged(message, 2)) {
    info.shape.emplace();
    while (shape->next(1)) {
      if (info.shape->size() == limits::kHighestRank) {
        fail<UnsupportedError>("it has more axes than the limit of {}", limits::kHighestRank);
      }
      info.shape->push_back(read_size(shape->get_message()));
    }
  }
  while (message.next()) {
    if (message.tag_and_type() != varint(1)) {
      message.skip();
    } else if (const int64_t code = message.get_int64(); code != 0) {
      info.dtype = dtype_from_code(code);
    }
  }
}

void read_type(const Message& message, TensorInfo& info) {
  const auto read_wrapped = [&](uint32_t field, bool& is_wrapped) {
    const std::optional<Message> wrapper = wire::merged(message, field);
    if (!wrapper) return;
    if (is_wrapped || info.is_sequence) {
      fail<UnsupportedError>("sequences of anything but tensors are not supported");
    }
    is_wrapped = true;
    if (const std::optional<Message> element = wire::merged(*wrapper, 1)) read_type(*element, info);
  };
  if (wire::merged(message, 5)) fail<UnsupportedError>("maps are not supported");
  if (wire::merged(message, 8)) {
    fail<UnsupportedError>("sparse inputs and outputs are not supported");
  }
  if (const std::optional<Message> tensor = wire::merged(message, 1))
    read_tensor_type(*tensor, info);
  read_wrapped(4, info.is_sequence);
  read_wrapped(9, info.is_optional);
}

class ModelReader {
 public:
  ModelReader(const SharedBytes& file, std::optional<std::filesystem::path> path,
              const Supplied& supplied)
      : bytes_(file.view),
        tensors_(file,
                 supplied.data_folder.empty() ? std::move(path) : supplied.data_folder / "model",
                 supplied.initializers) {}

  /// Gives nothing if the bytes are a message with no graph in it.
  std::optional<Model> read() && {
    Message message(bytes_.data(), bytes_.size());
    opsets_ = read_opsets(message, 8);
    opsets_.try_emplace(std::string(kMicrosoftDomain), 1);  // ONNX Runtime needs no import of it.
    const std::optional<Message> graph = wire::merged(message, 7);
    if (!graph) return std::nullopt;
    model_.graph = read_graph(*graph);
    Metadata& metadata = model_.metadata;
    metadata.graph_name = model_.graph.name;
    metadata.graph_description = model_.graph.description;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case varint(1):
          model_.overridable_initializers = message.get_int64() >= kFirstVersionWithOverrides;
          break;
        case delimited(2): metadata.producer = message.get_string(); break;
        case delimited(4): metadata.domain = message.get_string(); break;
        case varint(5): metadata.version = message.get_int64(); break;
        case delimited(6): metadata.description = message.get_string(); break;
        case delimited(14): wire::read_entry(message.get_message(), metadata.properties); break;
        case delimited(25): model_.functions.push_back(read_function(message.get_message())); break;
        default: message.skip();
      }
    }
    for (const std::string& name : encode_labels(model_, strings_)) unless_labels_.erase(name);
    for (const auto& [name, reason] : unless_labels_) refuse(name, reason);
    return std::move(model_);
  }

 private:
  void refuse(const std::string& name, std::string_view reason) {
    model_.unsupported.push_back(fmt::format("\"{}\": {}", name, reason));
  }

  Graph read_graph(Message message) {
    if (++depth_ > limits::kDeepestNesting) {
      fail<ModelError>("its graphs nest more than {} deep", limits::kDeepestNesting);
    }
    Graph graph;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case delimited(1): graph.nodes.push_back(read_node(message.get_message())); break;
        case delimited(2): graph.name = message.get_string(); break;
        case delimited(10): graph.description = message.get_string(); break;
        case delimited(5):
        case delimited(15): graph.initializers.push_back(read_initializer(message)); break;
        case delimited(11): graph.inputs.push_back(read_info(message)); break;
        case delimited(12): graph.outputs.push_back(read_info(message)); break;
        default: message.skip();
      }
    }
    --depth_;
    return graph;
  }

  std::pair<std::string, std::shared_ptr<const Initializer>> read_initializer(Message& field) {
    std::string name;
    std::shared_ptr<const Initializer> tensor;
    const bool is_dense = field.tag() == 5;
    const Message message = field.get_message();
    try {
      tensor = is_dense ? tensors_.dense(message, name) : tensors_.sparse(message, name);
    } catch (const UnsupportedError& error) {
      if (auto strings = is_dense && depth_ == 1 ? read_string_tensor(message) : std::nullopt) {
        strings_[name] = std::move(*strings);
      } else {
        refuse(name, error.what());
      }
    }
    return {name, tensor};
  }

  /// Only the types of the main graph's inputs and outputs must be supported.
  TensorInfo read_info(Message& field) {
    const bool is_output = field.tag() == 12;
    Message message = field.get_message();
    TensorInfo info{.dtype = DType::Float32};
    const Message type = wire::merged(message, 2).value_or(Message());
    while (message.next(1)) info.name = message.get_string();
    try {
      read_type(type, info);
    } catch (const UnsupportedError& error) {
      if (depth_ == 1 && is_output) unless_labels_[info.name] = error.what();
      if (depth_ == 1 && !is_output) refuse(info.name, error.what());
    }
    return info;
  }

  Node read_node(Message message) {
    if (++nodes_ > limits::kMostNodes) fail<ModelError>("it has over {} nodes", limits::kMostNodes);
    Node node;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case delimited(1): node.inputs.push_back(message.get_string()); break;
        case delimited(2): node.outputs.push_back(message.get_string()); break;
        case delimited(3): node.name = message.get_string(); break;
        case delimited(4): node.type = message.get_string(); break;
        case delimited(5): node.attributes.push_back(read_attribute(message.get_message())); break;
        case delimited(7): node.domain = read_domain(message); break;
        case delimited(8): node.overload = message.get_string(); break;
        default: message.skip();
      }
    }
    for (const Opsets* opsets : {&opsets_, &function_opsets_}) {
      if (const auto found = opsets->find(node.domain); found != opsets->end()) {
        node.opset = found->second;
      }
    }
    return node;
  }

  /// The attribute's tensor or graph, if it has one.
  std::optional<AttributeValue> read_nested(const Message& attribute) try {
    std::string unused;
    if (const auto dense = wire::merged(attribute, 5)) {
      return tensors_.dense(*dense, unused)->tensor();
    }
    if (const auto sparse = wire::merged(attribute, 22)) {
      return tensors_.sparse(*sparse, unused)->tensor();
    }
    if (const auto graph = wire::merged(attribute, 6)) {
      return std::make_shared<const Graph>(read_graph(*graph));
    }
    return std::nullopt;
  } catch (const UnsupportedError& error) {
    return Unsupported{error.what()};
  }

  Attribute read_attribute(const Message& whole) {
    Attribute attribute;
    int64_t declared = kUndefined;
    int64_t seen = kUndefined;
    std::string reference;
    double real = 0;
    int64_t integer = 0;
    std::string text;
    std::vector<float> floats;
    std::vector<int64_t> integers;
    std::vector<std::string> texts;
    for (Message message = whole; message.next();) {
      seen = type_of_field(message.tag()).value_or(seen);
      switch (message.tag_and_type()) {
        case delimited(1): attribute.name = message.get_string(); break;
        case wire::fixed32(2): real = message.get_float(); break;
        case varint(3): integer = message.get_int64(); break;
        case delimited(4): text = message.get_string(); break;
        case wire::fixed32(7):
        case delimited(7): wire::append(message, floats); break;
        case varint(8):
        case delimited(8): wire::append(message, integers); break;
        case delimited(9): texts.push_back(message.get_string()); break;
        case varint(20): declared = message.get_int64(); break;
        case delimited(21): reference = message.get_string(); break;
        default: message.skip();
      }
    }

    // Some writers leave out zeros, some write every field, and the oldest files have no `type`.
    AttributeValue& value = attribute.value;
    switch (declared != kUndefined ? declared : seen) {
      case kFloat: value = real; break;
      case kInt: value = integer; break;
      case kString:
      case kType: value = std::move(text); break;
      case kFloats: value = std::vector<double>(floats.begin(), floats.end()); break;
      case kInts: value = std::move(integers); break;
      case kStrings: value = std::move(texts); break;
      default: value = read_nested(whole).value_or(Unsupported{"its type is not supported"});
    }
    if (!reference.empty()) value = Reference{reference};
    return attribute;
  }

  Function read_function(Message message) {
    function_opsets_ = read_opsets(message, 9);
    ++depth_;
    Function function;
    Graph& body = function.body;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case delimited(1): function.name = message.get_string(); break;
        case delimited(4): body.inputs.push_back({.name = message.get_string()}); break;
        case delimited(5): body.outputs.push_back({.name = message.get_string()}); break;
        case delimited(7): body.nodes.push_back(read_node(message.get_message())); break;
        case delimited(10): function.domain = read_domain(message); break;
        case delimited(11):
          function.defaults.push_back(read_attribute(message.get_message()));
          break;
        case delimited(13): function.overload = message.get_string(); break;
        default: message.skip();
      }
    }
    --depth_;
    function_opsets_.clear();
    return function;
  }

  std::string_view bytes_;
  TensorReader tensors_;
  Model model_;
  std::map<std::string, StringTensor> strings_;  ///< The main graph's initialisers of strings.

  /// Why each of these outputs is unsupported, unless it turns out to be labels or a ZipMap's.
  std::map<std::string, std::string> unless_labels_;
  Opsets opsets_;
  Opsets function_opsets_;
  int depth_ = 0;
  int64_t nodes_ = 0;
};

/// What bytes that are not ONNX seem to be, and what to do about it.
std::string_view diagnose(std::string_view bytes) {
  if (bytes.empty()) return "it is empty; export or download it again";
  if (bytes.starts_with("version https://git-lfs")) {
    return "it is a Git LFS pointer; fetch the real file with `git lfs pull`";
  }
  if (bytes.starts_with("PK\x03\x04")) {
    return "it is a zip archive; unpack it or, if it is a PyTorch or Keras checkpoint, export the "
           "model to ONNX";
  }
  if (bytes.size() > 1 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5) {
    return "it is a Python pickle, such as a PyTorch checkpoint; export the model to ONNX";
  }
  if (bytes.starts_with("\x1f\x8b")) return "it is compressed with gzip; unpack it first";
  if (bytes.substr(std::min<size_t>(bytes.size(), 4)).starts_with("ORTM")) {
    return "it is in ONNX Runtime's own format; use the .onnx file that it was made from";
  }
  if (const size_t first = bytes.find_first_not_of(" \t\r\n");
      first != std::string_view::npos && bytes[first] == '<') {
    return "it is an HTML page; download the raw file instead of the page that shows it";
  }
  return "it is cut short, damaged or in another format; export or download it again";
}

Model parse(const SharedBytes& file, const std::optional<std::filesystem::path>& path,
            const Supplied& supplied) {
  const std::string source = path ? fmt::format("\"{}\"", path->string()) : "the buffer";
  std::optional<Model> model;
  try {
    model = ModelReader(file, path, supplied).read();
  } catch (const protozero::exception&) {
    model.reset();
  } catch (const ModelError& error) {
    fail<ModelError>("cannot load {}: {}", source, error.what());
  }
  if (!model) fail<FormatError>("{} is not an ONNX model: {}", source, diagnose(file.view));
  file.release_pages();
  return std::move(*model);
}

}  // namespace

Model read_model(const std::filesystem::path& path, const Supplied& supplied) {
  SharedBytes file;
  try {
    file = file_bytes(path);
  } catch (const std::system_error& error) {
    const std::string message =
        fmt::format("cannot read \"{}\": {}; give the path of an .onnx file", path.string(),
                    error.code().message());
    if (error.code() == std::errc::no_such_file_or_directory ||
        error.code() == std::errc::not_a_directory)
      throw MissingFileError(message);
    throw ModelError(message);
  }
  return parse(file, path, supplied);
}

Model read_model(std::span<const std::byte> bytes, const Supplied& supplied) {
  return parse(copy_bytes({reinterpret_cast<const char*>(bytes.data()), bytes.size()}), {},
               supplied);
}

std::pair<std::string, Tensor> read_tensor_file(const std::filesystem::path& path) {
  std::string reason = "it is cut short, damaged or in another format";
  try {
    const SharedBytes file = file_bytes(path);
    std::string name;
    const auto tensor = TensorReader(file, path).dense({file.view.data(), file.view.size()}, name);
    return {name, tensor->tensor()};
  } catch (const std::system_error& error) {
    reason = error.code().message();
  } catch (const Error& error) {
    reason = error.what();
  } catch (const protozero::exception&) {  // NOLINT(bugprone-empty-catch): as first assumed.
  }
  fail<InputError>("cannot read {}: {}; give a serialised TensorProto", path.string(), reason);
}

}  // namespace hotloop::onnx
