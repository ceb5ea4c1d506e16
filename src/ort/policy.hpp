// What ONNX Runtime's API means on hotloop: its providers, their options and its error codes. The C
// ABI, the Python module and the plug-in all go through this.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "hotloop/error.hpp"
#include "hotloop/options.hpp"
#include "hotloop/session.hpp"

namespace hotloop::ort {

/// The values of OrtErrorCode.
enum class Code : int {
  Ok = 0,
  Fail = 1,
  InvalidArgument = 2,
  NoSuchFile = 3,
  InvalidProtobuf = 7,
  NotImplemented = 9,
  InvalidGraph = 10,
};

/// An OrtStatus, and the exception that becomes one.
struct Status : Error {
  Status(Code code, const std::string& message) : Error(message), code(code) {}
  Code code;
};

template <class... Arguments>
[[noreturn]] void refuse(Code code, fmt::format_string<Arguments...> message,
                         Arguments&&... arguments) {
  throw Status(code, fmt::format(message, std::forward<Arguments>(arguments)...));
}

/// The code with which ONNX Runtime reports such a failure.
Code code_of(const std::exception& error);

using Settings = std::map<std::string, std::string, std::less<>>;

inline constexpr const char* kCpu = "CPUExecutionProvider";
inline constexpr const char* kCuda = "CUDAExecutionProvider";

/// An option's value. Raises a status that names `key` if it is no whole number, or is negative.
int parse_count(std::string_view key, std::string_view text);

struct CudaOptions {
  int device_id = 0;
  bool use_tf32 = true;
  uint64_t memory_limit = 0;
  void* stream = nullptr;  ///< A call comes after its work.

  /// Takes one of the provider's options. Those that hotloop has no need of are passed over.
  void set(std::string_view key, std::string_view value);

  /// Those that take effect, as "key=value;key=value".
  std::string str() const;

  Options session_options(int threads) const;
};

struct Provider {
  std::string name;
  CudaOptions cuda;
};

/// The CUDA provider is among them only if there is a GPU that hotloop can use.
std::span<const char* const> available_providers();

/// Calls `load` for each provider in turn until it throws no DeviceError, and lastly for the CPU.
/// `warn` is told why one was passed over. Returns the GPU's options, or nothing for the CPU.
std::optional<CudaOptions> load_on_first(std::span<const Provider> providers, int threads,
                                         const Settings& settings,
                                         const std::function<void(const Options&)>& load,
                                         const std::function<void(const std::string&)>& warn);

/// Host tensors that take the place of a model's initialisers, by name. They are not copied.
using Initializers = std::map<std::string, Tensor>;

/// Loads a model with the weights that a session's options supply: `initializers`, and the folder
/// of external data that `settings` may name. As in ONNX Runtime, an input that is declared as a
/// scalar takes any shape.
Session open_session(const ModelSource& model, const Options& options, const Settings& settings,
                     const Initializers& initializers);

}  // namespace hotloop::ort
