#include "ir/host_value.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/dtype.hpp"
#include "base/fail.hpp"
#include "base/interrupt.hpp"
#include "base/limits.hpp"
#include "ir/build.hpp"
#include "ir/counts.hpp"
#include "ir/dim_parts.hpp"
#include "ir/evaluate.hpp"
#include "ir/host_scalar.hpp"

namespace hotloop::ir {
namespace {

/// The most elements of a tensor that the host computes, and of one that it writes back as iotas.
constexpr int64_t kSmall = 64;
constexpr int64_t kTiny = 16;

/// An expression is evaluated as a tree, so sharing does not make a long computation cheap.
constexpr int64_t kMostCost = 1024;

int64_t width_of(DType dtype) { return static_cast<int64_t>(8 * size_of(dtype)); }

Value scalar_from(const Dim& number, DType dtype) {
  if (number.is_constant()) return scalar(host_element(number.constant(), dtype));
  if (is_integer(dtype) || dtype == DType::Bool) return cast(scalar(number), dtype);
  constexpr std::array kWords = {DType::UInt8, DType::UInt16, DType::UInt32, DType::Int64};
  return bitcast(cast(scalar(number), kWords.at(std::countr_zero(size_of(dtype)))), dtype);
}

Shape numbers_in(const Tensor& tensor) {
  check_host_count(tensor.count());
  Shape numbers;
  for (int64_t i = 0; i < tensor.count(); ++i) {
    numbers.emplace_back(host_number(Scalar::at(tensor, i)));
  }
  return numbers;
}

bool is_evaluable(const Value& x) {
  return x.as<Input>() || x.as<Constant>() || x.as<Iota>() || x.as<Map>() || x.as<Reindex>() ||
         x.as<Concat>() || x.as<Reduce>();
}

/// A short vector of unknown length is usually a shape, and its length the rank of something.
bool may_be_shape(const Value& x) { return x.rank() == 1 && x.size(0).hint() <= kTiny / 2; }

/// Whether the host may compute `x`, if it can compute its operands.
bool is_candidate(const Value& x) {
  const bool is_small = is_constant(x.shape())
                            ? count_of(x.shape()).constant() <= kSmall
                            : is_integer(x.dtype()) && !x.as<Iota>() && may_be_shape(x);
  return is_small && is_evaluable(x) && !has_count(x.shape());
}

/// Calls `learn` on `x` and on whatever `is_known` lacks under it, operands first. It looks under
/// the nodes that `opens` accepts. Recursion would overflow the stack on a long chain.
template <class IsKnown, class Learn>
void learn_upwards(const Value& x, bool (*opens)(const Value&), const IsKnown& is_known,
                   const Learn& learn) {
  for (Values pending = {x}; !pending.empty();) {
    const Value next = pending.back();
    const size_t waiting = pending.size();
    if (!is_known(next) && opens(next)) {
      const Values& operands = next.node().operands;
      std::remove_copy_if(operands.rbegin(), operands.rend(), std::back_inserter(pending),
                          is_known);
    }
    if (pending.size() > waiting) continue;
    if (!is_known(next)) learn(next);
    pending.pop_back();
  }
}

bool follows_from_constants(const Value& x) {
  return std::ranges::all_of(nodes_of({x}), [](const Value& value) {
    bool fixed = !value.as<Input>() && !value.as<Carried>() && is_constant(value.shape());
    map_dims(value.node().primitive, [&](const Dim& dim) {
      fixed &= !dim.mentions(AtomKind::Symbol) && !needs_kernel(dim);
      return dim;
    });
    return fixed;
  });
}

Shape specialized(Shape shape) {
  for (Dim& size : shape) size = size.specialize();
  return shape;
}

/// Works out one node, given the elements of its operands.
class NodeEvaluator {
 public:
  NodeEvaluator(const Value& x, std::vector<const Shape*> operands)
      : x_(x), shape_(specialized(x.shape())), operands_(std::move(operands)) {}

  std::optional<Shape> elements() const {
    check_host_count(count_of(shape_).constant());
    Shape all;
    for (int64_t position = 0; position < count_of(shape_).constant(); ++position) {
      allow_interrupt();
      const std::optional<Dim> number = element(position, unflatten_index(position, shape_));
      if (!number) return std::nullopt;
      all.push_back(*number);
    }
    return all;
  }

