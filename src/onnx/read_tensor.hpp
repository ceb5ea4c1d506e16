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

/// From elements as a file stores them: types narrower than a byte are packed.
std::shared_ptr<const Initializer> from_bytes(DType dtype, const std::vector<int64_t>& shape,
                                              const SharedBytes& bytes);

class TensorReader {
 public:
  /// The messages lie in `file`, which came from `path` if it came from one. A dense tensor that
  /// has the name of one of the `replacements` gives way to it.
  TensorReader(SharedBytes file, std::optional<std::filesystem::path> path,
               std::map<std::string, Tensor> replacements = {});

  /// Sets `name` first, so that it is known even if the type is then found to be unsupported.
  std::shared_ptr<const Initializer> dense(wire::Message message, std::string& name);
  std::shared_ptr<const Initializer> sparse(wire::Message message, std::string& name);

 private:
  SharedBytes external(const std::map<std::string, std::string>& entries, size_t bytes);

  /// Counts a tensor against the allowance.
  void spend(size_t bytes);

  SharedBytes file_;
  std::optional<std::filesystem::path> path_;
  std::map<std::string, Tensor> replacements_;
  std::map<std::string, std::filesystem::path> locations_;
  std::map<std::filesystem::path, SharedBytes> external_files_;
  size_t allowance_;
};

}  // namespace hotloop::onnx
