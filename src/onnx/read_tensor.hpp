// Reads TensorProto in all its encodings. Raw elements stay where they are in the file.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "base/file_bytes.hpp"
#include "onnx/initializer.hpp"
#include "onnx/wire.hpp"

namespace hotloop::onnx {

class TensorReader {
 public:
  /// The messages lie in `file`, which came from `path` if it came from one.
  TensorReader(SharedBytes file, std::optional<std::filesystem::path> path);

  /// Sets `name` first, so that it is known even if the type is then found to be unsupported.
  std::shared_ptr<const Initializer> dense(wire::Message message, std::string& name);
  std::shared_ptr<const Initializer> sparse(wire::Message message, std::string& name);

 private:
  SharedBytes external(const std::map<std::string, std::string>& entries, size_t bytes);

  /// Counts a tensor against the allowance.
  void spend(size_t bytes);

  SharedBytes file_;
  std::optional<std::filesystem::path> path_;
  std::map<std::string, std::filesystem::path> locations_;
  std::map<std::filesystem::path, SharedBytes> external_files_;
  size_t allowance_;
};

}  // namespace hotloop::onnx