 private:
  std::optional<Dim> element(size_t position, const Shape& at) const {
    if (const auto* numbers = x_.as<Iota>()) return numbers->value.substitute(at);
    if (const auto* concat = x_.as<Concat>()) return concatenated(*concat, at);
    if (const auto* reduce = x_.as<Reduce>()) return reduced(*reduce, at);
    if (const auto* view = x_.as<Reindex>()) {
      Shape gathered;
      for (size_t i = 1; i < operands_.size(); ++i) gathered.push_back((*operands_[i])[position]);
      return read(0, substitute(view->coordinates, at, gathered));
    }
    std::vector<HostScalar> scalars;
    for (size_t i = 0; i < operands_.size(); ++i) {
      scalars.push_back({(*operands_[i])[position], x_.operand(i).dtype()});
    }
    return apply_on_host(x_.as<Map>()->op, x_.dtype(), scalars);
  }

  Shape shape_of_operand(size_t operand) const { return specialized(x_.operand(operand).shape()); }

  Dim read(size_t operand, const Shape& at) const {
    return choose_on_host(flatten_index(at, shape_of_operand(operand)), *operands_[operand]);
  }

  Dim concatenated(const Concat& concat, Shape at) const {
    for (size_t part = 0;; ++part) {
      const Dim size = shape_of_operand(part)[concat.axis];
      if (at[concat.axis] < size) return read(part, at);
      at[concat.axis] = at[concat.axis] - size;
    }
  }

  std::optional<Dim> reduced(const Reduce& reduce, Shape at) const {
    const Shape source = shape_of_operand(0);
    const DType dtype = x_.dtype();
    Shape extents;
    for (const size_t axis : reduce.axes) extents.push_back(source[axis]);
    std::optional<Dim> total = host_number(identity_of(reduce.combine, dtype));
    for (int64_t step = 0; step < count_of(extents).constant(); ++step) {
      const Shape inner = unflatten_index(step, extents);
      for (size_t i = 0; i < inner.size(); ++i) at[reduce.axes[i]] = inner[i];
      const std::vector<HostScalar> pair = {{*total, dtype}, {read(0, at), dtype}};
      total = step == 0 ? pair[1].number : apply_on_host(reduce.combine, dtype, pair);
    }
    return total;
  }

