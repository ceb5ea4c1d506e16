// RNN, GRU and LSTM, as counted loops. The input of every step is projected by one product before
// the loop, which leaves each step a product with the hidden state and pointwise work.
#include <functional>

#include "base/fail.hpp"
#include "onnx/ops/activation.hpp"
#include "onnx/ops/counted_loop.hpp"
#include "onnx/ops/families.hpp"
#include "onnx/ops/quantization.hpp"

namespace hotloop::onnx {
namespace {

enum Inputs : uint8_t { kX, kW, kR, kBias, kLengths, kFirstState, kPeepholes = 7, kScaleOfW };

/// Whether it is DynamicQuantizeLSTM, whose W and R are transposed bytes.
bool is_quantized(const Context& node) { return node.node().domain == kMicrosoftDomain; }

/// W or R as [directions, gates * hidden, depth].
Value weights_of(const Context& node, size_t index) {
  if (!is_quantized(node)) return node.input(index);
  const Value codes = input_of_rank(node, index, 3);
  const auto parameter = [&](size_t offset) {
    const Value given = node.input(kScaleOfW + 2 * (index - kW) + offset);
    return reshape(given, {codes.size(0), 1, given.rank() == 2 ? codes.size(2) : 1});
  };
  return swap_axes(dequantize(codes, parameter(0), parameter(1)), 1, 2);
}

using Activation = std::function<Value(const Value&)>;

/// The activations of all directions. Each takes the next alpha and beta only if it has one.
std::vector<Activation> activations_of(const Context& node, std::vector<std::string> names,
                                       size_t directions) {
  const size_t count = names.size() * directions;
  if (node.has("activations")) names = node.texts("activations");
  if (names.empty() || (node.has("activations") && names.size() < count)) {
    fail<ModelError>("it needs {} activations, but has {}", count, names.size());
  }
  std::vector<double> alphas = node.reals("activation_alpha");
  std::vector<double> betas = node.reals("activation_beta");
  const auto next_of = [](std::vector<double>& list, std::optional<double> fallback) {
    if (!fallback || list.empty()) return fallback.value_or(0);
    const double first = list.front();
    list.erase(list.begin());
    return first;
  };
  std::vector<Activation> activations;
  for (size_t i = 0; i < count; ++i) {
    const NamedActivation& kind = activation_named(names[i % names.size()]);
    activations.emplace_back([&kind, alpha = next_of(alphas, kind.first),
                              beta = next_of(betas, kind.second)](const Value& x) {
      return kind.apply(x, alpha, beta);
    });
  }
  return activations;
}

/// One direction's share of a node. Halves are widened, so that the state is not rounded each step.
struct Direction {
  const Context& node;
  int64_t index;
  Dim hidden;
  std::span<const Activation> activations;

  Value input(size_t position) const { return widened(take(node.input(position), 0, index)); }

  /// W or R as [depth, gates * hidden].
  Value weights(size_t position) const {
    return swap_axes(widened(take(weights_of(node, position), 0, index)), 0, 1);
  }

  /// `count` gates' worth of the last axis.
  Value gate(const Value& x, int64_t first, int64_t count = 1) const {
    return slice(x, -1, hidden * first, hidden * count);
  }

  Value activate(size_t which, const Value& x) const {
    if (!node.has("clip")) return activations[which](x);
    return activations[which](clamp(x, -node.real("clip"), node.real("clip")));
  }
};

struct Cell {
  int64_t gates;
  size_t states;
  std::vector<std::string> activations;

  /// How many of the gates have a recurrent bias that can be added before the loop.
  int64_t gates_with_plain_bias;

