// Class labels that are strings, and the maps of scores that ZipMap makes. Neither is a tensor that
// a device can hold, so the model is rewritten to work on numbers, and its outputs say what those
// stand for: see TensorInfo::strings and TensorInfo::keys.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "onnx/model.hpp"
#include "onnx/wire.hpp"

namespace hotloop::onnx {

struct StringTensor {
  std::vector<int64_t> shape;
  std::vector<std::string> elements;
};

/// Reads a TensorProto, if it holds strings.
std::optional<StringTensor> read_string_tensor(wire::Message message);

/// Replaces each string of the main graph by its int64 position in one list. The strings come from
/// `initializers` and from the attributes of classifiers and encoders, and may only be moved and
/// compared: any other use is added to `model.unsupported`. Returns the names of the outputs
/// that numbers now stand for.
std::set<std::string> encode_labels(Model& model,
                                    const std::map<std::string, StringTensor>& initializers);

}  // namespace hotloop::onnx