  const Value& x_;
  Shape shape_;
  std::vector<const Shape*> operands_;
};

}  // namespace

int64_t host_number(Scalar element) {
  if (element.dtype == DType::Bool) return element.bits != 0 ? 1 : 0;
  const int64_t spare = is_signed_integer(element.dtype) ? 64 - width_of(element.dtype) : 0;
  return static_cast<int64_t>(element.bits << spare) >> spare;
}

Scalar host_element(int64_t number, DType dtype) {
  return {dtype, static_cast<uint64_t>(number) & (UINT64_MAX >> (64 - width_of(dtype)))};
}

Tensor host_tensor(std::span<const int64_t> numbers, DType dtype, std::vector<int64_t> shape) {
  Tensor tensor = Tensor::empty(dtype, std::move(shape));
  const size_t bytes = size_of(dtype);
  for (size_t i = 0; i < numbers.size(); ++i) {
    std::memcpy(static_cast<char*>(tensor.data()) + i * bytes, &numbers[i], bytes);
  }
  return tensor;
}

void check_host_count(int64_t count) {
  if (count <= limits::kMostHostElements) return;
  fail<UnsupportedError>("a shape depends on a tensor of {} elements, and the limit is {}", count,
                         limits::kMostHostElements);
}

Value from_dims(std::span<const Dim> elements, const Shape& shape, DType dtype) {
  if (const Shape numbers(elements.begin(), elements.end()); is_constant(numbers)) {
    return constant(host_tensor(evaluate(numbers, {}), dtype, evaluate(specialized(shape), {})));
  }
  if (std::ranges::all_of(elements, [&](const Dim& other) { return other.same(elements[0]); })) {
    return broadcast_to(scalar_from(elements[0], dtype), shape);
  }
  Values parts;
  for (const Dim& number : elements) parts.push_back(unsqueeze(scalar_from(number, dtype), 0));
  return reshape(concat(parts, 0), shape);
}

bool is_computable_in_kernel(const Dim& dim) {
  bool computable = true;
  dim.visit([&](const Atom& atom) {
    if (atom.kind != AtomKind::Call) return;
    for (const Dim& operand : atom.operands) computable &= !needs_kernel(operand);
  });
  return computable;
}

HostValues::Facts HostValues::facts_about(const Value& x) {
  learn_upwards(
      x, is_candidate, [&](const Value& y) { return facts_.contains(y); },
      [&](const Value& y) { facts_.emplace(y, facts_from_operands(y)); });
  return facts_.at(x);
}

HostValues::Facts HostValues::facts_from_operands(const Value& x) const {
  Facts facts{.reads_inputs = x.as<Input>() != nullptr};
  if (!is_candidate(x)) {
    facts.cost = kMostCost + 1;
  } else {
    for (const Value& operand : x.node().operands) {
      const Facts inner = facts_.at(operand);
      facts.reads_inputs |= inner.reads_inputs;
      facts.cost = x.as<Concat>() ? std::max(facts.cost, inner.cost) : facts.cost + inner.cost;
    }
    if (x.as<Reduce>())
      facts.cost *= std::min(count_of(x.operand(0).shape()).hint(), kMostCost + 1);
    if (!is_constant(x.shape()) && !facts.reads_inputs) facts.cost = kMostCost + 1;
    facts.cost = std::min(facts.cost, kMostCost + 1);
  }
  return facts;
}

const std::optional<Shape>& HostValues::elements_of(const Value& x) {
  learn_upwards(
      x, is_evaluable, [&](const Value& y) { return elements_.contains(y); },
      [&](const Value& y) { elements_.emplace(y, compute(y)); });
  return elements_.at(x);
}

std::optional<Shape> HostValues::compute(const Value& x) {
  if (const auto* fixed = x.as<Constant>()) return numbers_in(fixed->tensor);
  if (const auto* source = x.as<Input>()) {
    specialized(x.shape());
    return read_input_(source->index);
  }
  if (!is_evaluable(x)) return std::nullopt;
  std::vector<const Shape*> operands;
  for (const Value& operand : x.node().operands) {
    const std::optional<Shape>& elements = elements_.at(operand);
    if (!elements) return std::nullopt;
    operands.push_back(&*elements);
  }
  return NodeEvaluator(x, std::move(operands)).elements();
}

std::optional<Shape> HostValues::known(const Value& x) {
  const Facts facts = facts_about(x);
  return facts.cost > kMostCost || facts.reads_inputs ? std::nullopt : elements_of(x);
}

std::optional<Shape> HostValues::demand(const Value& x) {
  if (facts_about(x).cost <= kMostCost) return elements_of(x);
  if (!follows_from_constants(x)) return std::nullopt;
  for (const Value& part : nodes_of({x})) {
    if (!part.as<Constant>()) check_host_count(count_of(part.shape()).constant());
  }
  return numbers_in(evaluate(Values{x}).front());
}

std::optional<Shape> HostValues::insist(const Value& x) {
  std::optional<Shape> elements = demand(x);
  return elements ? elements : elements_of(x);
}

Value HostValues::simplified(const Value& x) {
  const Facts facts = facts_about(x);

  // A comparison with a loop's counter is cheap as it is, and that form tells when the loop ends.
  if (x.dtype() == DType::Bool && !x.node().loops.empty()) return x;
  if (x.as<Constant>() || count_of(x.shape()).constant() > kTiny) return x;
  const std::optional<Shape> elements = known(x);
  if (!elements || !std::ranges::all_of(*elements, is_computable_in_kernel)) return x;

  // A uniform constant stays a broadcast, which costs no memory traffic and is easy to recognise.
  if (uniform_value(x)) return x;
  Value result = from_dims(*elements, x.shape(), x.dtype());
  if (!result.as<Constant>()) facts_[result] = facts;
  elements_[result] = elements;
  return result;
}

}  // namespace hotloop::ir
