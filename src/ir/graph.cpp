#include "ir/graph.hpp"

#include <algorithm>
#include <atomic>
#include <memory_resource>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/fail.hpp"
#include "base/hash.hpp"
#include "base/interrupt.hpp"
#include "base/limits.hpp"
#include "base/overloaded.hpp"
#include "ir/build.hpp"

namespace hotloop::ir {
namespace {

thread_local Origin current_origin;
std::atomic<uint64_t> nodes_made = 0;

std::vector<size_t> loops_of(const Primitive& primitive, const Values& operands) {
  std::vector<size_t> loops;
  for (const Value& operand : operands) {
    loops.insert(loops.end(), operand.node().loops.begin(), operand.node().loops.end());
  }
  map_dims(primitive, [&](const Dim& dim) {
    if (!dim.mentions(AtomKind::Iteration)) return dim;
    dim.visit([&](const Atom& atom) {
      if (atom.kind == AtomKind::Iteration) loops.push_back(atom.id);
    });
    return dim;
  });
  if (const auto* carried = std::get_if<Carried>(&primitive)) loops.push_back(carried->loop);
  if (const auto* loop = std::get_if<Loop>(&primitive)) std::erase(loops, loop->id());
  std::ranges::sort(loops);
  loops.erase(std::unique(loops.begin(), loops.end()), loops.end());
  return loops;
}

void check_size(const Shape& shape) {
  // Builders split axes and add some of their own.
  if (shape.size() > 4 * limits::kHighestRank) {
    fail<UnsupportedError>("it needs {} axes, and the limit is {}", shape.size(),
                           limits::kHighestRank);
  }
  double extent = 1;
  for (const Dim& size : shape) extent *= std::max(static_cast<double>(size.hint()), 1.0);
  if (extent > limits::kMostElements) {
    fail<ModelError>("a tensor of shape {} has too many elements", hint_str(shape));
  }
}

}  // namespace

const Dim& Value::size(int64_t axis) const { return shape()[normalize_axis(axis, rank())]; }

size_t ValueHash::operator()(const Value& value) const {
  return hash_combine(value.node().serial, value.result());
}

// Releases a chain of nodes in a loop, as recursion would overflow the stack on a deep graph.
Node::~Node() {
  while (!operands.empty()) {
    const Value last = std::move(operands.back());
    operands.pop_back();
    if (last.node_.use_count() != 1) continue;
    Values& orphans = const_cast<Node&>(*last.node_).operands;
    std::ranges::move(orphans, std::back_inserter(operands));
    orphans.clear();
  }
}

Value make_node(Primitive primitive, Values operands, std::vector<Type> results) {
  allow_interrupt();
  for (const Type& type : results) check_size(type.shape);
  auto node = std::make_shared<Node>();
  node->loops = loops_of(primitive, operands);
  node->primitive = std::move(primitive);
  node->operands = std::move(operands);
  node->results = std::move(results);
  node->origin = current_origin;
  node->serial = nodes_made++;
  return Value(std::move(node));
}

uint64_t next_serial() { return nodes_made; }

OriginScope::OriginScope(Origin origin) : ScopedValue(current_origin, std::move(origin)) {}

Values nodes_of(const Values& outputs, uint64_t first_serial) {
  Values nodes;
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::unordered_set<const Node*> seen(&memory);
  const auto reach = [&](const Value& value) {
    if (value.node().serial >= first_serial && seen.insert(&value.node()).second)
      nodes.push_back(value.sibling(0));
  };
  std::ranges::for_each(outputs, reach);
  for (size_t next = 0; next < nodes.size(); ++next) {
    std::ranges::for_each(nodes[next].node().operands, reach);
  }
  std::ranges::sort(nodes, {}, [](const Value& value) { return value.node().serial; });
  return nodes;
}

Values nodes_in(const Values& nodes, std::optional<size_t> loop) {
  Values inside;
  std::ranges::copy_if(nodes, std::back_inserter(inside), [&](const Value& value) {
    const std::vector<size_t>& loops = value.node().loops;
    return loops.empty() ? !loop : loop == loops.back();
  });
  return inside;
}

Values rewrite(const Values& outputs, const std::function<Value(const Value&)>& rule) {
  return rewrite_knowing(outputs, [&](const Value& x, const Value&) { return rule(x); });
}

Values rewrite_knowing(const Values& outputs,
                       const std::function<Value(const Value&, const Value&)>& rule) {
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::unordered_map<const Node*, Value> rewritten(&memory);
  const auto updated = [&](Values values) {
    for (Value& value : values) {
      const auto found = rewritten.find(&value.node());
      if (found == rewritten.end()) continue;
      const Value& first = found->second;
      value = value.node().results.size() == 1 ? first : first.sibling(value.result());
    }
    return values;
  };
  for (const Value& old : nodes_of(outputs)) {
    const Node& node = old.node();
    const OriginScope scope(node.origin);
    allow_interrupt();
    // From the first change on, every node is made anew, so that the serials keep the model's
    // order.
    const Value current =
        rewritten.empty() ? old : make_node(node.primitive, updated(node.operands), node.results);
    const Value replacement = rule(current, old);
    const Value& result = replacement ? replacement : current;
    if (result != old) rewritten.emplace(&node, result);
  }
  return updated(outputs);
}

Primitive map_dims(Primitive primitive, const std::function<Dim(const Dim&)>& change) {
  const auto change_all = [&](Shape& dims) {
    for (Dim& dim : dims) dim = change(dim);
  };
  std::visit(Overloaded{
                 [&](Iota& iota) { iota.value = change(iota.value); },
                 [&](Reindex& reindex) { change_all(reindex.coordinates); },
                 [&](Conv& conv) { change_all(conv.pads); },
                 [&](Loop& loop) { loop.trips = change(loop.trips); },
                 [](auto&) {},
             },
             primitive);
  return primitive;
}

}  // namespace hotloop::ir
