// The exceptions that hotloop throws. Each message says what was wrong, where, and what to do.
#pragma once

#include <stdexcept>

namespace hotloop {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The file is missing, is not ONNX, or breaks the specification.
struct ModelError : Error {
  using Error::Error;
};

/// The model's file does not exist.
struct MissingFileError : ModelError {
  using ModelError::ModelError;
};

/// The bytes are not an ONNX model at all.
struct FormatError : ModelError {
  using ModelError::ModelError;
};

/// The model loaded, but one of its nodes proved wrong in a call.
struct NodeError : ModelError {
  using ModelError::ModelError;
};

/// The model is valid, but uses something that hotloop cannot run.
struct UnsupportedError : Error {
  using Error::Error;
};

/// An input or an option does not suit the model.
struct InputError : Error {
  using Error::Error;
};

/// The inputs have the types that the model declares, but a node cannot take their sizes.
struct SizeError : InputError {
  using InputError::InputError;
};

/// The device or one of its libraries is absent, out of memory, or has failed.
struct DeviceError : Error {
  using Error::Error;
};

}  // namespace hotloop
