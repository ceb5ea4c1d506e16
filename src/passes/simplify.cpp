#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "base/dtype.hpp"
#include "base/fail.hpp"
#include "base/hash.hpp"
#include "ir/evaluate.hpp"
#include "ir/host_scalar.hpp"
#include "ir/match.hpp"
#include "ir/print.hpp"
#include "passes/concats.hpp"
#include "passes/passes.hpp"

namespace hotloop::passes {

using namespace ir;

namespace {

/// Equal for nodes that compute the same thing from the same operands.
std::string identity_of(const Value& x) {
  const Node& node = x.node();
  uint64_t sizes = 0;
  for (const Dim& size : x.shape()) sizes = hash_combine(sizes, size.hash());
  map_dims(node.primitive, [&](const Dim& dim) {
    sizes = hash_combine(sizes, dim.hash());
    return dim;
  });
  std::string key = fmt::format("{} {} {}", str(node.primitive), name_of(x.dtype()), sizes);
  for (const Value& operand : node.operands) {
    key += fmt::format(" {}.{}", operand.node().serial, operand.result());
  }
  if (const auto* literal = x.as<Constant>()) {
    const Tensor& tensor = literal->tensor;
    key += tensor.count() == 1 ? fmt::format("={}", Scalar::at(tensor, 0).bits)
                               : fmt::format("@{}", tensor.data());
  }
  return key;
}

Value fold_scalar(const Value& x) {
  const Node& node = x.node();
  const auto is_literal = [](const Value& operand) { return operand.as<Constant>() != nullptr; };
  if (node.operands.empty() || !node.loops.empty() || node.results.size() != 1 ||
      !count_of(x.shape()).is(1) || !std::ranges::all_of(node.operands, is_literal)) {
    return {};
  }
  bool symbolic = false;
  map_dims(node.primitive, [&](const Dim& dim) {
    symbolic = symbolic || dim.mentions(AtomKind::Symbol);
    return dim;
  });
  return symbolic ? Value() : constant(evaluate({x})[0]);
}

/// Among floats, only -0 can be added with no effect: adding 0 turns -0 into 0.
Value drop_identity(const Value& x) {
  const auto is = [&](size_t operand, double number) {
    const std::optional<Scalar> value = uniform_value(x.operand(operand));
    return value && value->bits == Scalar::of(value->dtype, number).bits;
  };
  switch (x.as<Map>()->op) {
    case ScalarOp::Add: return is(0, -0.0) ? x.operand(1) : is(1, -0.0) ? x.operand(0) : Value();
    case ScalarOp::Subtract: return is(1, 0) ? x.operand(0) : Value();
    case ScalarOp::Multiply: return is(0, 1) ? x.operand(1) : is(1, 1) ? x.operand(0) : Value();
    case ScalarOp::Divide: return is(1, 1) ? x.operand(0) : Value();
    case ScalarOp::Select: return is(0, 1) ? x.operand(1) : is(0, 0) ? x.operand(2) : Value();
    default: return {};
  }
}

/// The elements of `x` as an expression over its axes, if they are modest integers of that kind.
std::optional<Dim> as_expression(const Value& x) {
  constexpr double kModest = 1 << 24;
  if (const auto* numbers = x.as<Iota>()) return numbers->value;
  const std::optional<Scalar> value = uniform_value(x);
  if (!value || value->dtype != DType::Int64 || std::abs(value->to_double()) > kModest)
    return std::nullopt;
  return static_cast<int64_t>(value->bits);
}

/// Shifted and clamped coordinates stay index arithmetic, which kernels do in 32 bits.
Value fold_into_iota(const Value& x) {
  if (x.node().operands.size() != 2) return {};
  const std::optional<Dim> a = as_expression(x.operand(0));
  const std::optional<Dim> b = as_expression(x.operand(1));
  if (!a || !b) return {};
  const auto folded = [&](const Dim& value) {
    return is_within(*a, kSafeTerm) && is_within(*b, kSafeTerm) ? iota(x.shape(), value) : Value();
  };
  switch (x.as<Map>()->op) {
    case ScalarOp::Add: return folded(*a + *b);
    case ScalarOp::Subtract: return folded(*a - *b);
    case ScalarOp::Min: return folded(min(*a, *b));
    case ScalarOp::Max: return folded(max(*a, *b));
    default: return {};
  }
}

class Simplifier {
 public:
  Value operator()(const Value& x) {
    if (const Value simpler = apply_rules(x)) return simpler;
    return known_.try_emplace(identity_of(x), x).first->second;
  }

