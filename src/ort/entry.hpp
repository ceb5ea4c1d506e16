// Turns C++ functions into entries of ONNX Runtime's table, which report failure by a status.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include "ort/policy.hpp"

namespace hotloop::ort {

/// A new status for the exception that is being handled.
Status* current_status() noexcept;

template <class T>
T& required(T* pointer) {
  if (pointer == nullptr) refuse(Code::InvalidArgument, "an argument that is required is null");
  return *pointer;
}

/// How a parameter crosses the ABI. References and strings are pointers that must not be null.
template <class T>
struct Parameter {
  using Raw = T;
  static T from(Raw value) { return value; }
};
template <class T>
struct Parameter<T&> {
  using Raw = T*;
  static T& from(Raw pointer) { return required(pointer); }
};
template <>
struct Parameter<std::string_view> {
  using Raw = const char*;
  static std::string_view from(Raw text) { return &required(text); }
};

template <class Lambda, class Signature = decltype(&Lambda::operator())>
struct Guarded;

template <class Lambda, class... Parameters>
struct Guarded<Lambda, void (Lambda::*)(Parameters...) const> {
  static Status* call(typename Parameter<Parameters>::Raw... raw) noexcept {
    try {
      Lambda{}(Parameter<Parameters>::from(raw)...);
      return nullptr;
    } catch (...) {
      return current_status();
    }
  }
};

template <class Lambda, class Result, class... Parameters>
struct Guarded<Lambda, Result (Lambda::*)(Parameters...) const> {
  static_assert(!std::is_same_v<Result, bool>, "the ABI's truth values are ints");

  static Status* call(typename Parameter<Parameters>::Raw... raw, Result* out) noexcept {
    try {
      Result& result = required(out);
      result = Lambda{}(Parameter<Parameters>::from(raw)...);
      return nullptr;
    } catch (...) {
      return current_status();
    }
  }
};

using Entry = void (*)();

/// By the slot's name.
using Entries = std::map<std::string_view, Entry>;

/// An entry that returns no status, and has exactly the lambda's signature.
template <class Lambda>
Entry plain(Lambda lambda) {
  return reinterpret_cast<Entry>(+lambda);
}

/// An entry that returns a status. What the lambda returns goes to one more parameter, the last.
/// The caller owns a result made with `new`, until it passes it to the entry made by `release`.
template <class Lambda>
Entry entry(Lambda /*lambda*/) {
  return reinterpret_cast<Entry>(&Guarded<Lambda>::call);
}

template <class T>
Entry create() {
  return entry([] { return new T(); });
}

template <class T>
Entry release() {
  return plain([](T* object) { delete object; });
}

/// An entry that does nothing and returns null, which is success, whatever its arguments are.
inline Entry ignored() {
  return entry([] {});
}

Entries option_entries();
Entries memory_entries();
Entries type_entries();
Entries value_entries();
Entries session_entries();
Entries binding_entries();

}  // namespace hotloop::ort