  /// The next states, from the step's projected input, the transposed R and the states.
  Values (*step)(const Direction&, const Value& projected, const Value& r, const Values& states);
};

Values rnn_step(const Direction& cell, const Value& projected, const Value& r,
                const Values& states) {
  return {cell.activate(0, projected + matmul(states[0], r))};
}

Values gru_step(const Direction& cell, const Value& projected, const Value& r,
                const Values& states) {
  const Value& h = states[0];
  const bool linear_first = cell.node.flag("linear_before_reset");
  const Value recurrent = matmul(h, linear_first ? r : cell.gate(r, 0, 2));
  const Value update = cell.activate(0, cell.gate(projected, 0) + cell.gate(recurrent, 0));
  const Value reset = cell.activate(0, cell.gate(projected, 1) + cell.gate(recurrent, 1));
  Value remembered;
  if (linear_first) {
    remembered = cell.gate(recurrent, 2);
    if (cell.node.has_input(kBias)) remembered = remembered + cell.gate(cell.input(kBias), 5);
    remembered = reset * remembered;
  } else {
    remembered = matmul(reset * h, cell.gate(r, 2));
  }
  const Value candidate = cell.activate(1, cell.gate(projected, 2) + remembered);
  return {(1 - update) * candidate + update * h};
}

Values lstm_step(const Direction& cell, const Value& projected, const Value& r,
                 const Values& states) {
  const Value gates = projected + matmul(states[0], r);
  const auto gate = [&](int64_t index, const Value& peeped) {
    const Value x = cell.gate(gates, index);
    if (!cell.node.has_input(kPeepholes)) return cell.activate(0, x);
    return cell.activate(0, x + cell.gate(cell.input(kPeepholes), index) * peeped);
  };
  const Value input = gate(0, states[1]);
  const Value forget = cell.node.flag("input_forget") ? 1 - input : gate(2, states[1]);
  const Value c = forget * states[1] + input * cell.activate(1, cell.gate(gates, 3));
  return {gate(1, c) * cell.activations[2](c), c};
}

void check_shape(const Context& node, size_t index, std::string_view name, const Shape& shape) {
  if (!node.has_input(index)) return;
  if ((index == kW || index == kR ? weights_of(node, index) : node.input(index)).shape() != shape) {
    fail<ModelError>("{} must have shape {}", name, ir::hint_str(shape));
  }
}

class Recurrence {
 public:
  Recurrence(const Context& node, Cell cell)
      : node_(node),
        cell_(std::move(cell)),
        order_(node.choice("direction", {"forward", "reverse", "bidirectional"})),
        batch_first_(node.flag("layout")),
        x_(widened(time_first(node.input(kX)))),
        hidden_(weights_of(node, kR).size(-1).specialize()) {
    if (x_.rank() != 3) fail<ModelError>("X must have three axes");
    if (node.integer("hidden_size", hidden_.constant()) != hidden_.constant()) {
      fail<ModelError>("hidden_size does not agree with the shape of R");
    }
    const Dim& batch = x_.size(1);
    const Dim rows = hidden_ * cell_.gates;
    const Shape state =
        batch_first_ ? Shape{batch, directions(), hidden_} : Shape{directions(), batch, hidden_};
    check_shape(node, kW, "W", {directions(), rows, x_.size(2)});
    check_shape(node, kR, "R", {directions(), rows, hidden_});
    check_shape(node, kBias, "B", {directions(), rows * 2});
    check_shape(node, kLengths, "sequence_lens", {batch});
    check_shape(node, kFirstState, "initial_h", state);
    check_shape(node, kFirstState + 1, "initial_c", state);
    check_shape(node, kPeepholes, "P", {directions(), hidden_ * 3});
  }

  Values build() const {
    const std::vector<Activation> all = activations_of(node_, cell_.activations, directions());
    const size_t each = cell_.activations.size();
    std::vector<Values> outputs(1 + cell_.states);
    for (int64_t index = 0; index < directions(); ++index) {
      const LoopValues values =
          run({node_, index, hidden_, std::span(all).subspan(index * each, each)});
      if (node_.has_output(0)) outputs[0].push_back(values.collected[0]);
      for (size_t i = 0; i < cell_.states; ++i) outputs[1 + i].push_back(values.states[i]);
    }
    const DType dtype = node_.input(kX).dtype();
    Values results(1);
    if (node_.has_output(0)) {
      const Value y = cast(stack(outputs[0], 1), dtype);
      results[0] = batch_first_ ? move_axis(y, 2, 0) : y;
    }
    for (size_t i = 1; i < outputs.size(); ++i) {
      results.push_back(time_first(cast(stack(outputs[i], 0), dtype)));
    }
    return results;
  }

 private:
  int64_t directions() const { return order_ == 2 ? 2 : 1; }
  Value time_first(const Value& x) const { return batch_first_ ? swap_axes(x, 0, 1) : x; }

