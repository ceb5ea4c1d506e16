// Finds NVIDIA's shared libraries at run time, and calls the functions in them.
#pragma once

#include <memory>
#include <optional>
#include <string>

namespace hotloop::cuda {

class SharedLibrary {
 public:
  /// Looks in NVIDIA's Python wheels, on the system and in CUDA_HOME; docs/building.md has the
  /// order. If it is in none of them, throws a DeviceError that ends with `remedy`. The library
  /// stays loaded for the life of the process.
  SharedLibrary(const std::string& file_name, const char* remedy);

  /// Loads the same code again, with variables of its own, for as long as the result exists. It
  /// takes as much memory as the file. Nothing if the system does not allow it.
  std::optional<SharedLibrary> duplicate() const;

  /// Throws a DeviceError if there is no such function.
  void* find(const char* function) const;

  const std::string& path() const { return path_; }

 private:
  void* handle_ = nullptr;
  std::string path_;
  std::shared_ptr<void> unloader_;  ///< Of a duplicate.
};

/// Throws the DeviceError that a library's status stands for. Each library specialises it.
template <class Status>
[[noreturn]] void throw_status(Status status, const char* function);

/// A library function whose status is 0 on success.
template <class Signature>
class Import;

template <class Status, class... Parameters>
class Import<Status(Parameters...)> {
 public:
  Import(const SharedLibrary& library, const char* name)
      : function_(reinterpret_cast<Status (*)(Parameters...)>(library.find(name))), name_(name) {}

  void operator()(Parameters... arguments) const {
    if (const Status status = function_(arguments...)) throw_status(status, name_);
  }

  /// Returns the status in place of throwing.
  Status attempt(Parameters... arguments) const { return function_(arguments...); }

 private:
  Status (*function_)(Parameters...);
  const char* name_;
};

}  // namespace hotloop::cuda

/// Declares a member that calls `function` in the sibling member `library`. NVIDIA's headers map a
/// function's name to its current version with a macro, which is expanded before it is looked up.
#define HOTLOOP_IMPORT(function) HOTLOOP_IMPORT_EXPANDED(function)
#define HOTLOOP_IMPORT_EXPANDED(function) \
  Import<decltype(::function)> function { library, #function }
