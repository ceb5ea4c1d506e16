#include "ir/evaluate.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <unordered_map>

#include "base/fail.hpp"
#include "base/interrupt.hpp"
#include "base/overloaded.hpp"
#include "ir/array_loops.hpp"
#include "ir/composites.hpp"
#include "ir/evaluate_parts.hpp"
#include "ir/scalar_loops.hpp"
#include "ir/shape.hpp"
#include "ir/suppress.hpp"

namespace hotloop::ir {
namespace {

using Tensors = std::span<const Tensor>;

std::byte* bytes_of(const Tensor& tensor) { return static_cast<std::byte*>(tensor.data()); }

void apply_map(const Map& map, Tensors operands, const Tensor& result) {
  std::array<const void*, 3> data{};
  std::ranges::transform(operands, data.begin(), &Tensor::data);
  map_loop(map.op, result.dtype(), operands.back().dtype())(result.data(), data[0], data[1],
                                                            data[2], result.count());
}

void concatenate(const Concat& concat, Tensors parts, const Tensor& result) {
  int64_t rows = 1;
  for (size_t axis = 0; axis < concat.axis; ++axis) rows *= result.shape()[axis];
  const size_t bytes = size_of(result.dtype());
  std::byte* target = bytes_of(result);
  for (const Tensor& part : parts) {
    const int64_t length = part.count() / rows;
    strided_copy(target, part.data(), bytes,
                 {{rows, result.count() / rows, length}, {length, 1, 1}});
    target += length * bytes;
  }
}

void reduce_axes(const Reduce& reduce, const Tensor& source, const Tensor& result) {
  const size_t bytes = size_of(result.dtype());
  if (source.count() == 0) {
    const Scalar identity = identity_of(reduce.combine, result.dtype());
    return strided_copy(result.data(), &identity.bits, bytes, {{result.count(), 1, 0}});
  }
  const int64_t length = source.count() / result.count();
  std::vector<CopyAxis> reduced_last(source.shape().size());
  int64_t source_stride = 1;
  int64_t kept_stride = length;
  int64_t reduced_stride = 1;
  for (size_t axis = reduced_last.size(); axis-- > 0;) {
    const int64_t size = source.shape()[axis];
    int64_t& stride = std::ranges::binary_search(reduce.axes, axis) ? reduced_stride : kept_stride;
    reduced_last[axis] = {size, stride, source_stride};
    stride *= size;
    source_stride *= size;
  }
  const Tensor rows = Tensor::empty(source.dtype(), {result.count(), length});
  strided_copy(rows.data(), source.data(), bytes, reduced_last);
  reduce_loop(reduce.combine, result.dtype())(result.data(), rows.data(), result.count(), length);
}

void suppress_all(Tensors operands, const Tensor& result) {
  const auto floats = [&](size_t operand) { return operands[operand].elements<const float>(); };
  const int64_t classes = result.shape()[1];
  const int64_t most = result.shape()[2];
  const int64_t length = operands[1].shape()[2];
  for (int64_t group = 0; group < result.count() / most; ++group) {
    suppress_boxes(result.elements<int64_t>().subspan(group * most, most),
                   floats(0).data() + group / classes * length * 4,
                   floats(1).subspan(group * length, length), floats(2)[0],
                   operands.size() > 3 ? std::optional(floats(3)[0]) : std::nullopt);
  }
}

bool is_composite(const Primitive& primitive) {
  return std::holds_alternative<PackedMatMul>(primitive) ||
         std::holds_alternative<Append>(primitive);
}

Tensor by_decomposition(const Node& node, Tensors operands, std::span<const int64_t> shape) {
  Values known;
  for (const Tensor& operand : operands) known.push_back(constant(operand));
  const Type type{node.results[0].dtype, shape_of(shape)};
  return evaluate(Values{decomposed(make_node(node.primitive, known, {type}))})[0];
}

class Evaluator {
 public:
  Evaluator(const Values& outputs, Tensors inputs, std::span<const int64_t> symbols)
      : inputs_(inputs), symbols_(symbols.begin(), symbols.end()) {
    const Values nodes = nodes_of(outputs);
    for (const Value& node : nodes) {
      if (const auto* loop = node.as<Loop>()) {
        bodies_[loop->id()];
        symbols_.resize(std::max(symbols_.size(), loop->id() + 1));
      }
    }
    for (const Value& node : nodes) schedule(node.node());
    for (const Value& output : outputs) entries_[&output.node()].kept = true;
    run(top_);
  }

