// Takes a model's weights over from ONNX Runtime, which frees its own once the session is made.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "onnx/initializer.hpp"
#include "ort/plugin/api.hpp"

namespace hotloop::ort::plugin {

using Weight = std::shared_ptr<const onnx::Initializer>;

/// Raises an UnsupportedError for a type that hotloop lacks.
DType dtype_of(ONNXTensorElementDataType element);

/// Valid only while `value` is.
Weight borrow_weight(Ort::ConstValue value);

Weight copy_weight(Ort::ConstValue value);

/// Gives weights that outlive ONNX Runtime's. Those that its optimiser has left as they are in a
/// large model's files are mapped from there, as a Session does, so they take no host memory once
/// the back end has them. The others are copied, once for all parts of the model.
class Weights {
 public:
  /// `model` is empty if it was loaded from memory.
  explicit Weights(std::filesystem::path model) : unread_(std::move(model)) {}

  Weight keep(const std::string& name, Ort::ConstValue value);

 private:
  void read_file();

  std::filesystem::path unread_;
  std::multimap<std::string, Weight> known_;
};

}  // namespace hotloop::ort::plugin
