#include "ir/print.hpp"

#include <unordered_map>

#include "base/fail.hpp"
#include "base/overloaded.hpp"
#include "ir/shape.hpp"

namespace hotloop::ir {

std::string str(const Primitive& primitive) {
  const auto name = [](ScalarOp op) { return facts_of(op).function; };
  return std::visit(
      Overloaded{
          [](const Input& input) { return fmt::format("input {}", input.index); },
          [](const Constant& fixed) {
            return std::string(fixed.stays_packed ? "packed constant" : "constant");
          },
          [](const Iota& iota) { return "iota " + iota.value.str(); },
          [&](const Map& map) { return std::string(name(map.op)); },
          [](const Reindex& view) { return "reindex " + str(view.coordinates); },
          [](const Concat& concat) { return fmt::format("concat {}", concat.axis); },
          [&](const Reduce& reduce) {
            return fmt::format("reduce {} {}", name(reduce.combine),
                               str(Shape(reduce.axes.begin(), reduce.axes.end())));
          },
          [&](const Prefix& prefix) {
            return fmt::format("prefix {} {}", name(prefix.combine), prefix.axis);
          },
          [](const ArgSort& sort) {
            return fmt::format("arg_sort descending={}", sort.descending);
          },
          [&](const Scatter& scatter) {
            return fmt::format("scatter {}", scatter.combine ? name(*scatter.combine) : "put");
          },
          [](const Suppress&) { return std::string("suppress"); },
          [](const Append& append) {
            return fmt::format("append {}{}{}{}", append.axis, append.wraps ? " wraps" : "",
                               append.clears ? " clears" : "", append.in_place ? " in place" : "");
          },
          [](const MatMul& how) { return std::string(how.exact ? "exact matmul" : "matmul"); },
          [](const PackedMatMul& packed) {
            return fmt::format("packed_matmul bits={} block={}", packed.bits, packed.block);
          },
          [](const Conv& conv) {
            return fmt::format("conv strides={} dilations={} pads={} groups={}",
                               str(shape_of(conv.strides)), str(shape_of(conv.dilations)),
                               str(conv.pads), conv.groups);
          },
          [](const Attention& attention) {
            return fmt::format("attention {}{}{}", attention.scale,
                               attention.has_bias ? " bias" : "",
                               attention.has_ends ? " ends" : "");
          },
          [](const Carried& state) {
            return fmt::format("carried t{} {}", state.loop, state.index);
          },
          [](const Loop& loop) {
            if (loop.is_open) return fmt::format("open loop t{} states={}", loop.id(), loop.states);
            return fmt::format("loop t{} < {} states={}", loop.id(), loop.trips.str(), loop.states);
          },
      },
      primitive);
}

std::string str(const Graph& graph) {
  std::unordered_map<const Node*, size_t> numbers;
  const auto list = [&](const Values& values) {
    std::string names;
    for (const Value& value : values) {
      names += fmt::format(" v{}", numbers.at(&value.node()));
      if (value.result() != 0) names += fmt::format(".{}", value.result());
    }
    return names;
  };
  std::string text;
  for (const Value& value : nodes_of(graph.outputs)) {
    const Node& node = value.node();
    text += fmt::format("v{}: {} {} = {}{}\n", numbers.size(), name_of(value.dtype()),
                        str(value.shape()), str(node.primitive), list(node.operands));
    numbers.emplace(&node, numbers.size());
  }
  return text + "return" + list(graph.outputs) + "\n";
}

std::string str(const SymbolTable& symbols) {
  std::string text;
  for (size_t id = 0; id < symbols.sources().size(); ++id) {
    if (symbols.sources()[id].kind == SymbolSource::Kind::Iteration) continue;
    text += fmt::format("s{} is {} in this call\n", id, symbols.hints()[id]);
  }
  for (const Guard& guard : symbols.guards()) {
    const char* holds = guard.relation == Guard::Relation::Equal ? "==" : "<=";
    const char* fails = guard.relation == Guard::Relation::Equal ? "!=" : ">";
    text += fmt::format("{} {} {}\n", guard.left.str(), guard.answer ? holds : fails,
                        guard.right.str());
  }
  return text;
}

}  // namespace hotloop::ir
