#include "ir/match.hpp"
#include "passes/passes.hpp"

namespace hotloop::passes {

using namespace ir;

namespace {

/// The most elements that the results of all iterations may have together.
constexpr int64_t kLargestHoisted = int64_t{1} << 28;

/// The counter of the innermost loop that a view's coordinates mention.
std::optional<Dim> counter_of(const Value& view) {
  std::optional<Dim> counter;
  for (const Dim& coordinate : view.as<Reindex>()->coordinates) {
    coordinate.visit([&](const Atom& atom) {
      if (atom.kind == AtomKind::Iteration && atom.id == view.node().loops.back())
        counter = Dim::of(atom);
    });
  }
  return counter;
}

Value hoist(const Value& x) {
  if (x.as<MatMul>() == nullptr || x.node().loops.empty()) return {};
  const Value& slice = x.operand(0);
  const size_t loop = x.node().loops.back();
  const auto changes = [&](const Value& value) {
    return !value.node().loops.empty() && value.node().loops.back() == loop;
  };
  if (!is_view(slice) || !changes(slice) || changes(slice.operand(0)) || changes(x.operand(1)))
    return {};
  const std::optional<Dim> counter = counter_of(slice);
  if (!counter) return {};
  const Dim& trips = counter->as_atom()->operands[0];
  if (trips * count_of(x.shape()) > kLargestHoisted) return {};

  Shape shape = slice.shape();
  shape.insert(shape.begin(), trips);
  const Shape axes = axes_of(shape);
  Shape coordinates;
  for (const Dim& coordinate : slice.as<Reindex>()->coordinates) {
    coordinates.push_back(coordinate.substitute([&](const Atom& leaf) -> std::optional<Dim> {
      if (leaf.kind == AtomKind::Axis) return axes[leaf.id + 1];
      if (leaf.kind == AtomKind::Iteration && leaf.id == loop) return axes[0];
      return std::nullopt;
    }));
  }
  return take(matmul(reindex(slice.operand(0), shape, coordinates), x.operand(1), *x.as<MatMul>()),
              0, *counter);
}

}  // namespace

Graph hoist_products(const Graph& graph, const Target& /*target*/) {
  return {graph.inputs, rewrite(graph.outputs, hoist)};
}

}  // namespace hotloop::passes
