#include "runtime/batching/working_memory.hpp"

#include <algorithm>
#include <unordered_map>

#include "ir/match.hpp"

namespace hotloop::runtime {

using namespace ir;

namespace {

bool fuses(const Value& x) {
  return x.as<Map>() != nullptr || x.as<Reindex>() != nullptr || x.as<Iota>() != nullptr;
}

double growing_bytes(const Node& node) {
  double bytes = 0;
  for (const Type& type : node.results) {
    if (is_constant(type.shape)) continue;
    bytes +=
        static_cast<double>(count_of(type.shape).hint()) * static_cast<double>(size_of(type.dtype));
  }
  return bytes;
}

struct Life {
  size_t end = 0;  ///< The position of the last stored value that reads it.
  bool is_stored = false;
};

}  // namespace

double working_bytes(const Graph& graph) {
  const Values nodes = nodes_of(graph.outputs);
  std::unordered_map<const Node*, Life> lives;
  for (const Value& output : graph.outputs) lives[&output.node()] = {nodes.size(), true};

  // At each position, the bytes that are taken there, less those given back just before.
  std::vector<double> changes(nodes.size() + 2);
  for (size_t position = nodes.size(); position-- > 0;) {
    const Value& x = nodes[position];
    const Life life = lives[&x.node()];
    const bool is_stored = life.is_stored || !fuses(x);
    if (is_stored) {
      changes[position] += growing_bytes(x.node());
      changes[life.end + 1] -= growing_bytes(x.node());
    }
    for (const Value& operand : x.node().operands) {
      Life& read = lives[&operand.node()];
      read.end = std::max(read.end, is_stored ? position : life.end);
      if (!fuses(x) && x.as<Reduce>() == nullptr && x.as<Concat>() == nullptr) {
        lives[&source_of(operand).node()].is_stored = true;
      }
    }
  }
  double alive = 0;
  double most = 0;
  for (const double change : changes) most = std::max(most, alive += change);
  return most;
}

}  // namespace hotloop::runtime
