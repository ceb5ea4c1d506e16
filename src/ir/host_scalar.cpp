#include "ir/host_scalar.hpp"

#include <algorithm>
#include <array>

#include "base/dtype.hpp"
#include "ir/dim_parts.hpp"
#include "ir/evaluate.hpp"
#include "ir/host_value.hpp"

namespace hotloop::ir {
namespace {

// A call's tag has a byte each for the operation, the result's type and the operands' types.
constexpr uint64_t kChooseTag = UINT64_MAX;

/// Products of numbers up to this cannot overflow.
constexpr int64_t kSafeFactor = int64_t{1} << 31;

int64_t call_scalar_op(uint64_t tag, std::span<const int64_t> arguments) {
  const auto byte = [&](size_t position) { return static_cast<uint8_t>(tag >> (8 * position)); };
  std::array<Scalar, 3> operands;
  for (size_t i = 0; i < arguments.size(); ++i) {
    operands.at(i) = host_element(arguments[i], DType{byte(2 + i)});
  }
  return host_number(
      evaluate(ScalarOp{byte(0)}, DType{byte(1)}, std::span(operands).first(arguments.size())));
}

int64_t call_choose(uint64_t /*tag*/, std::span<const int64_t> arguments) {
  return arguments[std::clamp<int64_t>(arguments[0], 0, std::ssize(arguments) - 2) + 1];
}

Dim as_call(ScalarOp op, DType result, std::span<const HostScalar> operands) {
  uint64_t tag = static_cast<uint64_t>(op) | static_cast<uint64_t>(result) << 8;
  Shape arguments;
  for (const HostScalar& operand : operands) {
    tag |= static_cast<uint64_t>(operand.dtype) << (8 * (2 + arguments.size()));
    arguments.push_back(operand.number);
  }
  return Dim::call(call_scalar_op, tag, std::move(arguments));
}

bool is_polynomial_type(DType dtype) {
  return dtype == DType::Int64 || dtype == DType::Int32 || dtype == DType::Bool;
}

/// Whether `a <= b`, in every iteration of any loop. It may say no when it cannot tell.
bool always_at_most(const Dim& a, const Dim& b) {
  if (proven_at_most(a, b)) return true;
  const Dim excess = a - b;
  if (!excess.mentions(AtomKind::Iteration)) return a <= b;
  const std::optional<Dim> most = upper_bound(excess);
  return most && !most->mentions(AtomKind::Iteration) && *most <= 0;
}

/// 1 or 0.
Dim is_at_most(const HostScalar& a, const HostScalar& b) {
  if (proven_at_most(a.number, b.number)) return 1;
  if (proven_below(b.number, a.number)) return 0;

  // A kernel cannot call the host, so what only a kernel knows is compared with min and max.
  const auto safe = [](const Dim& x) { return min(max(x, -kSafeTerm), kSafeTerm); };
  const bool counts = needs_kernel(a.number) || needs_kernel(b.number);
  const Dim truth = counts ? safe(b.number) - safe(a.number) + 1
                           : as_call(ScalarOp::LessEqual, DType::Bool, std::array{a, b});
  return min(max(truth, 0), 1);
}

double magnitude_of(const Dim& dim) {
  const Range range = range_of(dim);
  return std::max(-static_cast<double>(range.lowest), static_cast<double>(range.highest));
}

/// A quotient of a quotient is simplified to one, by the product of their divisors.
bool has_safe_divisors(const Dim& dim) {
  bool safe = true;
  dim.visit([&](const Atom& atom) {
    if (atom.kind == AtomKind::FloorDiv) safe = safe && is_within(atom.operands[1], kSafeFactor);
  });
  return safe;
}

/// Proofs about a polynomial take it that it does not wrap, as the model's own arithmetic may.
bool may_wrap(ScalarOp op, std::span<const HostScalar> operands) {
  const Dim& a = operands.front().number;
  const Dim& b = operands.back().number;
  switch (op) {
    case ScalarOp::Min:
    case ScalarOp::Max:
    case ScalarOp::Cast:
    case ScalarOp::Equal:
    case ScalarOp::Less:
    case ScalarOp::LessEqual: return false;
    case ScalarOp::Multiply:
      if (magnitude_of(a) * magnitude_of(b) <= kSafeTerm) return false;
      return !is_within(a, kSafeFactor) || !is_within(b, kSafeFactor);
    case ScalarOp::Divide:
      if (!is_within(b, kSafeFactor) || !has_safe_divisors(a)) return true;
      [[fallthrough]];
    default:
      return std::ranges::any_of(operands, [](const HostScalar& operand) {
        return !is_within(operand.number, kSafeTerm);
      });
  }
}

std::optional<Dim> as_polynomial(ScalarOp op, DType result, std::span<const HostScalar> operands) {
  const Dim& a = operands.front().number;
  const Dim& b = operands.back().number;
  const bool logical = operands.back().dtype == DType::Bool;
  const auto at_most = [&](size_t i, size_t j) { return is_at_most(operands[i], operands[j]); };
  const auto divides_plainly = [&] { return always_at_most(0, a) && always_at_most(1, b); };
  switch (op) {
    case ScalarOp::Negate: return -a;
    case ScalarOp::Abs: return max(a, -a);
    case ScalarOp::Add: return a + b;
    case ScalarOp::Subtract: return a - b;
    case ScalarOp::Multiply: return a * b;
    case ScalarOp::Min: return min(a, b);
    case ScalarOp::Max: return max(a, b);
    case ScalarOp::LessEqual: return at_most(0, 1);
    case ScalarOp::Less: return 1 - at_most(1, 0);
    case ScalarOp::Equal: return min(at_most(0, 1), at_most(1, 0));
    case ScalarOp::Not: return logical ? 1 - a : -1 - a;
    case ScalarOp::Select: return b + a * (operands[1].number - b);
    case ScalarOp::Divide: return divides_plainly() ? std::optional(floor_div(a, b)) : std::nullopt;
    case ScalarOp::Remainder: return divides_plainly() ? std::optional(mod(a, b)) : std::nullopt;
    case ScalarOp::And: return logical ? std::optional(min(a, b)) : std::nullopt;
    case ScalarOp::Or: return logical ? std::optional(max(a, b)) : std::nullopt;
    case ScalarOp::Cast: {
      if (result != DType::Bool) return a;
      const HostScalar zero{0, operands[0].dtype};
      return 1 - min(is_at_most(operands[0], zero), is_at_most(zero, operands[0]));
    }
    default: return std::nullopt;
  }
}

}  // namespace

bool is_within(const Dim& dim, int64_t limit) {
  const Dim start = !varies(dim) ? dim : dim.substitute([](const Atom& leaf) -> std::optional<Dim> {
    return leaf.kind == AtomKind::Symbol ? std::nullopt : std::optional<Dim>(0);
  });
  return -limit <= start && start <= limit;
}

std::optional<Dim> apply_on_host(ScalarOp op, DType result, std::span<const HostScalar> operands) {
  const Dim& first = operands[0].number;
  if (op == ScalarOp::CheckIndex) {
    const Dim& size = operands[1].number;
    if (always_at_most(0, first) && always_at_most(first, size - 1)) return first;
    if (always_at_most(first, -1) && always_at_most(-size, first)) return first + size;
    return std::nullopt;
  }
  if (op == ScalarOp::Select && first.is_constant()) return operands[first.is(0) ? 2 : 1].number;

  bool is_constant = true;
  bool is_polynomial = is_polynomial_type(result);
  for (const HostScalar& operand : operands) {
    is_constant &= operand.number.is_constant();
    is_polynomial &= is_polynomial_type(operand.dtype);
  }
  if (is_polynomial && !is_constant && !may_wrap(op, operands)) {
    std::optional<Dim> exact = as_polynomial(op, result, operands);
    const auto fits = [&] {
      return always_at_most(INT32_MIN, *exact) && always_at_most(*exact, INT32_MAX);
    };
    if (exact && (result != DType::Int32 || fits())) return exact;
  }
  return as_call(op, result, operands);
}

Dim choose_on_host(const Dim& position, const Shape& choices) {
  if (position.is_constant()) return choices.at(position.constant());
  Shape arguments = {position};
  arguments.insert(arguments.end(), choices.begin(), choices.end());
  return Dim::call(call_choose, kChooseTag, std::move(arguments));
}

}  // namespace hotloop::ir
