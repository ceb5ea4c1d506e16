#include "ir/verify.hpp"

#include <algorithm>

#include "base/environment.hpp"
#include "base/fail.hpp"
#include "ir/shape.hpp"

namespace hotloop::ir {
namespace {

using Sizes = std::vector<int64_t>;

Sizes sizes_of(const Shape& shape) {
  Sizes sizes;
  for (const Dim& size : shape) sizes.push_back(size.hint());
  return sizes;
}

Sizes sizes_of(const Value& x) { return sizes_of(x.shape()); }

bool are_alike(const Type& a, const Type& b) {
  return a.dtype == b.dtype && sizes_of(a.shape) == sizes_of(b.shape);
}

/// The rules of each primitive, for one node.
class NodeRules {
 public:
  NodeRules(const Graph& graph, const Value& x, std::string_view stage)
      : graph_(graph), x_(x), operands_(x.node().operands), stage_(stage) {}

  void operator()(const Input& input) const {
    require(input.index < graph_.inputs.size() && are_alike(graph_.inputs[input.index], x_.type()),
            "an input has the type that the graph gives it");
  }

  void operator()(const Constant& constant) const {
    require(are_alike({constant.tensor.dtype(), shape_of(constant.tensor.shape())}, x_.type()),
            "a constant has its tensor's type");
  }

  void operator()(const Iota& iota) const {
    require(x_.dtype() == DType::Int64 && is_in_scope(iota.value),
            "an iota is int64, over its axes");
  }

  void operator()(const Map& /*map*/) const {
    require(!operands_.empty() && have_own_shape(0), "a map's operands have its shape");
  }

  void operator()(const Reindex& reindex) const {
    require(!operands_.empty() && operands_[0].dtype() == x_.dtype() &&
                reindex.coordinates.size() == operands_[0].rank(),
            "a reindex has its source's dtype, and a coordinate for each of its axes");
    require(have_own_shape(1), "gathered coordinates have the result's shape");
    for (const Dim& coordinate : reindex.coordinates) {
      require(is_in_scope(coordinate), "coordinates name only the result's axes and the operands");
    }
  }

  void operator()(const Concat& concat) const {
    require(concat.axis < x_.rank(), "a concat's axis exists");
    int64_t total = 0;
    for (const Value& part : operands_) {
      Sizes sizes = sizes_of(part);
      require(part.dtype() == x_.dtype() && sizes.size() == x_.rank(), "parts are of one kind");
      total += std::exchange(sizes[concat.axis], x_.shape()[concat.axis].hint());
      require(sizes == sizes_of(x_), "parts differ only along the axis");
    }
    require(total == x_.shape()[concat.axis].hint(), "parts fill the result");
  }

  void operator()(const Reduce& reduce) const {
    require(operands_.size() == 1 && std::ranges::is_sorted(reduce.axes), "reduced axes ascend");
    Sizes sizes = sizes_of(operands_[0]);
    for (const size_t axis : reduce.axes) {
      require(axis < sizes.size(), "reduced axes exist");
      sizes[axis] = 1;
    }
    require(sizes == sizes_of(x_), "reduced axes stay, with size 1");
  }

  void operator()(const Scatter& /*scatter*/) const {
    require(operands_.size() == 3 && are_alike(operands_[0].type(), x_.type()) &&
                operands_[1].rank() == 1 && operands_[2].rank() == 2 &&
                sizes_of(operands_[1])[0] == sizes_of(operands_[2])[0],
            "a scatter has its base's type, and a position for each row of updates");
  }

  void operator()(const Suppress& /*suppress*/) const {
    require(operands_.size() >= 3 && operands_[1].rank() == 3 &&
                sizes_of(operands_[0]) == Sizes{x_.size(0).hint(), operands_[1].size(2).hint(), 4},
            "a suppression has a box for each of a class's scores");
  }

  void operator()(const MatMul& /*product*/) const {
    require(operands_.size() == 2 && x_.rank() >= 2, "a matmul has two matrices");
    Sizes left = sizes_of(x_);
    Sizes right = left;
    left.back() = right[x_.rank() - 2] = operands_[0].size(-1).hint();
    require(left == sizes_of(operands_[0]) && right == sizes_of(operands_[1]),
            "a matmul's operands have its batch, and one depth");
  }