  Value project(const Direction& direction) const {
    Value projected = matmul(x_, direction.weights(kW));
    if (!node_.has_input(kBias)) return projected;
    const Value bias = direction.input(kBias);
    const int64_t plain = cell_.gates_with_plain_bias;
    const Value recurrent = pad(direction.gate(bias, cell_.gates, plain), {0},
                                {hidden_ * (cell_.gates - plain)}, ir::scalar(x_.dtype(), 0));
    return projected + (direction.gate(bias, 0, cell_.gates) + recurrent);
  }

  Values initial_states(const Direction& direction) const {
    const Shape shape = {x_.size(1), hidden_};
    Values states;
    for (size_t i = 0; i < cell_.states; ++i) {
      const Value given = node_.optional_input(kFirstState + i);
      states.push_back(
          given ? broadcast_to(widened(take(time_first(given), 0, direction.index)), shape)
                : ir::full(shape, x_.dtype(), 0));
    }
    return states;
  }

  /// A row keeps its state, and gives zeros, at the times past its length. Going backwards, that
  /// makes it start from its own end.
  LoopValues run(const Direction& direction) const {
    const bool backwards = order_ == 1 || direction.index == 1;
    const Dim steps = x_.size(0) == 0 ? 0 : x_.size(0);
    const Value projected = project(direction);
    const Value r = direction.weights(kR);
    const auto step = [&](const Dim& iteration, const Values& states) {
      if (steps.is(0)) return LoopValues{states, {states[0]}};
      const Dim time = backwards ? steps - 1 - iteration : iteration;
      LoopValues next{cell_.step(direction, take(projected, 0, time), r, states)};
      Value y = next.states[0];
      if (node_.has_input(kLengths)) {
        const Value lengths = unsqueeze(cast(node_.input(kLengths), DType::Int64), 1);
        const Value active = less(ir::scalar(time), lengths);
        y = where(active, y, ir::scalar(y.dtype(), 0));
        for (size_t i = 0; i < states.size(); ++i) {
          next.states[i] = where(active, next.states[i], states[i]);
        }
      }
      if (node_.has_output(0)) next.collected = {y};
      return next;
    };
    LoopValues values = counted_loop(node_, steps, initial_states(direction), step);
    if (backwards && node_.has_output(0)) values.collected[0] = reversed(values.collected[0], 0);
    return values;
  }

  const Context& node_;
  Cell cell_;
  size_t order_;  ///< Forward, reverse or both.
  bool batch_first_;
  Value x_;
  Dim hidden_;
};

Results rnn(const Context& node) { return Recurrence(node, {1, 1, {"Tanh"}, 1, rnn_step}).build(); }

Results gru(const Context& node) {
  const int64_t plain = node.flag("linear_before_reset") ? 2 : 3;
  return Recurrence(node, {3, 1, {"Sigmoid", "Tanh"}, plain, gru_step}).build();
}

Results lstm(const Context& node) {
  return Recurrence(node, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, 4, lstm_step}).build();
}

constexpr Operator kOperators[] = {
    // ONNX Runtime also quantises the input and each state. Leaving those in floats is more exact.
    {.name = "DynamicQuantizeLSTM",
     .since = 1,
     .build = lstm,
     .attributes =
         "activation_alpha activation_beta activations clip direction hidden_size input_forget",
     .domain = kMicrosoftDomain,
     .unsupported_variant = unsupported_activation},
    {.name = "GRU",
     .since = 7,
     .build = gru,
     .attributes = "activation_alpha activation_beta activations clip direction hidden_size layout "
                   "linear_before_reset",
     .unsupported_variant = unsupported_activation},
    {.name = "LSTM",
     .since = 7,
     .build = lstm,
     .attributes = "activation_alpha activation_beta activations clip direction hidden_size "
                   "input_forget layout",
     .unsupported_variant = unsupported_activation},
    {.name = "RNN",
     .since = 7,
     .build = rnn,
     .attributes = "activation_alpha activation_beta activations clip direction hidden_size layout",
     .unsupported_variant = unsupported_activation},
};

}  // namespace

Family recurrent_operators() { return kOperators; }

}  // namespace hotloop::onnx
