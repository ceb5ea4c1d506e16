// Division of Dims. Reshapes turn into quotients and remainders, and these rules take them out
// again, which is what lets a kernel see that its accesses are contiguous.
#include <algorithm>
#include <numeric>
#include <set>

#include "base/hash.hpp"
#include "ir/dim_parts.hpp"

namespace hotloop::ir {
namespace {

std::optional<Dim> divide_term(const Term& a, const Term& b) {
  if (b.coefficient == -1 && a.coefficient == INT64_MIN) return std::nullopt;
  if (a.coefficient % b.coefficient != 0 ||
      !std::ranges::includes(a.factors, b.factors, {}, &Atom::hash, &Atom::hash)) {
    return std::nullopt;
  }
  Term quotient{};
  std::ranges::set_difference(a.factors, b.factors, std::back_inserter(quotient.factors), {},
                              &Atom::hash, &Atom::hash);
  return Dim::of(quotient, a.coefficient / b.coefficient);
}

/// The greatest term, in an order that multiplication keeps.
Term leading_term(const Dim& dim) {
  return std::ranges::max(all_terms(dim), [](const Term& a, const Term& b) {
    if (a.factors.size() != b.factors.size()) return a.factors.size() < b.factors.size();
    return std::ranges::lexicographical_compare(a.factors, b.factors, {}, &Atom::hash, &Atom::hash);
  });
}

/// `a == quotient * b + rest`, with as much as is plain to see in the quotient.
struct Division {
  Dim quotient;
  Dim rest;
};

Division split(const Dim& a, const Dim& b) {
  Dim quotient = 0;
  if (const std::vector<Term> divisor = all_terms(b); divisor.size() == 1) {
    for (const Term& term : a.terms())
      quotient = quotient + divide_term(term, divisor[0]).value_or(0);
    if (b.is_constant()) quotient = quotient + floor_quotient(a.constant(), b.constant());
  } else {
    for (const VaryingPart& part : varying_parts(a)) {
      quotient = quotient + exact_div(part.coefficient, b).value_or(0) * Dim::of(part.monomial, 1);
    }
  }
  return {quotient, a - quotient * b};
}

bool lies_below(const Dim& a, const Dim& b) { return proven_at_most(0, a) && proven_below(a, b); }

/// `a == factor * high + low` and `b == factor * divisor`, with `low` in [0, factor).
struct Factored {
  Dim factor;
  Dim high;
  Dim low;
  Dim divisor;
};

// A factor that is zero makes the divisor zero, and no caller relies on that quotient.
std::optional<Factored> factor_out(const Dim& a, const Dim& b) {
  const std::vector<Term> divisor = all_terms(b);
  if (divisor.size() != 1) return std::nullopt;
  for (const Term& term : a.terms()) {
    Term common{std::gcd(term.coefficient, divisor[0].coefficient), {}};
    std::ranges::set_intersection(term.factors, divisor[0].factors,
                                  std::back_inserter(common.factors), {}, &Atom::hash, &Atom::hash);
    const Dim factor = Dim::of(common, common.coefficient);
    if (factor.is(1) || range_of(factor).lowest < 0) continue;
    const Division parts = split(a, factor);
    if (parts.rest.is(0) || lies_below(parts.rest, factor)) {
      return Factored{factor, parts.quotient, parts.rest, exact_div(b, factor).value_or(0)};
    }
  }
  return std::nullopt;
}

/// `dim` with each top-level atom replaced by `change(atom)`.
template <class Change>
Dim map_factors(const Dim& dim, const Change& change) {
  Dim total = dim.constant();
  for (const Term& term : dim.terms()) {
    Dim product = term.coefficient;
    for (const auto& factor : term.factors) product = product * change(*factor);
    total = total + product;
  }
  return total;
}

/// A quotient and the remainder that goes with it count as one.
size_t count_divisions(const Dim& dim) {
  std::set<uint64_t> seen;
  for (const Term& term : dim.terms()) {
    for (const auto& factor : term.factors) {
      if (factor->kind == AtomKind::FloorDiv || factor->kind == AtomKind::Mod) {
        seen.insert(hash_combine(factor->operands[0].hash(), factor->operands[1].hash()));
      }
    }
  }
  return seen.size();
}

/// Rewrites one `k * x` that stands beside `x / b` as `k * (b * (x / b) + x % b)`, if there is one.
std::optional<Dim> fold_remainder(const Dim& dim) {
  const std::vector<VaryingPart> parts = varying_parts(dim);
  const auto monomial_of = [](const VaryingPart& part) { return monomial_hash(part.monomial); };
  for (const VaryingPart& part : parts) {
    if (part.monomial.factors.size() != 1) continue;
    const Atom& atom = *part.monomial.factors[0];
    if (atom.kind != AtomKind::FloorDiv || !varies(atom.operands[0])) continue;
    const Dim& x = atom.operands[0];
    const Dim& b = atom.operands[1];
    const VaryingPart sample = std::ranges::max(varying_parts(x), {}, monomial_of);
    const auto beside = std::ranges::find(parts, monomial_of(sample), monomial_of);
    if (beside == parts.end()) continue;
    const std::optional<Dim> scale = exact_div(beside->coefficient, sample.coefficient);
    if (!scale) continue;
    const Dim without = dim - *scale * x;
    const size_t removed = (*scale * x).terms().size();
    if (without.terms().size() + removed == dim.terms().size()) {
      return without + *scale * (mod(x, b) + b * Dim::of(part.monomial, 1));
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Dim> exact_div(const Dim& a, const Dim& b) {
  if (b.is(0)) return std::nullopt;
  if (b.is(1)) return a;
  const Term divisor = leading_term(b);
  Dim quotient = 0;
  for (Dim rest = a; !rest.is(0);) {
    const std::optional<Dim> part = divide_term(leading_term(rest), divisor);
    if (!part) return std::nullopt;
    quotient = quotient + *part;
    rest = rest - *part * b;
  }
  return quotient;
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (b.is(1)) return a;
  if (b.is_constant() && (a.is_constant() || b.constant() <= 0)) {
    return floor_quotient(a.constant(), b.constant());
  }
  const auto [quotient, rest] = split(a, b);
  if (rest.is(0) || lies_below(rest, b)) return quotient;
  if (const auto parts = factor_out(rest, b))
    return quotient + floor_div(parts->high, parts->divisor);
  if (const Atom* inner = rest.as_atom(); inner != nullptr && inner->kind == AtomKind::FloorDiv) {
    return quotient + floor_div(inner->operands[0], inner->operands[1] * b);
  } else if (inner != nullptr && inner->kind == AtomKind::Mod) {
    if (const auto times = exact_div(inner->operands[1], b)) {
      return quotient + mod(floor_div(inner->operands[0], b), *times);
    }
  }
  return quotient + Dim::of(Atom{AtomKind::FloorDiv, 0, {rest, b}});
}

Dim mod(const Dim& a, const Dim& b) {
  if (b.is_constant() && (a.is_constant() || b.constant() <= 1)) {
    return floor_remainder(a.constant(), b.constant());
  }
  const Dim rest = split(a, b).rest;
  if (rest.is(0) || lies_below(rest, b)) return rest;
  if (const auto parts = factor_out(rest, b)) {
    return parts->factor * mod(parts->high, parts->divisor) + parts->low;
  }
  if (const Atom* inner = rest.as_atom();
      inner != nullptr && inner->kind == AtomKind::Mod && exact_div(inner->operands[1], b)) {
    return mod(inner->operands[0], b);
  }
  return Dim::of(Atom{AtomKind::Mod, 0, {rest, b}});
}

Dim ceil_div(const Dim& a, const Dim& b) { return floor_div(a + b - 1, b); }

Dim round_up(const Dim& a, const Dim& multiple) { return ceil_div(a, multiple) * multiple; }

Dim recombine(const Dim& a) {
  if (!a.mentions(AtomKind::Mod)) return a;
  const size_t divisions = count_divisions(a);
  if (divisions < 2 && !a.mentions(AtomKind::FloorDiv)) return a;
  Dim expanded = map_factors(a, [](const Atom& atom) {
    if (atom.kind != AtomKind::Mod || !varies(atom)) return Dim::of(atom);
    return atom.operands[0] - atom.operands[1] * floor_div(atom.operands[0], atom.operands[1]);
  });
  for (size_t round = 0; round < divisions; ++round)
    expanded = fold_remainder(expanded).value_or(expanded);
  return count_divisions(expanded) < divisions ? expanded : a;
}

}  // namespace hotloop::ir
