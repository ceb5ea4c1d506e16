// Integer expressions, for sizes and for index arithmetic. A Dim is a polynomial in normal form
// over atoms, so equal polynomials have equal structure.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace hotloop::ir {

struct Atom;
struct Term;
class SymbolTable;

enum class AtomKind : uint8_t {
  Symbol,     ///< A size or an element of one of the program's inputs.
  Iteration,  ///< The counter of a loop. It has a place among the symbols, but no hint.
  Axis,       ///< The coordinate along an axis of a tensor or of a kernel's domain.
  Gathered,   ///< A coordinate that comes from data.
  FloorDiv,
  Mod,
  Min,
  Max,
  Call,   ///< A host function of symbols, for whatever a polynomial cannot say.
  Count,  ///< A leaf that only the device knows, which may be 0. See counts.hpp.
};

/// The values of the leaves, each indexed by its atom's id.
struct Bindings {
  std::span<const int64_t> symbols;  ///< Iterations too.
  std::span<const int64_t> axes;
  std::span<const int64_t> gathered;
};

using HostFunction = int64_t (*)(uint64_t tag, std::span<const int64_t> arguments);

class Dim {
 public:
  Dim(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)

  /// A coordinate in [0, extent).
  static Dim axis(size_t id, const Dim& extent);
  static Dim gathered(size_t id, const Dim& extent);

  /// A number in [0, most], where `most` fits in 32 bits. Its hint is that of `most`.
  static Dim count(size_t id, const Dim& most);

  /// `function(tag, arguments)`, evaluated at bind time. `tag` alone must tell calls apart.
  static Dim call(HostFunction function, uint64_t tag, std::vector<Dim> arguments);

  /// The polynomial made of one atom, as it stands.
  static Dim of(Atom atom);

  /// `coefficient` times the atoms of `term`.
  static Dim of(const Term& term, int64_t coefficient);

  bool is_constant() const { return !sum_; }
  bool is(int64_t value) const { return !sum_ && constant_ == value; }

  /// The constant term, which is the whole value when `is_constant()`.
  int64_t constant() const { return constant_; }

  /// The terms other than the constant one.
  std::span<const Term> terms() const;

  /// The atom, if the polynomial is just that.
  const Atom* as_atom() const;

  /// Equality of structure. It asks nothing, so it records no guard.
  bool same(const Dim& other) const;
  uint64_t hash() const;

  bool mentions(AtomKind kind) const;
  bool mentions(AtomKind kind, size_t id) const;

  /// Whether it differs between the elements of a tensor.
  bool is_indexed() const { return mentions(AtomKind::Axis) || mentions(AtomKind::Gathered); }

  /// Division by zero gives zero, and overflow wraps.
  int64_t evaluate(const Bindings& bindings) const;

  /// The value in the call being compiled. Fit for heuristics only, as it records no guard.
  int64_t hint() const;

  /// The value in the call being compiled, guarded: another value means another compilation.
  int64_t specialize() const;

  /// Replaces the leaves for which `replacement` gives a value, all at once, and simplifies.
  Dim substitute(const std::function<std::optional<Dim>(const Atom&)>& replacement) const;

  /// Replaces each axis and gathered coordinate by the entry at its id, where there is one.
  Dim substitute(std::span<const Dim> axes, std::span<const Dim> gathered = {}) const;

  /// Calls `visitor` on every atom, inner ones first.
  void visit(const std::function<void(const Atom&)>& visitor) const;

  std::string str() const;

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);

 private:
  struct Sum;
  Dim(int64_t constant, std::vector<Term> terms);

  int64_t constant_;
  std::shared_ptr<const Sum> sum_;
};

struct Atom {
  AtomKind kind;
  uint64_t id = 0;  ///< A leaf's number, or a call's tag.

  /// An operation's operands. For a leaf other than a symbol, its extent.
  std::vector<Dim> operands;

  int64_t hint = 0;  ///< Of a symbol or a count.
  int64_t lowest = INT64_MIN;
  int64_t highest = INT64_MAX;
  SymbolTable* table = nullptr;
  HostFunction function = nullptr;

  uint64_t hash = 0;   ///< Set by Dim::of.
  uint32_t kinds = 0;  ///< Set by Dim::of: a bit for each kind of atom in it.

  bool is_leaf() const { return kind <= AtomKind::Gathered || kind == AtomKind::Count; }
  bool is_indexed() const;
};

struct Term {
  int64_t coefficient;
  std::vector<std::shared_ptr<const Atom>> factors;
};

using Shape = std::vector<Dim>;

Dim operator+(const Dim& a, const Dim& b);
Dim operator*(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim operator-(const Dim& a, const Dim& b);

/// These round towards minus infinity, and the divisor must not be negative.
Dim floor_div(const Dim& a, const Dim& b);
Dim mod(const Dim& a, const Dim& b);
Dim ceil_div(const Dim& a, const Dim& b);
Dim round_up(const Dim& a, const Dim& multiple);

Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);

/// `a / b`, if `b` divides it as a polynomial.
std::optional<Dim> exact_div(const Dim& a, const Dim& b);

/// True only if `a <= b` whatever the values of the leaves. It records no guard.
bool proven_at_most(const Dim& a, const Dim& b);

/// The largest value over all coordinates, as an expression free of them, if one is found.
std::optional<Dim> upper_bound(const Dim& a);

/// Rewrites `b * (a / b) + a % b` as `a` wherever that removes a division.
Dim recombine(const Dim& a);

/// Thrown when a question's answer would differ between the iterations of a loop.
struct DependsOnIteration {};

/// Thrown when only the device could answer it.
struct DependsOnCount {};

/// Comparisons are questions. What cannot be proved is answered by the hints, and the answer is
/// recorded as a guard.
bool operator==(const Dim& a, const Dim& b);
bool operator<=(const Dim& a, const Dim& b);
inline bool operator>=(const Dim& a, const Dim& b) { return b <= a; }
inline bool operator<(const Dim& a, const Dim& b) { return !(b <= a); }
inline bool operator>(const Dim& a, const Dim& b) { return !(a <= b); }

}  // namespace hotloop::ir
