// OrtSession: a hotloop Session, with the options that ONNX Runtime's API adds to it.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "hotloop/session.hpp"
#include "ort/options.hpp"
#include "ort/profile.hpp"

namespace hotloop::ort {

/// An output that the caller wants.
struct Request {
  std::string_view name;
  const Tensor* buffer;  ///< Null for new memory.
  Memory memory = Memory::Host;
};

class InferenceSession {
 public:
  using Source = ModelSource;

  InferenceSession(const Environment& environment, const Source& model, SessionOptions options);

  const Session& engine() const { return engine_; }
  const SessionOptions& options() const { return options_; }

  /// Empty if it runs on the CPU.
  const std::optional<CudaOptions>& cuda() const { return cuda_; }

  Profile& profile() { return profile_; }

  /// Null if the model has none of that name.
  const TensorInfo* find_input(std::string_view name) const;

  /// Returns a result for each request. Buffers are written after the inputs have been read, and
  /// only if all of them fit.
  std::vector<Datum> run(const RunOptions* options, const NamedData& feed,
                         std::span<const Request> requests);

 private:
  void check_named_sizes(const NamedData& feed) const;
  void await_caller(const NamedData& feed, std::span<const Request> requests) const;
  bool fill_buffers(const NamedData& feed, std::span<const Request> requests);
  std::vector<Datum> deliver(const NamedData& outputs, std::span<const Request> requests) const;

  const SessionOptions options_;
  Profile profile_;
  const Profile::Clock::time_point start_ = Profile::Clock::now();
  std::optional<CudaOptions> cuda_;
  Session engine_;
};

}  // namespace hotloop::ort