  const Tensor& operator[](const Value& value) const {
    return entries_.at(&value.node()).results.at(value.result());
  }

 private:
  using Body = std::vector<const Node*>;

  struct Entry {
    std::vector<Tensor> results;
    const Body* body = nullptr;
    const Node* last_user = nullptr;
    bool kept = false;  ///< An output, or a value that enters or leaves a loop.
  };

  void schedule(const Node& node) {
    Body* body = &top_;
    for (const size_t loop : node.loops) {
      if (const auto found = bodies_.find(loop); found != bodies_.end()) body = &found->second;
    }
    body->push_back(&node);
    entries_[&node].body = body;
    for (const Value& operand : node.operands) {
      Entry& entry = entries_[&operand.node()];
      entry.last_user = &node;
      entry.kept = entry.kept || entry.body != body;
    }
  }

  void run(const Body& body) {
    for (const Node* node : body) {
      std::vector<Tensor>& results = entries_[node].results;
      if (const auto* loop = std::get_if<Loop>(&node->primitive)) {
        results = run_loop(*loop, *node);
      } else if (!std::holds_alternative<Carried>(node->primitive)) {
        results = {compute(*node)};
      } else if (&body == &top_) {
        results = {(*this)[node->operands[0]]};
      }
      for (const Value& operand : node->operands) {
        Entry& entry = entries_[&operand.node()];
        if (entry.last_user == node && !entry.kept) entry.results.clear();
      }
    }
  }

  std::vector<Tensor> run_loop(const Loop& loop, const Node& node) {
    std::vector<Tensor> results;
    for (size_t i = 0; i < node.results.size(); ++i) {
      results.push_back(i < loop.states ? (*this)[node.operands[i].operand(0)]
                                        : Tensor::empty(node.results[i].dtype, sizes_of(node, i)));
    }
    const int64_t trips = loop.trips.evaluate({symbols_});
    const auto runs = [&](int64_t trip) {
      return loop.is_open ? trip == 0 || Scalar::at(results[0], 0).bits != 0 : trip < trips;
    };
    for (int64_t trip = 0; runs(trip); ++trip) {
      allow_interrupt();
      symbols_[loop.id()] = trip;
      for (size_t i = 0; i < loop.states; ++i) {
        entries_[&node.operands[i].node()].results = {results[i]};
      }
      run(bodies_[loop.id()]);
      for (size_t i = 0; i < results.size(); ++i) {
        const Tensor& value = (*this)[node.operands[loop.states + i]];
        if (i < loop.states) {
          results[i] = value;
        } else {
          std::copy_n(bytes_of(value), value.bytes(), bytes_of(results[i]) + trip * value.bytes());
        }
      }
    }
    return results;
  }

  std::vector<int64_t> sizes_of(const Node& node, size_t result) const {
    return evaluate(node.results[result].shape, {symbols_});
  }

