#include "program/lowering/extended_concats.hpp"

#include <algorithm>

#include "base/hash.hpp"

namespace hotloop::lowering {

using namespace ir;

namespace {

bool can_share(const Value& start, const Value& whole, const Roles& roles) {
  const Values& parts = start.node().operands;
  const Role& role = roles.at(&start.node());
  const Role& other = roles.at(&whole.node());
  return start.as<Concat>()->axis == whole.as<Concat>()->axis &&
         start.node().loops == whole.node().loops && role.is_activation == other.is_activation &&
         role.is_operand == other.is_operand && role.wanted_order == other.wanted_order &&
         std::ranges::mismatch(parts, whole.node().operands).in1 == parts.end();
}

}  // namespace

std::unordered_map<Value, Value, ValueHash> extended_concats(const Values& nodes,
                                                             const Roles& roles) {
  Values concats;
  std::ranges::copy_if(nodes, std::back_inserter(concats), [&](const Value& x) {
    return x.as<Concat>() != nullptr && roles.at(&x.node()).kind == Role::Kind::Stored;
  });
  std::ranges::stable_sort(concats, std::greater(),
                           [](const Value& x) { return x.node().operands.size(); });

  std::unordered_map<uint64_t, Value>
      longest;  // By the hash of each run of parts that it starts with.
  std::unordered_map<Value, Value, ValueHash> extensions;
  for (const Value& x : concats) {
    uint64_t hash = 0;
    for (const Value& part : x.node().operands) {
      hash = hash_combine(hash, ValueHash()(part));
      longest.emplace(hash, x);
    }
    const Value& whole = longest.at(hash);
    if (whole != x && !extensions.contains(whole) && can_share(x, whole, roles))
      extensions.emplace(x, whole);
  }
  return extensions;
}

}  // namespace hotloop::lowering
