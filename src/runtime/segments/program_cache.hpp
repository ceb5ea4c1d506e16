// The compiled segments of a model, looked up by what they assume of a call.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "program/backend.hpp"
#include "runtime/segments/segment.hpp"

namespace hotloop::runtime {

struct CompiledSegment {
  Segment segment;
  std::unique_ptr<Executable> executable;  ///< Null if the device has nothing to compute.

  /// The symbols that only guards mention. Binding gives them their hints, so that an input that
  /// merely picks a branch does not make a new binding for each of its values.
  std::vector<size_t> guard_symbols;
};

/// A segment that suits a frame, with its inputs from there.
struct Match {
  std::shared_ptr<const CompiledSegment> compiled;
  std::vector<Tensor> arguments;
  std::vector<int64_t> symbols;
};

/// Safe to share between threads. Calls that find a program go on while another compiles.
class ProgramCache {
 public:
  /// The programs kept for one place in the model. The least recently used makes room.
  static constexpr size_t kCapacity = 32;

  using Compiler = std::function<std::unique_ptr<Executable>(ir::Graph)>;

  /// With no `compiler`, each graph is lowered for the back end and compiled by it.
  ProgramCache(const onnx::Plan& plan, Backend& backend, Counters& counters,
               Compiler compiler = {});

  /// The segment of `block` from operation `start` on. It is compiled if none suits the frame.
  Match find_or_compile(const onnx::Block& block, size_t start, const Frame& frame);

  /// The same if there is one, reading the device's values through `to_host`.
  std::optional<Match> find(const onnx::Block& block, size_t start, const Frame& frame,
                            const ToHost& to_host);

 private:
  using Place = std::pair<const onnx::Block*, size_t>;

  /// The most recently used comes first. A list never changes, so it is read without the lock.
  using Candidates = std::vector<std::shared_ptr<const CompiledSegment>>;

  std::shared_ptr<const CompiledSegment> compile(const Place& place, const Frame& frame);
  void put_first(const Place& place, const std::shared_ptr<const CompiledSegment>& compiled);

  const onnx::Plan& plan_;
  Backend& backend_;
  Counters& counters_;
  Compiler compiler_;
  ToHost to_host_;
  std::mutex compiling_;
  std::mutex mutex_;
  std::map<Place, std::shared_ptr<const Candidates>> candidates_;
};

}  // namespace hotloop::runtime
