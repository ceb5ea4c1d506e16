#include "ir/symbols.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "ir/dim_parts.hpp"

namespace hotloop::ir {
namespace {

/// No axis is longer, which leaves room to prove things about sums of sizes.
constexpr int64_t kLargestSize = int64_t{1} << 48;

/// Answers from the hints, and records the answer in the table of the operands' symbols.
bool ask(Guard::Relation relation, const Dim& left, const Dim& right) {
  SymbolTable* table = nullptr;
  for (const Dim* side : {&left, &right}) {
    if (side->mentions(AtomKind::Iteration)) throw DependsOnIteration{};
    if (side->mentions(AtomKind::Count)) throw DependsOnCount{};
    ensure(!side->is_indexed(), "no question is asked about a coordinate");
    side->visit([&](const Atom& atom) { table = atom.table != nullptr ? atom.table : table; });
  }
  const bool answer = relation == Guard::Relation::Equal ? left.hint() == right.hint()
                                                         : left.hint() <= right.hint();
  if (table != nullptr) table->record({relation, left, right, answer});
  return answer;
}

}  // namespace

bool operator==(const Dim& a, const Dim& b) {
  if (a.same(b)) return true;
  if ((a - b).is_constant()) return false;
  if (proven_below(b, a) || proven_below(a, b)) return false;
  return ask(Guard::Relation::Equal, a, b);
}

bool operator<=(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return a.constant() <= b.constant();
  if (proven_at_most(a, b)) return true;
  if (proven_below(b, a)) return false;
  return ask(Guard::Relation::AtMost, a, b);
}

int64_t Dim::specialize() const {
  if (!is_constant()) ask(Guard::Relation::Equal, *this, hint());
  return hint();
}

bool Guard::holds(std::span<const int64_t> symbols) const {
  const int64_t a = left.evaluate({symbols});
  const int64_t b = right.evaluate({symbols});
  return answer == (relation == Relation::Equal ? a == b : a <= b);
}

Dim SymbolTable::add(SymbolSource source, Atom atom) {
  atom.id = sources_.size();
  atom.table = this;
  sources_.push_back(source);
  hints_.push_back(atom.hint);
  return Dim::of(std::move(atom));
}

Dim SymbolTable::size(size_t input, size_t axis, int64_t hint, SymbolSource::Kind kind) {
  const Dim size =
      add({kind, input, axis},
          {.kind = AtomKind::Symbol, .hint = hint, .lowest = 1, .highest = kLargestSize});
  record({Guard::Relation::Equal, size, 0, hint == 0});
  return hint == 0 ? 0 : size;
}

Dim SymbolTable::element(size_t input, size_t position, int64_t hint) {
  return add({SymbolSource::Kind::Element, input, position},
             {.kind = AtomKind::Symbol, .hint = hint});
}

Dim SymbolTable::iteration(const Dim& trips) {
  return add({SymbolSource::Kind::Iteration}, {.kind = AtomKind::Iteration, .operands = {trips}});
}

bool SymbolTable::admits(std::span<const int64_t> symbols) const {
  return std::ranges::all_of(guards_, [&](const Guard& guard) { return guard.holds(symbols); });
}

void SymbolTable::record(Guard guard) {
  const bool known = std::ranges::any_of(guards_, [&](const Guard& other) {
    return other.relation == guard.relation && other.left.same(guard.left) &&
           other.right.same(guard.right);
  });
  if (!known) guards_.push_back(std::move(guard));
}

}  // namespace hotloop::ir
