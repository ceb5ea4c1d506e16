// Bounds of Dims, and the proofs and simplifications that rest on them.
#include <algorithm>

#include "ir/dim_parts.hpp"

namespace hotloop::ir {
namespace {

/// How many atoms a proof may open up. Each min or max doubles the work.
constexpr int kProofDepth = 4;

bool is_unbounded(int64_t end) { return end == INT64_MIN || end == INT64_MAX; }

int64_t multiply_ends(int64_t a, int64_t b) {
  if (a == 0 || b == 0) return 0;
  int64_t product = 0;
  if (!is_unbounded(a) && !is_unbounded(b) && !__builtin_mul_overflow(a, b, &product)) {
    return product;
  }
  return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
}

int64_t add_ends(int64_t a, int64_t b, int64_t unbounded) {
  int64_t sum = 0;
  if (a == unbounded || b == unbounded || __builtin_add_overflow(a, b, &sum)) return unbounded;
  return sum;
}

Range multiply(Range a, Range b) {
  const auto [lowest, highest] =
      std::minmax({multiply_ends(a.lowest, b.lowest), multiply_ends(a.lowest, b.highest),
                   multiply_ends(a.highest, b.lowest), multiply_ends(a.highest, b.highest)});
  return {lowest, highest};
}

Range divide(Range a, Range b) {
  const int64_t least = std::max<int64_t>(b.lowest, 1);
  const int64_t most = std::max<int64_t>(b.highest, 1);
  Range quotient = a;
  if (a.lowest != INT64_MIN)
    quotient.lowest = floor_quotient(a.lowest, a.lowest < 0 ? least : most);
  if (a.highest != INT64_MAX) {
    quotient.highest = floor_quotient(a.highest, a.highest < 0 ? most : least);
  }
  if (b.lowest > 0) return quotient;
  return {std::min<int64_t>(quotient.lowest, 0), std::max<int64_t>(quotient.highest, 0)};
}

std::optional<Dim> bound(const Dim& dim, bool upper);

std::optional<Dim> bound(const Atom& atom, bool upper) {
  if (atom.is_leaf()) return upper ? atom.operands[0] - 1 : 0;
  if (atom.kind == AtomKind::Call) return std::nullopt;
  const Dim& a = atom.operands[0];
  const Dim& b = atom.operands[1];
  if (atom.kind == AtomKind::Mod) {
    if (!upper) return 0;
    return bound(b - 1, true);
  }
  if (atom.kind == AtomKind::FloorDiv) {
    const std::optional<Dim> end = bound(a, upper);
    if (!end || varies(b)) return std::nullopt;
    if (const auto whole = exact_div(*end + 1, b); upper && whole) return *whole - 1;
    return floor_div(*end, b);
  }
  const bool either_serves = upper == (atom.kind == AtomKind::Min);
  if (either_serves && !varies(a)) return a;
  if (either_serves && !varies(b)) return b;
  const std::optional<Dim> first = bound(a, upper);
  const std::optional<Dim> second = bound(b, upper);
  if (first && second)
    return atom.kind == AtomKind::Min ? min(*first, *second) : max(*first, *second);
  if (!either_serves) return std::nullopt;
  return first ? first : second;
}

/// A bound over all coordinates and iterations.
std::optional<Dim> bound(const Dim& dim, bool upper) {
  if (!varies(dim)) return dim;
  Dim total = 0;
  for (const VaryingPart& part : varying_parts(dim)) {
    Dim product = part.coefficient;
    const Range sign = range_of(part.coefficient);
    for (const auto& factor : part.monomial.factors) {
      if (sign.lowest < 0 && sign.highest > 0) return std::nullopt;
      if (part.monomial.factors.size() > 1 && factor->lowest < 0) return std::nullopt;
      const std::optional<Dim> end = bound(*factor, upper == (sign.lowest >= 0));
      if (!end) return std::nullopt;
      product = product * *end;
    }
    total = total + product;
  }
  return total;
}

bool is_small(const Dim& dim) {
  constexpr int64_t kLimit = int64_t{1} << 30;
  return std::ranges::all_of(all_terms(dim), [](const Term& term) {
    return term.coefficient > -kLimit && term.coefficient < kLimit;
  });
}

bool proven_nonnegative(const Dim& dim, int depth) {
  if (range_of(dim).lowest >= 0) return true;
  if (dim.is_constant() || depth == 0 || !is_small(dim)) return false;
  if (varies(dim)) {
    const std::optional<Dim> lowest = bound(dim, false);
    if (lowest && proven_nonnegative(*lowest, depth)) return true;
  }
  for (const Term& term : dim.terms()) {
    const Atom& atom = *term.factors[0];
    if (term.factors.size() != 1 || atom.is_leaf()) continue;
    const int64_t scale = term.coefficient;
    const Dim rest = dim - Dim::of(term, scale);
    if (atom.kind == AtomKind::Min || atom.kind == AtomKind::Max) {
      if (!is_small(atom.operands[0]) || !is_small(atom.operands[1])) continue;
      const auto holds = [&](const Dim& x) {
        return proven_nonnegative(rest + scale * x, depth - 1);
      };
      const bool either_serves = (scale < 0) == (atom.kind == AtomKind::Min);
      return either_serves ? std::ranges::any_of(atom.operands, holds)
                           : std::ranges::all_of(atom.operands, holds);
    }
    if (atom.kind == AtomKind::FloorDiv && atom.operands[1].is_constant() && !varies(atom) &&
        is_small(atom.operands[0]) && is_small(atom.operands[1])) {
      const Dim& divisor = atom.operands[1];
      const Dim numerator = scale < 0 ? atom.operands[0] : atom.operands[0] - divisor + 1;
      return proven_nonnegative(divisor * rest + scale * numerator + divisor - 1, depth - 1);
    }
  }
  return false;
}

Dim unordered(AtomKind kind, const Dim& a, const Dim& b) {
  return Dim::of(Atom{kind, 0, a.hash() < b.hash() ? Shape{a, b} : Shape{b, a}});
}

}  // namespace

Range range_of(const Atom& atom) {
  if (atom.kind == AtomKind::Symbol || atom.kind == AtomKind::Call) {
    return {atom.lowest, atom.highest};
  }
  const Range a = range_of(atom.operands.front());
  const Range b = range_of(atom.operands.back());
  switch (atom.kind) {
    case AtomKind::FloorDiv: return divide(a, b);
    case AtomKind::Min: return {std::min(a.lowest, b.lowest), std::min(a.highest, b.highest)};
    case AtomKind::Max: return {std::max(a.lowest, b.lowest), std::max(a.highest, b.highest)};
    case AtomKind::Count: return {0, std::min<int64_t>(b.highest - 1, INT32_MAX)};
    default: return {0, std::max<int64_t>(add_ends(b.highest, -1, INT64_MAX), 0)};
  }
}

Range range_of(const Dim& dim) {
  Range total{dim.constant(), dim.constant()};
  for (const Term& term : dim.terms()) {
    Range product{term.coefficient, term.coefficient};
    for (const auto& factor : term.factors) {
      product = multiply(product, {factor->lowest, factor->highest});
    }
    total = {add_ends(total.lowest, product.lowest, INT64_MIN),
             add_ends(total.highest, product.highest, INT64_MAX)};
  }
  return total;
}

bool proven_at_most(const Dim& a, const Dim& b) {
  if (a.same(b) || range_of(a).highest <= range_of(b).lowest) return true;
  return is_small(a) && is_small(b) && proven_nonnegative(b - a, kProofDepth);
}

bool proven_below(const Dim& a, const Dim& b) {
  if (range_of(a).highest < range_of(b).lowest) return true;
  return is_small(a) && is_small(b) && proven_nonnegative(b - a - 1, kProofDepth);
}

std::optional<Dim> upper_bound(const Dim& a) { return bound(a, true); }

Dim min(const Dim& a, const Dim& b) {
  if (proven_at_most(a, b)) return a;
  return proven_at_most(b, a) ? b : unordered(AtomKind::Min, a, b);
}

Dim max(const Dim& a, const Dim& b) {
  if (proven_at_most(a, b)) return b;
  return proven_at_most(b, a) ? a : unordered(AtomKind::Max, a, b);
}

}  // namespace hotloop::ir
