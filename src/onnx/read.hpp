// Reads an ONNX file. Whatever is not one raises a ModelError.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <span>

#include "onnx/model.hpp"

namespace hotloop::onnx {

/// Weights that do not come from the model's file or from beside it.
struct Supplied {
  std::filesystem::path data_folder;  ///< Where the external data is. Empty if beside the model.

  /// Host tensors that replace the initialisers of their names, whose elements are then not read.
  std::map<std::string, Tensor> initializers;
};

Model read_model(const std::filesystem::path& path, const Supplied& supplied = {});

/// Copies the bytes. The model can have external data only if a folder is supplied.
Model read_model(std::span<const std::byte> bytes, const Supplied& supplied = {});

/// A file of one TensorProto, such as the input_0.pb of a model's test data, and its name. Here a
/// fault is an InputError.
std::pair<std::string, Tensor> read_tensor_file(const std::filesystem::path& path);

}  // namespace hotloop::onnx
