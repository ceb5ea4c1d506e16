#include "ir/build.hpp"
#include "passes/passes.hpp"

namespace hotloop::passes {

using namespace ir;

Graph legalize_prefixes(const Graph& graph, const Target& target) {
  if (target.wide_prefixes) return graph;
  return {graph.inputs, rewrite(graph.outputs, [](const Value& x) -> Value {
            const auto* running = x.as<Prefix>();
            if (running == nullptr || running->axis + 1 == x.rank()) return {};
            const auto axis = static_cast<int64_t>(running->axis);
            const Value rows = swap_axes(x.operand(0), axis, -1);
            return swap_axes(prefix(running->combine, rows, -1), axis, -1);
          })};
}

}  // namespace hotloop::passes
