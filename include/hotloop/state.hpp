// A model's inputs that carry on from one call to the next, and stay on the device in between.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "hotloop/session.hpp"

namespace hotloop {

struct StateOptions {
  /// For each of these inputs, the output that it takes in the next call. By default each input
  /// "past..." takes the output "present..." that matches it after the first ".", or else "_".
  std::optional<Links> links = {};

  /// First values, which are copied. The default is zeros, with the growing axis empty and the
  /// other free axes as the first feed implies.
  NamedTensors initial = {};

  /// The room to reserve along the growing axis; 0 picks a size. A state that outgrows it doubles.
  int64_t capacity = 0;
};

/// Made by Session::state. A session may have many, each used by one thread at a time.
///
/// The growing axis of a link is the one that the model appends along. A call that fails leaves the
/// state as it was, unless it had overwritten entries: then all but `reset` raise an InputError.
class State {
 public:
  State(State&&) noexcept;
  State& operator=(State&&) noexcept;
  ~State();

  const Links& links() const;

  /// As Session::run, but it takes only the inputs that are not linked, and returns only such
  /// outputs.
  NamedTensors run(const NamedTensors& feed, std::optional<Memory> results = {});
  NamedData run_data(const NamedData& feed, std::optional<Memory> results = {});

  /// A host copy of a linked input's present value, at its true length.
  Tensor get(const std::string& name);

  /// Keeps the first `length` positions of every growing axis.
  void truncate(int64_t length);

  /// Keeps or repeats these rows of the batch, as beam search does.
  void select(std::span<const int64_t> rows);

  /// Goes back to the first values.
  void reset();

 private:
  friend class Session;
  class Core;
  explicit State(std::unique_ptr<Core> core);

  std::unique_ptr<Core> core_;
};

}  // namespace hotloop