  void operator()(const PackedMatMul& packed) const {
    require(operands_.size() >= 3 && x_.rank() == 2, "a packed matmul has codes and scales");
    const int64_t depth = operands_[0].size(1).hint();
    const int64_t columns = x_.size(1).hint();
    require(sizes_of(operands_[1]) == Sizes{columns, depth * packed.bits / 8} &&
                sizes_of(operands_[2]) == Sizes{columns, depth / packed.block},
            "packed weights have a code for each place in the depth, and a scale for each block");
  }

  void operator()(const Append& append) const {
    require(operands_.size() == 3 && sizes_of(operands_[1]) == sizes_of(operands_[2]),
            "an append has a start for each element of its rows");
    require(!append.in_place ||
                (operands_[0].as<Input>() != nullptr && are_alike(operands_[0].type(), x_.type())),
            "what is updated in place is an input, and keeps its type");
  }

  void operator()(const Conv& conv) const {
    require(operands_.size() == 2 && operands_[0].rank() == x_.rank() &&
                operands_[1].rank() == x_.rank() && conv.pads.size() + 2 == x_.rank(),
            "a convolution's operands have its rank");
    require(operands_[0].size(1).hint() == operands_[1].size(1).hint() * conv.groups &&
                operands_[1].size(0).hint() == x_.size(1).hint(),
            "a convolution's weights fit its channels and its filters");
  }

  void operator()(const Attention& attention) const {
    const size_t masks = (attention.has_bias ? 1 : 0) + (attention.has_ends ? 1 : 0);
    require(operands_.size() == 3 + masks &&
                operands_[0].size(-1).hint() == operands_[1].size(-1).hint() &&
                operands_[1].size(-2).hint() == operands_[2].size(-2).hint(),
            "keys are as wide as the queries, and as many as the values");
  }

  void operator()(const Loop& loop) const {
    require(operands_.size() == loop.states + x_.node().results.size() &&
                operands_.size() >= 2 * loop.states,
            "a loop has an operand for each state and each result");
    require(!loop.is_open || (operands_.size() == 2 * loop.states && operands_[0].rank() == 0 &&
                              operands_[0].dtype() == DType::Bool),
            "an open loop has only states, and the first is its condition");
    for (size_t state = 0; state < loop.states; ++state) {
      const auto* carried = operands_[state].as<Carried>();
      require(carried != nullptr && carried->loop == loop.id() &&
                  are_alike(operands_[state].type(), operands_[loop.states + state].type()),
              "a loop's states are its own, and keep their types");
    }
  }

  /// Prefix, ArgSort and Carried.
  void operator()(const auto& /*primitive*/) const {
    require(operands_.size() == 1 && have_own_shape(0), "it has its one operand's shape");
  }

 private:
  void require(bool holds, const char* rule) const {
    if (holds) return;
    const Origin& origin = x_.node().origin;
    fail<Error>("internal error: after {}, at node \"{}\", expected that {}; please report this",
                stage_, origin ? *origin : "", rule);
  }

  bool have_own_shape(size_t first) const {
    return std::ranges::all_of(std::span(operands_).subspan(first), [&](const Value& operand) {
      return sizes_of(operand) == sizes_of(x_);
    });
  }

  bool is_in_scope(const Dim& expression) const {
    bool holds = true;
    expression.visit([&](const Atom& atom) {
      if (atom.kind == AtomKind::Axis) holds &= atom.id < x_.rank();
      if (atom.kind == AtomKind::Gathered) holds &= atom.id + 1 < operands_.size();
    });
    return holds;
  }

  const Graph& graph_;
  const Value& x_;
  const Values& operands_;
  std::string_view stage_;
};

}  // namespace

bool is_verifying() { return is_switched_on("HOTLOOP_VERIFY"); }

void verify(const Graph& graph, std::string_view stage) {
  for (const Value& x : nodes_of(graph.outputs)) {
    std::visit(NodeRules(graph, x, stage), x.node().primitive);
  }
  if (std::ranges::any_of(graph.outputs, [](const Value& x) { return !x.node().loops.empty(); })) {
    fail<Error>("internal error: after {}, an output lies inside a loop; please report this",
                stage);
  }
}

void verify(const Graph& graph, const Graph& before, std::string_view stage) {
  verify(graph, stage);
  if (!std::ranges::equal(graph.outputs, before.outputs, are_alike, &Value::type, &Value::type)) {
    fail<Error>("internal error: {} changed the types of the outputs; please report this", stage);
  }
}

}  // namespace hotloop::ir
