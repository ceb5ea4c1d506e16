#include "cli/serve/protocol.hpp"

#include <fmt/format.h>
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/byte_count.hpp"
#include "base/dtype.hpp"
#include "base/fail.hpp"
#include "base/limits.hpp"
#include "cli/serve/json_tensors.hpp"
#include "cli/text.hpp"

namespace hotloop::cli::serving {
namespace {

static_assert(std::endian::native == std::endian::little, "binary tensors are little-endian");

constexpr const char* kJsonLength = "Inference-Header-Content-Length";
constexpr const char* kPlatform = "onnx_onnxv1";

/// In the order of DType.
constexpr std::array<std::string_view, 13> kDatatypes = {
    "BOOL",   "INT8",   "INT16", "INT32", "INT64", "UINT8", "UINT16",
    "UINT32", "UINT64", "FP16",  "BF16",  "FP32",  "FP64"};
static_assert(kDatatypes.size() == static_cast<size_t>(DType::Float64) + 1);

std::string_view datatype_of(const TensorInfo& info) {
  return info.strings.empty() ? kDatatypes.at(static_cast<size_t>(info.dtype)) : "BYTES";
}

/// A free axis is -1, and so is the whole shape if the model declares no rank.
std::vector<int64_t> declared_shape(const TensorInfo& info) {
  if (!info.shape) return {-1};
  std::vector<int64_t> shape;
  for (const DeclaredSize& size : *info.shape) {
    shape.push_back(std::holds_alternative<int64_t>(size) ? std::get<int64_t>(size) : -1);
  }
  return shape;
}

using Kind = ClientJson::value_t;

/// Null if `object` lacks the key.
const ClientJson* optional_field(const ClientJson& object, const char* key, Kind kind) {
  const auto found = object.find(key);
  if (found == object.end() || found->is_null()) return nullptr;
  if (found->type() == kind) return &*found;
  fail<InputError>(
      "\"{}\" must be of the type {}", key,
      kind == Kind::number_unsigned ? "unsigned integer" : ClientJson(kind).type_name());
}

const ClientJson& field(const ClientJson& object, const char* key, Kind kind) {
  const ClientJson* value = optional_field(object, key, kind);
  if (value == nullptr) fail<InputError>("expected an object with \"{}\"", key);
  return *value;
}

const ClientJson* parameter(const ClientJson& object, const char* key, Kind kind) {
  const ClientJson* parameters = optional_field(object, "parameters", Kind::object);
  return parameters == nullptr ? nullptr : optional_field(*parameters, key, kind);
}

bool flag(const ClientJson& object, const char* key, bool otherwise) {
  const ClientJson* value = parameter(object, key, Kind::boolean);
  return value == nullptr ? otherwise : value->get<bool>();
}

/// A client that uses one of these would misread a reply that ignored it.
void refuse_other_extensions(const ClientJson& tensor) {
  const ClientJson* parameters = optional_field(tensor, "parameters", Kind::object);
  for (const char* key : {"shared_memory_region", "classification"}) {
    if (parameters != nullptr && parameters->value(key, ClientJson(0)) != 0) {
      fail<InputError>("hotloop does not serve the parameter \"{}\"", key);
    }
  }
}

DType read_datatype(const ClientJson& input) {
  const auto name = field(input, "datatype", Kind::string).get<std::string>();
  const auto* found = std::ranges::find(kDatatypes, name);
  if (found == kDatatypes.end()) {
    fail<InputError>("its datatype is {}, and not one of {}", in_quotes(name),
                     fmt::join(kDatatypes, ", "));
  }
  return static_cast<DType>(found - kDatatypes.begin());
}

std::vector<int64_t> read_shape(const ClientJson& input) {
  const ClientJson& sizes = field(input, "shape", Kind::array);
  const auto is_size = [](const ClientJson& size) {
    return size.is_number_unsigned() && size.get<int64_t>() >= 0;
  };
  if (sizes.size() > limits::kHighestRank || !std::all_of(sizes.begin(), sizes.end(), is_size)) {
    fail<InputError>("its shape must be at most {} whole numbers, none negative",
                     limits::kHighestRank);
  }
  return sizes.get<std::vector<int64_t>>();
}

/// Takes the elements from the front of `binary`, if that is where they are. If they are
/// aligned they stay there, in `storage`.
Tensor read_tensor(const ClientJson& input, std::string_view& binary,
                   const std::shared_ptr<void>& storage) {
  refuse_other_extensions(input);
  const DType dtype = read_datatype(input);
  const std::vector<int64_t> shape = read_shape(input);
  const ClientJson* stated = parameter(input, "binary_data_size", Kind::number_unsigned);
  if (input.contains("data") == (stated != nullptr)) {
    fail<InputError>(R"(it must have either "data" or the parameter "binary_data_size")");
  }
  if (stated == nullptr) return tensor_from(input["data"], dtype, shape);

  const size_t bytes = byte_count(dtype, shape);
  if (stated->get<size_t>() != bytes) {
    fail<InputError>("its shape takes {} bytes, and its binary_data_size is {}", bytes,
                     stated->get<size_t>());
  }
  if (binary.size() < bytes) {
    fail<InputError>("it takes {} bytes, and the body has {} left after the {} of JSON", bytes,
                     binary.size(), kJsonLength);
  }
  const char* first = std::exchange(binary, binary.substr(bytes)).data();
  if (reinterpret_cast<uintptr_t>(first) % size_of(dtype) == 0) {
    return {dtype, shape, {storage, const_cast<char*>(first)}};
  }
  Tensor tensor = Tensor::empty(dtype, shape);
  std::copy_n(first, bytes, static_cast<char*>(tensor.data()));
  return tensor;
}

NamedTensors read_feed(const ClientJson& message, std::string_view binary,
                       const std::shared_ptr<void>& storage) {
  NamedTensors feed;
  for (const ClientJson& input : field(message, "inputs", Kind::array)) {
    const auto name = field(input, "name", Kind::string).get<std::string>();
    try {
      feed.emplace_back(name, read_tensor(input, binary, storage));
    } catch (const InputError& error) {
      fail<InputError>("input {}: {}", in_quotes(name), error.what());
    }
  }
  if (!binary.empty()) fail<InputError>("the body has {} bytes that no input takes", binary.size());
  std::ranges::sort(feed, {}, &NamedTensors::value_type::first);
  const auto twice = std::ranges::adjacent_find(feed, {}, &NamedTensors::value_type::first);
  if (twice != feed.end()) fail<InputError>("input {} is given twice", in_quotes(twice->first));
  return feed;
}

ReplyForm read_form(const ClientJson& message, const std::vector<TensorInfo>& declared) {
  ReplyForm form;
  if (const ClientJson* id = optional_field(message, "id", Kind::string))
    form.id = id->get<std::string>();
  const bool is_binary = flag(message, "binary_data_output", false);
  const ClientJson* wanted = optional_field(message, "outputs", Kind::array);
  if (wanted == nullptr || wanted->empty()) {
    for (size_t i = 0; i < declared.size(); ++i) form.outputs.push_back({i, is_binary});
    return form;
  }
  for (const ClientJson& output : *wanted) {
    refuse_other_extensions(output);
    const auto name = field(output, "name", Kind::string).get<std::string>();
    const size_t position = std::ranges::find(declared, name, &TensorInfo::name) - declared.begin();
    if (position == declared.size())
      fail<InputError>("the model has no output {}", in_quotes(name));
    if (std::ranges::count(form.outputs, position, &ReplyForm::Output::position) != 0) {
      fail<InputError>("output {} is asked for twice", in_quotes(name));
    }
    form.outputs.push_back({position, flag(output, "binary_data", is_binary)});
  }
  return form;
}

/// Each string follows its length, which takes four bytes.
void append_binary(std::string& binary, const TensorInfo& info, const Tensor& tensor) {
  if (info.strings.empty()) {
    binary.append(static_cast<const char*>(tensor.data()), tensor.bytes());
    return;
  }
  for (const int64_t position : tensor.elements<int64_t>()) {
    const std::string& label = info.strings.at(position);
    const auto length = std::bit_cast<std::array<char, 4>>(static_cast<uint32_t>(label.size()));
    binary.append(length.data(), length.size()).append(label);
  }
}

std::string data_text(const TensorInfo& info, const Tensor& tensor) {
  if (info.strings.empty()) return elements_as_json(tensor);
  Json labels = Json::array();
  for (const int64_t position : tensor.elements<int64_t>())
    labels.push_back(info.strings.at(position));
  return json_text(labels);
}

}  // namespace

void check_servable(const Session& session) {
  for (const auto* list : {&session.inputs(), &session.outputs()}) {
    for (const TensorInfo& info : *list) {
      if (!info.is_sequence && !info.is_optional && !is_narrow(info.dtype)) continue;
      fail<UnsupportedError>(
          "the protocol cannot carry {}: it has no sequences, no optionals, and no floats or "
          "integers narrower than float16 and int8",
          in_quotes(info.name));
    }
  }
}

Json model_metadata(std::string_view name, const Session& session) {
  const auto described = [](const std::vector<TensorInfo>& list) {
    Json all = Json::array();
    for (const TensorInfo& info : list) {
      all.push_back(
          {{"name", info.name}, {"datatype", datatype_of(info)}, {"shape", declared_shape(info)}});
    }
    return all;
  };
  return {{"name", name},
          {"versions", Json::array({kVersion})},
          {"platform", kPlatform},
          {"inputs", described(session.inputs())},
          {"outputs", described(session.outputs())}};
}

Json model_config(std::string_view name, const Session& session) {
  const auto described = [](const std::vector<TensorInfo>& list) {
    Json all = Json::array();
    for (const TensorInfo& info : list) {
      const std::string type =
          fmt::format("TYPE_{}", info.strings.empty() ? datatype_of(info) : "STRING");
      all.push_back({{"name", info.name}, {"data_type", type}, {"dims", declared_shape(info)}});
    }
    return all;
  };
  // A max_batch_size of 0 says that the shapes are whole, with no axis left out for the batch.
  return {{"name", name},
          {"platform", kPlatform},
          {"backend", "hotloop"},
          {"max_batch_size", 0},
          {"input", described(session.inputs())},
          {"output", described(session.outputs())}};
}

std::optional<size_t> stated_json_bytes(const Request& head) {
  const auto sizes = parse_sizes(head.header(kJsonLength), ',');
  if (!sizes || sizes->size() != 1) return std::nullopt;
  return sizes->front();
}

Inference read_inference(const Request& request, const Session& session, int deepest_json) {
  const std::string_view body = request.body;
  const size_t json_bytes = request.header(kJsonLength).empty()
                                ? body.size()
                                : stated_json_bytes(request).value_or(SIZE_MAX);
  if (json_bytes > body.size()) {
    fail<InputError>("{} must be a count of bytes, and at most the body's {}", kJsonLength,
                     body.size());
  }
  const ClientJson message = parse_json(body.substr(0, json_bytes), deepest_json);
  return {read_feed(message, body.substr(json_bytes), request.storage),
          read_form(message, session.outputs())};
}

Reply inference_reply(std::string_view name, const Session& session, const ReplyForm& form,
                      const NamedTensors& results) {
  std::string text =
      fmt::format(R"({{"model_name":{},"model_version":"{}",)", json_text(name), kVersion);
  if (form.id) text += fmt::format(R"("id":{},)", json_text(*form.id));
  text += R"("outputs":[)";
  std::string binary;
  bool has_binary = false;
  for (const auto& [position, is_binary] : form.outputs) {
    const TensorInfo& info = session.outputs()[position];
    const Tensor& tensor = results[position].second;
    text +=
        fmt::format(R"({}{{"name":{},"datatype":"{}","shape":[{}],)", text.back() == '[' ? "" : ",",
                    json_text(info.name), datatype_of(info), fmt::join(tensor.shape(), ","));
    if (is_binary) {
      const size_t start = binary.size();
      append_binary(binary, info, tensor);
      text += fmt::format(R"("parameters":{{"binary_data_size":{}}}}})", binary.size() - start);
      has_binary = true;
    } else {
      text += fmt::format(R"("data":{}}})", data_text(info, tensor));
    }
  }
  text += "]}";
  if (!has_binary) return {.body = std::move(text)};
  return {HttpStatus::Ok,
          text + binary,
          "application/octet-stream",
          {{kJsonLength, std::to_string(text.size())}}};
}

std::string in_quotes(std::string_view text) {
  constexpr size_t kShown = 200;
  return fmt::format(R"("{}{}")", text.substr(0, kShown), text.size() > kShown ? "..." : "");
}

}  // namespace hotloop::cli::serving
