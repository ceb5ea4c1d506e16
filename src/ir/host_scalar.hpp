// The scalar operations on the Dims of host_value.hpp.
#pragma once

#include <optional>
#include <span>

#include "ir/dim.hpp"
#include "ir/scalar_op.hpp"

namespace hotloop::ir {

/// Sums and differences of two numbers up to this cannot overflow.
inline constexpr int64_t kSafeTerm = int64_t{1} << 61;

/// Asks whether `dim` is in [-limit, limit]. Coordinates and loop counters are taken at 0, since
/// they cannot count far enough to matter.
bool is_within(const Dim& dim, int64_t limit);

struct HostScalar {
  Dim number;
  DType dtype;
};

/// A polynomial where one says it, and otherwise a host function. Gives nothing for an index that
/// may be out of range, since only a run can report that.
std::optional<Dim> apply_on_host(ScalarOp op, DType result, std::span<const HostScalar> operands);

/// `choices[position]`, for a position that is in range.
Dim choose_on_host(const Dim& position, const Shape& choices);

}  // namespace hotloop::ir
