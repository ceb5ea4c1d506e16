// What the files that implement Dim share.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/dim.hpp"

namespace hotloop::ir {

constexpr int64_t floor_quotient(int64_t a, int64_t b) {
  return b <= 0 ? 0 : a / b - static_cast<int64_t>(a % b < 0);
}

constexpr int64_t floor_remainder(int64_t a, int64_t b) {
  return b <= 0 ? 0 : a % b + (a % b < 0 ? b : 0);
}

/// The ends of int64 stand for no bound.
struct Range {
  int64_t lowest;
  int64_t highest;
};

Range range_of(const Atom& atom);
Range range_of(const Dim& dim);

/// As `proven_at_most` for `a < b`. Adding 1 to `a` would not do, as that may pass the end of
/// int64.
bool proven_below(const Dim& a, const Dim& b);

uint64_t monomial_hash(const Term& term);

/// The terms, with the constant as one of no factors.
std::vector<Term> all_terms(const Dim& dim);

/// Whether the atom depends on a coordinate or an iteration.
bool varies(const Atom& atom);
inline bool varies(const Dim& dim) { return dim.is_indexed() || dim.mentions(AtomKind::Iteration); }

/// Whether the host has no one value for it in a call.
inline bool needs_kernel(const Dim& dim) {
  return dim.mentions(AtomKind::Iteration) || dim.mentions(AtomKind::Count);
}

/// A product of varying atoms, or of none, with all that multiplies it.
struct VaryingPart {
  Term monomial;
  Dim coefficient;
};

std::vector<VaryingPart> varying_parts(const Dim& dim);

}  // namespace hotloop::ir
