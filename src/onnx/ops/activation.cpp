// Activation functions. Halves are computed in float32 and rounded once.
#include "onnx/ops/activation.hpp"

#include <algorithm>
#include <cctype>
#include <numbers>

#include "onnx/ops/common.hpp"
#include "onnx/ops/families.hpp"

namespace hotloop::onnx {
namespace {

constexpr double kSeluAlpha = 1.67326319217681884765625;
constexpr double kSeluGamma = 1.05070102214813232421875;

Value leaky(const Value& x, const Operand& slope) { return where(less(x, 0), x * slope, x); }

Value exponential_linear(const Value& x, double alpha) {
  return where(less(x, 0), alpha * map(ScalarOp::Expm1, {x}), x);
}

Value hard_step(const Value& x, double alpha, double beta) { return clamp(alpha * x + beta, 0, 1); }
Value hard_gate(const Value& x) { return x * hard_step(x, 1.0 / 6, 0.5); }
Value threshold(const Value& x, double alpha) { return select(less(alpha, x), x, 0); }
Value soft_plus(const Value& x) { return maximum(x, 0) + map(ScalarOp::Log1p, {exp(-abs(x))}); }
Value soft_sign(const Value& x) { return x / (1 + abs(x)); }
Value gate(const Value& x, double alpha) { return x * sigmoid(alpha == 1 ? x : alpha * x); }

Value exact_gelu(const Value& x) {
  return 0.5 * x * (1 + map(ScalarOp::Erf, {x * (1 / std::numbers::sqrt2)}));
}

using Formula = Value (*)(const Context& node, const Value& x);

template <Formula kFormula>
Results activation(const Context& node) {
  const Value x = node.input(0);
  return cast(kFormula(node, as_real(x)), x.dtype());
}

/// The activation of the first input, times the second.
template <Formula kFormula>
Value gated(const Context& node, const Value& x) {
  return kFormula(node, x) * as_real(node.input(1));
}

/// The activation of the first input plus a bias along its last axis.
template <Value (*kFunction)(const Value&)>
Value biased(const Context& node, const Value& x) {
  return kFunction(plus_optional(x, optional_of_shape(node, 1, {x.size(-1)})));
}

/// The first half of each row, times the GELU of the second.
Value split_gelu(const Value& x) {
  const Dim half = divided(x.size(-1), 2);
  return slice(x, -1, 0, half) * exact_gelu(slice(x, -1, half, half));
}

Value bias_add(const Context& node, const Value& x) {
  require(node.has_input(1) && node.has_input(2), "it needs a bias and a skip");
  return x + as_real(optional_of_shape(node, 1, {x.size(-1)})) +
         as_real(optional_of_shape(node, 2, x.shape()));
}

Results relu(const Context& node) { return maximum(node.input(0), 0); }
Results prelu(const Context& node) { return leaky(node.input(0), node.input(1)); }

Value leaky_relu(const Context& node, const Value& x) { return leaky(x, node.real("alpha", 0.01)); }

Value elu(const Context& node, const Value& x) {
  return exponential_linear(x, node.real("alpha", 1));
}

Value selu(const Context& node, const Value& x) {
  return node.real("gamma", kSeluGamma) * exponential_linear(x, node.real("alpha", kSeluAlpha));
}

Value celu(const Context& node, const Value& x) {
  const double alpha = node.real("alpha", 1);
  return where(less(x, 0), alpha * map(ScalarOp::Expm1, {x / alpha}), x);
}

Value thresholded_relu(const Context& node, const Value& x) {
  return threshold(x, node.real("alpha", 1));
}

Value hard_sigmoid(const Context& node, const Value& x) {
  return hard_step(x, node.real("alpha", 0.2), node.real("beta", 0.5));
}

Value hard_swish(const Context& /*node*/, const Value& x) { return hard_gate(x); }
Value softplus(const Context& /*node*/, const Value& x) { return soft_plus(x); }
Value softsign(const Context& /*node*/, const Value& x) { return soft_sign(x); }
Value mish(const Context& /*node*/, const Value& x) { return x * tanh(soft_plus(x)); }
Value swish(const Context& node, const Value& x) { return gate(x, node.real("alpha", 1)); }
Value quick_gelu(const Context& node, const Value& x) { return gate(x, node.real("alpha", 1.702)); }

Value gelu(const Context& node, const Value& x) {
  return node.choice("approximate", {"none", "tanh"}) == 0 ? exact_gelu(x) : tanh_gelu(x);
}

Value shrink(const Context& node, const Value& x) {
  const double bias = node.real("bias", 0);
  const double limit = node.real("lambd", 0.5);
  return where(less(x, -limit), x + bias, select(less(limit, x), x - bias, 0));
}

Value scaled_tanh(const Context& node, const Value& x) {
  return node.real("alpha") * tanh(node.real("beta") * x);
}

Value parametric_softplus(const Context& node, const Value& x) {
  return node.real("alpha") * soft_plus(node.real("beta") * x);
}

constexpr Operator kOperators[] = {
    {"Celu", 12, activation<celu>, "alpha"},
    {"Elu", 6, activation<elu>, "alpha"},
    {"GeGLU", 29, activation<gated<gelu>>, "approximate"},
    {"Gelu", 20, activation<gelu>, "approximate"},
    {"HardSigmoid", 6, activation<hard_sigmoid>, "alpha beta"},
    {"HardSwish", 14, activation<hard_swish>},
    {"LeakyRelu", 6, activation<leaky_relu>, "alpha"},
    {"Mish", 18, activation<mish>},
    {"PRelu", 7, prelu},
    {"ParametricSoftplus", 1, activation<parametric_softplus>, "alpha beta"},
    {"Relu", 6, relu},
    {"ScaledTanh", 1, activation<scaled_tanh>, "alpha beta"},
    {"Selu", 6, activation<selu>, "alpha gamma"},
    {"Shrink", 9, activation<shrink>, "bias lambd"},
    {"Softplus", 1, activation<softplus>},
    {"Softsign", 1, activation<softsign>},
    {"SwiGLU", 28, activation<gated<swish>>, "alpha"},
    {"Swish", 24, activation<swish>, "alpha"},
    {"ThresholdedRelu", 1, activation<thresholded_relu>, "alpha"},
    {"BiasAdd", 1, activation<bias_add>, "", kMicrosoftDomain},
    {"BiasGelu", 1, activation<biased<exact_gelu>>, "", kMicrosoftDomain},
    {"BiasSplitGelu", 1, activation<biased<split_gelu>>, "", kMicrosoftDomain},
    {"FastGelu", 1, activation<biased<tanh_gelu>>, "", kMicrosoftDomain},
    {"Gelu", 1, activation<gelu>, "", kMicrosoftDomain},
    {"QuickGelu", 1, activation<quick_gelu>, "alpha", kMicrosoftDomain},
};

constexpr NamedActivation kNamed[] = {
    {"Affine", [](const Value& x, double a, double b) { return a * x + b; }, 1, 0},
    {"Clip", [](const Value& x, double a, double b) { return clamp(x, a, b); }, -kInfinity,
     kInfinity},
    {"Elu", [](const Value& x, double a, double) { return exponential_linear(x, a); }, 1},
    {"HardSigmoid", hard_step, 0.2, 0.5},
    {"HardSwish", [](const Value& x, double, double) { return hard_gate(x); }},
    {"LeakyRelu", [](const Value& x, double a, double) { return leaky(x, a); }, 0.01},
    {"ParametricSoftplus", [](const Value& x, double a, double b) { return a * soft_plus(b * x); },
     1, 1},
    {"Relu", [](const Value& x, double, double) { return maximum(x, 0); }},
    {"ScaledTanh", [](const Value& x, double a, double b) { return a * tanh(b * x); }, 1, 1},
    {"Selu", [](const Value& x, double a, double b) { return b * exponential_linear(x, a); },
     kSeluAlpha, kSeluGamma},
    {"Sigmoid", [](const Value& x, double, double) { return sigmoid(x); }},
    {"Softplus", [](const Value& x, double, double) { return soft_plus(x); }},
    {"Softsign", [](const Value& x, double, double) { return soft_sign(x); }},
    {"Tanh", [](const Value& x, double, double) { return tanh(x); }},
    {"ThresholdedRelu", [](const Value& x, double a, double) { return threshold(x, a); }, 1},
};

const NamedActivation* find_named(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  const auto* found = std::ranges::find_if(kNamed, [&](const NamedActivation& entry) {
    return std::ranges::equal(entry.name, name, {}, lower, lower);
  });
  return found != std::end(kNamed) ? found : nullptr;
}

}  // namespace

Value tanh_gelu(const Value& x) {
  constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return 0.5 * x * (1 + tanh(kScale * (x + 0.044715 * power(x, 3))));
}

const NamedActivation& activation_named(std::string_view name) {
  const NamedActivation* found = find_named(name);
  ensure(found != nullptr, "an unknown activation is refused at load");
  return *found;
}

std::string unsupported_activation(const Node& node) {
  auto names = node.value_or<std::vector<std::string>>("activations", {});
  if (const auto name = node.value_or<std::string>("activation", ""); !name.empty())
    names.push_back(name);
  for (const std::string& name : names) {
    if (find_named(name) == nullptr) return fmt::format("the activation \"{}\"", name);
  }
  return "";
}

Value fused_activation(const Context& node, const Value& x, std::optional<double> first,
                       std::optional<double> second) {
  const std::string name = node.text("activation", "");
  if (name.empty()) return x;
  const NamedActivation& kind = activation_named(name);
  return kind.apply(x, first.value_or(kind.first.value_or(0)),
                    second.value_or(kind.second.value_or(0)));
}

Family activation_operators() { return kOperators; }

}  // namespace hotloop::onnx
