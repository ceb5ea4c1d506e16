// The counts that a segment leaves on the device, and the rules for what may be built on them.
// ir/counts.hpp says how a program does without them.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/counts.hpp"
#include "onnx/plan.hpp"

namespace hotloop::onnx {

class Counts {
 public:
  /// Up to `allowance` operations may leave their count on the device.
  explicit Counts(size_t allowance) : allowance_(allowance) {}

  /// Whether the operator's builder is right for a size that may be 0, without being told so.
  static bool suit(const Operation& operation);

  struct Request {
    ir::Value count;  ///< An int64 scalar.
    ir::Dim most;
    bool has_waited;    ///< The host has then learnt a `most` that is close to the count.
    bool follows_list;  ///< The operation works on a list that has a count itself.
  };

  /// The size that stands for an operation's count, unless the host must wait for that.
  std::optional<ir::Dim> keep(const Request& request);

  /// `size` where the Bool scalar `condition` holds, and otherwise 0.
  ir::Dim only_if(const ir::Value& condition, const ir::Dim& size);

  void keep_no_more() { allowance_ = 0; }

  /// Throws DependsOnCount if a node under `result` that is not older than `first_serial` cannot
  /// be padded, or would then cost more than a wait.
  void check(const ir::Value& result, uint64_t first_serial) const;

  size_t kept() const { return kept_; }

  /// Of those, the ones that follow from no other.
  size_t side_by_side() const { return side_by_side_; }

  bool saved_a_wait() const { return !unseen_.empty(); }

  /// By the ids of their leaves.
  const ir::Values& values() const { return values_; }

 private:
  ir::Dim add(const ir::Value& count, const ir::Dim& most, bool is_seen);
  bool is_unseen(const ir::Dim& size) const;

  size_t allowance_;
  size_t kept_ = 0;
  size_t side_by_side_ = 0;
  ir::Values values_;
  std::vector<size_t> unseen_;  ///< The ids of the counts that may be far below their `most`.
};

}  // namespace hotloop::onnx