 private:
  Value apply_rules(const Value& x) {
    if (const Value folded = fold_scalar(x)) return (*this)(folded);
    if (x.as<Reindex>() != nullptr) return compose_views(x);
    if (x.as<Concat>() != nullptr) {
      const Value shorter = with_slices_rejoined(x);
      return shorter ? shorter : as_rolled_view(x);
    }
    if (x.as<Map>() == nullptr) return {};
    if (Value kept = drop_identity(x)) return kept;
    if (const Value numbers = fold_into_iota(x)) return settled(numbers);
    if (Value smaller = compute_before_broadcast(x)) return smaller;
    return multiply_by_reciprocal(x);
  }

  /// A node fresh from a builder, whose own operands are simplified already.
  Value settled(const Value& x) { return x.node().results.size() == 1 ? (*this)(x) : x; }

  Value compose_views(const Value& x) {
    const Values& operands = x.node().operands;
    Shape coordinates = x.as<Reindex>()->coordinates;
    Values indices(operands.begin() + 1, operands.end());
    Shape computed;
    for (const Value& index : indices) {
      if (const std::optional<Dim> expression = as_expression(index))
        computed.push_back(*expression);
    }
    if (computed.size() == indices.size()) {
      coordinates = substitute(coordinates, {}, computed);
      indices.clear();
    }
    const Value composed = reindex(operands[0], x.shape(), coordinates, indices);
    if (composed == operands[0]) return composed;
    return known_.try_emplace(identity_of(composed), composed).first->second;
  }

  Value compute_before_broadcast(const Value& x) {
    Values operands = x.node().operands;
    std::vector<size_t> axes;
    for (size_t axis = 0; axis < x.rank(); ++axis) {
      const auto repeats = [&](const Value& operand) { return is_invariant(operand, axis); };
      if (!x.shape()[axis].is(1) && std::ranges::all_of(operands, repeats)) axes.push_back(axis);
    }
    if (axes.empty() || count_of(x.shape()).is(0)) return {};
    for (Value& operand : operands) operand = settled(first_along(operand, axes));
    const Type type{x.dtype(), operands[0].shape()};
    const Value small = settled(make_node(x.node().primitive, std::move(operands), {type}));
    return settled(broadcast_to(small, x.shape()));
  }

  /// Only under a smooth function, where the last bit cannot tip a rounding or a comparison.
  Value multiply_by_reciprocal(const Value& x) {
    const bool smooth = is_map(x, ScalarOp::Erf) || is_map(x, ScalarOp::Tanh);
    if (!smooth) return {};
    Value quotient = x.operand(0);
    // In a model of halves, it has been rounded and widened again.
    if (is_map(quotient, ScalarOp::Cast) && is_half(quotient.operand(0).dtype()) &&
        is_map(quotient.operand(0), ScalarOp::Cast)) {
      quotient = quotient.operand(0).operand(0);
    }
    if (!is_map(quotient, ScalarOp::Divide) || quotient.dtype() != x.dtype()) return {};
    const std::optional<double> divisor = uniform_real(quotient.operand(1));
    if (!divisor || *divisor < 0x1p-20 || *divisor > 0x1p20) return {};
    return settled(map(x.as<Map>()->op, {quotient.operand(0) * (1 / *divisor)}));
  }

  std::unordered_map<std::string, Value> known_;
};

}  // namespace

Graph simplify(const Graph& graph, const Target& /*target*/) {
  Simplifier simplifier;
  return {graph.inputs, rewrite(graph.outputs, std::ref(simplifier))};
}

}  // namespace hotloop::passes
