// A loaded ONNX model, ready to run.
#pragma once

#include <cstddef>
#include <filesystem>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "hotloop/error.hpp"
#include "hotloop/explanation.hpp"
#include "hotloop/options.hpp"
#include "hotloop/profile.hpp"
#include "hotloop/tensor.hpp"

namespace hotloop {

namespace onnx {
struct Model;
}

/// An axis as the model declares it: unknown, fixed or named.
using DeclaredSize = std::variant<std::monostate, int64_t, std::string>;

using MapKey = std::variant<int64_t, std::string>;

struct TensorInfo {
  std::string name;
  DType dtype;
  std::optional<std::vector<DeclaredSize>> shape;  ///< Absent when the rank is not declared.
  bool is_sequence = false;                        ///< A list of such tensors.
  bool is_optional = false;                        ///< It may be absent.

  /// For an output of strings, such as class labels. Its elements are int64 positions in this list.
  std::vector<std::string> strings = {};

  /// For an output that is a list of maps, as ZipMap's is. It is a float32 matrix with a row for
  /// each map, and these are the keys of its columns.
  std::vector<MapKey> keys = {};
};

/// What a model's file says about it. A field that the file leaves out is empty.
struct Metadata {
  std::string producer;
  std::string domain;
  std::optional<int64_t> version;
  std::string description;
  std::string graph_name;
  std::string graph_description;
  std::map<std::string, std::string> properties;
};

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// Any input or output: an absent optional, a tensor or a sequence.
using Datum = std::variant<std::monostate, Tensor, std::vector<Tensor>>;
using NamedData = std::vector<std::pair<std::string, Datum>>;

/// The path of an ONNX file, or its bytes.
using ModelSource = std::variant<std::filesystem::path, std::span<const std::byte>>;

/// For one model of a chain: the earlier output that each of these inputs takes.
using Links = std::map<std::string, std::string>;

/// The devices that a Session can use here: "cuda:N" for each usable GPU, and then "cpu".
std::vector<std::string> available_devices();

class State;
struct StateOptions;

/// Safe to share between threads.
class Session {
 public:
  /// Reads and checks the whole model. External data is looked for beside `path`. A large
  /// file is mapped, and must not be overwritten while the session lives.
  explicit Session(const std::filesystem::path& path, const Options& options = {});

  /// As above, from a copy of the bytes of an ONNX file.
  explicit Session(std::span<const std::byte> model, const Options& options = {});

  /// For hotloop's own front ends, which put a model together in memory.
  Session(const onnx::Model& model, const Options& options);

  /// Several models as one. `links` is empty, or has an entry for each model after the first. Where
  /// there is none, inputs take the earlier outputs of their names, or else those of the model
  /// before by position. What is not linked is an input or an output of the session.
  static Session chain(std::span<const ModelSource> models, const Options& options = {},
                       std::span<const Links> links = {});

  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  /// Leaves out the inputs that have an initialiser.
  const std::vector<TensorInfo>& inputs() const;

  /// The inputs that have an initialiser, which a feed may override.
  const std::vector<TensorInfo>& overridable_inputs() const;

  const std::vector<TensorInfo>& outputs() const;
  const Metadata& metadata() const;

  /// "cpu" or "cuda:N". "auto" may choose by the inputs, and then this is the latest call's.
  const std::string& device() const;

  /// Why "auto" chose the CPU. Empty if it did not.
  const std::string& device_reason() const;

  /// Returns the outputs in the model's order. They belong to the caller. They are in GPU memory
  /// if an input is and the session has a GPU, unless `results` says where they should be.
  NamedTensors run(const NamedTensors& feed, std::optional<Memory> results = {});

  /// As `run`, for models that take or return sequences or optionals. Sequences land on the host.
  NamedData run_data(const NamedData& feed, std::optional<Memory> results = {});

  /// Writes the outputs, in the model's order, into tensors of their dtypes and shapes, in any
  /// memory. One of them may be an input too. A warm call of one GPU program allocates nothing.
  void run_into(const NamedTensors& feed, std::span<const Tensor> outputs);

  /// As `run_data`, for a caller who will copy these outputs into these buffers. A cache whose
  /// buffer is its own input may be updated in place, and its result is then that buffer.
  NamedData run_sharing(const NamedData& feed, const NamedTensors& buffers,
                        std::optional<Memory> results = {});

  /// Inputs that carry on from call to call, such as a decoder's cache. See hotloop/state.hpp. The
  /// session must outlive the state.
  State state(const StateOptions& options);
  State state();

  /// The results of each feed, in order. Feeds of equal shape run as one batch if the compiler can
  /// prove that rows do not affect each other. The first error ends the call.
  std::vector<NamedTensors> run_many(std::span<const NamedTensors> feeds);

  /// Whether `run_many` would join `count` feeds like this one into one call. If so, joining them
  /// along their first axis, and cutting the results along theirs, gives each its own results.
  bool can_batch(const NamedTensors& feed, size_t count);

  /// Starts a call. Calls that wait together are batched as in `run_many`, but fail alone. The
  /// feed is read when its call runs, which is before the session is destroyed.
  std::future<NamedTensors> submit(NamedTensors feed);

  /// Runs once, with a wait after each phase so that copies and compute are timed apart.
  Timing time(const NamedTensors& feed);

  /// Races the candidate kernels for these sizes and stores the winners in the disk cache.
  void tune(const NamedTensors& feed, const Progress& progress = {});

  /// Measures where the time of this call goes, with about `seconds` of warm calls.
  Explanation explain(const NamedTensors& feed, double seconds = 0.5);

  /// Records the calls of all threads until `stop_profile`, which writes a Chrome trace to `path`.
  void start_profile(const ProfileOptions& options = {});
  ProfileSummary stop_profile(const std::filesystem::path& path);

  /// Gives back the working memory that no call is using. Later calls bind their sizes again.
  void trim();

  Stats stats() const;

 private:
  friend class State;
  class Core;
  explicit Session(std::unique_ptr<Core> core);

  std::unique_ptr<Core> core_;
};

}  // namespace hotloop