  Tensor compute(const Node& node) const {
    if (const auto* input = std::get_if<Input>(&node.primitive)) {
      ensure(input->index < inputs_.size(), "every input of an evaluated graph is given");
      return inputs_[input->index];
    }
    if (const auto* constant = std::get_if<Constant>(&node.primitive)) return constant->tensor;

    std::vector<int64_t> shape = sizes_of(node, 0);
    if (std::ranges::count(shape, 0) > 0) return Tensor::empty(node.results[0].dtype, shape);
    std::vector<Tensor> operands;
    for (const Value& operand : node.operands) operands.push_back((*this)[operand]);
    if (const auto* reindex = std::get_if<Reindex>(&node.primitive)) {
      return plain::reindex(*reindex, operands, symbols_, std::move(shape));
    }
    if (is_composite(node.primitive)) return by_decomposition(node, operands, shape);
    Tensor result = Tensor::empty(node.results[0].dtype, std::move(shape));
    fill(node.primitive, operands, result);
    return result;
  }

  void fill(const Primitive& primitive, Tensors operands, const Tensor& result) const {
    const int64_t length = result.shape().empty() ? 1 : result.shape().back();
    const int64_t rows = result.count() / length;
    std::visit(
        Overloaded{
            [&](const Iota& iota) { plain::iota(iota, symbols_, result); },
            [&](const Map& map) { apply_map(map, operands, result); },
            [&](const Concat& concat) { concatenate(concat, operands, result); },
            [&](const Reduce& reduce) { reduce_axes(reduce, operands[0], result); },
            [&](const Prefix& prefix) {
              const auto sizes = std::span(result.shape()).subspan(prefix.axis);
              const int64_t each =
                  std::reduce(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
              prefix_loop(prefix.combine, result.dtype())(result.data(), operands[0].data(),
                                                          result.count() / each, sizes[0],
                                                          each / sizes[0]);
            },
            [&](const ArgSort& sort) {
              sort_rows(result.elements<int64_t>().data(), operands[0].data(), operands[0].dtype(),
                        rows, length, sort.descending);
            },
            [&](const Scatter& scatter) {
              std::memcpy(result.data(), operands[0].data(), result.bytes());
              scatter_into(result.data(), result.count(), result.dtype(),
                           operands[1].elements<const int64_t>(), operands[2].data(),
                           operands[2].shape()[1], scatter.combine);
            },
            [&](const Suppress&) { suppress_all(operands, result); },
            [&](const MatMul&) { plain::matmul(operands[0], operands[1], result); },
            [&](const Conv& conv) {
              plain::conv(conv, operands[0], operands[1], symbols_, result);
            },
            [&](const Attention& attention) { plain::attention(attention, operands, result); },
            [](const auto&) { ensure(false, "the evaluator knows every primitive"); },
        },
        primitive);
  }

  Tensors inputs_;
  std::vector<int64_t> symbols_;
  Body top_;
  std::map<size_t, Body> bodies_;  ///< By loop id.
  std::unordered_map<const Node*, Entry> entries_;
};

}  // namespace

void plain::convert(const Tensor& source, const Tensor& target) {
  apply_map({ScalarOp::Cast}, {&source, 1}, target);
}

Tensor plain::converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result = Tensor::empty(dtype, tensor.shape());
  if (tensor.dtype() == DType::Float8E4M3FN && dtype == DType::Float64) {
    std::ranges::transform(tensor.elements<const uint8_t>(), result.elements<double>().begin(),
                           float8_value);
    return result;
  }
  convert(tensor, result);
  return result;
}

std::vector<Tensor> evaluate(const Values& outputs, std::span<const Tensor> inputs,
                             std::span<const int64_t> symbols) {
  const Evaluator evaluator(outputs, inputs, symbols);
  std::vector<Tensor> results;
  for (const Value& output : outputs) results.push_back(evaluator[output]);
  return results;
}

Scalar evaluate(ScalarOp op, DType result, std::span<const Scalar> operands) {
  std::array<const void*, 3> data{};
  std::ranges::transform(operands, data.begin(),
                         [](const Scalar& operand) { return &operand.bits; });
  Scalar value{result};
  map_loop(op, result, operands.back().dtype)(&value.bits, data[0], data[1], data[2], 1);
  return value;
}

}  // namespace hotloop::ir
