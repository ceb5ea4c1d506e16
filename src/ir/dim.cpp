// Polynomial arithmetic. Atoms and products of atoms are identified and ordered by their hashes.
#include "ir/dim.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/hash.hpp"
#include "base/limits.hpp"
#include "ir/dim_parts.hpp"

namespace hotloop::ir {

struct Dim::Sum {
  std::vector<Term> terms;
  uint64_t hash = 0;
  uint32_t kinds = 0;

  /// Of the tree that evaluating it walks.
  int depth = 1;
  int64_t size = 0;

  void include(const Atom& atom) {
    kinds |= atom.kinds;
    ++size;
    for (const Dim& operand : atom.operands) {
      if (atom.is_leaf() || !operand.sum_) continue;
      depth = std::max(depth, operand.sum_->depth + 1);
      size += operand.sum_->size;
    }
    if (depth > limits::kDeepestExpression || size > limits::kLargestExpression) {
      fail<UnsupportedError>(
          "a size or an index is too involved to follow; export the model with fixed input sizes");
    }
  }
};

namespace {

constexpr uint32_t bit_of(AtomKind kind) { return 1U << static_cast<unsigned>(kind); }

int64_t wrapping_add(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

int64_t wrapping_multiply(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

Term product_of(const Term& a, const Term& b) {
  Term product{wrapping_multiply(a.coefficient, b.coefficient), {}};
  std::ranges::merge(a.factors, b.factors, std::back_inserter(product.factors), {}, &Atom::hash,
                     &Atom::hash);
  return product;
}

template <class Leaf>
int64_t value_of(const Dim& dim, const Leaf& leaf);

template <class Leaf>
int64_t value_of(const Atom& atom, const Leaf& leaf) {
  if (atom.is_leaf()) return leaf(atom);
  if (atom.kind == AtomKind::Call) {
    std::vector<int64_t> arguments;
    arguments.reserve(atom.operands.size());
    for (const Dim& operand : atom.operands) arguments.push_back(value_of(operand, leaf));
    return atom.function(atom.id, arguments);
  }
  const int64_t a = value_of(atom.operands[0], leaf);
  const int64_t b = value_of(atom.operands[1], leaf);
  switch (atom.kind) {
    case AtomKind::FloorDiv: return floor_quotient(a, b);
    case AtomKind::Mod: return floor_remainder(a, b);
    case AtomKind::Min: return std::min(a, b);
    default: return std::max(a, b);
  }
}

template <class Leaf>
int64_t value_of(const Dim& dim, const Leaf& leaf) {
  int64_t total = dim.constant();
  for (const Term& term : dim.terms()) {
    int64_t product = term.coefficient;
    for (const auto& factor : term.factors) {
      product = wrapping_multiply(product, value_of(*factor, leaf));
    }
    total = wrapping_add(total, product);
  }
  return total;
}

Dim substitute_in(const Atom& atom, const std::function<std::optional<Dim>(const Atom&)>& change) {
  if (atom.is_leaf()) {
    if (std::optional<Dim> replaced = change(atom)) return *replaced;
    return Dim::of(atom);
  }
  Shape operands;
  for (const Dim& operand : atom.operands) operands.push_back(operand.substitute(change));
  if (std::ranges::equal(operands, atom.operands, &Dim::same)) return Dim::of(atom);
  switch (atom.kind) {
    case AtomKind::FloorDiv: return floor_div(operands[0], operands[1]);
    case AtomKind::Mod: return mod(operands[0], operands[1]);
    case AtomKind::Min: return min(operands[0], operands[1]);
    case AtomKind::Max: return max(operands[0], operands[1]);
    default: return Dim::call(atom.function, atom.id, std::move(operands));
  }
}

std::string text_of(const Atom& atom) {
  static constexpr const char* kNames[] = {"s",   "t",   "i",   "g",    "div",
                                           "mod", "min", "max", "call", "n"};
  const char* name = kNames[static_cast<size_t>(atom.kind)];
  if (atom.is_leaf()) return fmt::format("{}{}", name, atom.id);
  std::string operands;
  for (const Dim& operand : atom.operands)
    operands += (operands.empty() ? "" : ", ") + operand.str();
  return fmt::format("{}({})", name, operands);
}

}  // namespace

bool Atom::is_indexed() const {
  return (kinds & (bit_of(AtomKind::Axis) | bit_of(AtomKind::Gathered))) != 0;
}

bool varies(const Atom& atom) {
  return atom.is_indexed() || (atom.kinds & bit_of(AtomKind::Iteration)) != 0;
}

uint64_t monomial_hash(const Term& term) {
  uint64_t hash = 0;
  for (const auto& factor : term.factors) hash = hash_combine(hash, factor->hash);
  return hash;
}

Dim::Dim(int64_t constant, std::vector<Term> terms) : constant_(constant) {
  std::ranges::sort(terms, {}, monomial_hash);
  Sum sum;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant_ = wrapping_add(constant_, term.coefficient);
    } else if (!sum.terms.empty() && monomial_hash(sum.terms.back()) == monomial_hash(term)) {
      sum.terms.back().coefficient = wrapping_add(sum.terms.back().coefficient, term.coefficient);
    } else {
      sum.terms.push_back(std::move(term));
    }
  }
  std::erase_if(sum.terms, [](const Term& term) { return term.coefficient == 0; });
  if (sum.terms.empty()) return;
  for (const Term& term : sum.terms) {
    sum.hash = hash_combine(hash_combine(sum.hash, monomial_hash(term)), term.coefficient);
    for (const auto& factor : term.factors) sum.include(*factor);
  }
  sum_ = std::make_shared<const Sum>(std::move(sum));
}

Dim Dim::axis(size_t id, const Dim& extent) {
  return extent.is(1) ? 0 : of(Atom{AtomKind::Axis, id, {extent}});
}

Dim Dim::gathered(size_t id, const Dim& extent) {
  return of(Atom{AtomKind::Gathered, id, {extent}});
}

Dim Dim::count(size_t id, const Dim& most) {
  return of(Atom{.kind = AtomKind::Count, .id = id, .operands = {most + 1}, .hint = most.hint()});
}

Dim Dim::call(HostFunction function, uint64_t tag, std::vector<Dim> arguments) {
  const bool known = std::ranges::all_of(arguments, &Dim::is_constant);
  const Dim result = of(Atom{
      .kind = AtomKind::Call, .id = tag, .operands = std::move(arguments), .function = function});
  return known ? result.evaluate({}) : result;
}

Dim Dim::of(Atom atom) {
  atom.hash = hash_combine(static_cast<uint64_t>(atom.kind), atom.id);
  atom.kinds = bit_of(atom.kind);
  for (const Dim& operand : atom.operands) {
    atom.hash = hash_combine(atom.hash, operand.hash());
    if (!atom.is_leaf() && operand.sum_) atom.kinds |= operand.sum_->kinds;
  }
  const Range range = range_of(atom);
  atom.lowest = range.lowest;
  atom.highest = range.highest;
  return {0, {Term{1, {std::make_shared<const Atom>(std::move(atom))}}}};
}

Dim Dim::of(const Term& term, int64_t coefficient) {
  return {0, {Term{coefficient, term.factors}}};
}

std::span<const Term> Dim::terms() const {
  return sum_ ? std::span<const Term>(sum_->terms) : std::span<const Term>();
}

const Atom* Dim::as_atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms()[0];
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

bool Dim::same(const Dim& other) const {
  return constant_ == other.constant_ &&
         (sum_ ? sum_->hash : 0) == (other.sum_ ? other.sum_->hash : 0);
}

uint64_t Dim::hash() const { return hash_combine(sum_ ? sum_->hash : 0, constant_); }

bool Dim::mentions(AtomKind kind) const { return sum_ && (sum_->kinds & bit_of(kind)) != 0; }

bool Dim::mentions(AtomKind kind, size_t id) const {
  if (!mentions(kind)) return false;
  bool found = false;
  visit([&](const Atom& atom) { found = found || (atom.kind == kind && atom.id == id); });
  return found;
}

int64_t Dim::evaluate(const Bindings& bindings) const {
  return value_of(*this, [&](const Atom& leaf) {
    if (leaf.kind == AtomKind::Axis) return bindings.axes[leaf.id];
    return leaf.kind == AtomKind::Gathered ? bindings.gathered[leaf.id] : bindings.symbols[leaf.id];
  });
}

int64_t Dim::hint() const {
  return value_of(*this, [](const Atom& leaf) { return leaf.hint; });
}

Dim Dim::substitute(const std::function<std::optional<Dim>(const Atom&)>& replacement) const {
  if (!sum_) return *this;
  int64_t constant = constant_;
  std::vector<Term> all;
  for (const Term& term : terms()) {
    Dim product = term.coefficient;
    for (const auto& factor : term.factors) product = product * substitute_in(*factor, replacement);
    constant = wrapping_add(constant, product.constant_);
    all.insert(all.end(), product.terms().begin(), product.terms().end());
  }
  return recombine({constant, std::move(all)});
}

Dim Dim::substitute(std::span<const Dim> axes, std::span<const Dim> gathered) const {
  if (!is_indexed()) return *this;
  return substitute([&](const Atom& leaf) -> std::optional<Dim> {
    if (leaf.kind == AtomKind::Axis && leaf.id < axes.size()) return axes[leaf.id];
    if (leaf.kind == AtomKind::Gathered && leaf.id < gathered.size()) return gathered[leaf.id];
    return std::nullopt;
  });
}

void Dim::visit(const std::function<void(const Atom&)>& visitor) const {
  for (const Term& term : terms()) {
    for (const auto& factor : term.factors) {
      if (!factor->is_leaf()) {
        for (const Dim& operand : factor->operands) operand.visit(visitor);
      }
      visitor(*factor);
    }
  }
}

std::string Dim::str() const {
  std::string text;
  for (const Term& term : terms()) {
    if (!text.empty()) text += " + ";
    if (term.coefficient != 1) text += fmt::format("{}*", term.coefficient);
    for (const auto& factor : term.factors) text += text_of(*factor) + "*";
    text.pop_back();
  }
  if (text.empty()) return std::to_string(constant_);
  return constant_ == 0 ? text : fmt::format("{} + {}", text, constant_);
}

Dim operator+(const Dim& a, const Dim& b) {
  const int64_t constant = wrapping_add(a.constant_, b.constant_);
  if (!a.sum_ || !b.sum_) {
    Dim sum = a.sum_ ? a : b;
    sum.constant_ = constant;
    return sum;
  }
  std::vector<Term> terms = a.sum_->terms;
  terms.insert(terms.end(), b.sum_->terms.begin(), b.sum_->terms.end());
  return {constant, std::move(terms)};
}

Dim operator*(const Dim& a, const Dim& b) {
  if (!a.sum_ && !b.sum_) return wrapping_multiply(a.constant_, b.constant_);
  if (a.is(1) || b.is(0)) return b;
  if (b.is(1) || a.is(0)) return a;
  const std::vector<Term> right = all_terms(b);
  std::vector<Term> terms;
  for (const Term& left : all_terms(a)) {
    for (const Term& term : right) terms.push_back(product_of(left, term));
  }
  return {0, std::move(terms)};
}

Dim operator-(const Dim& a) { return a * -1; }
Dim operator-(const Dim& a, const Dim& b) { return a + -b; }

std::vector<Term> all_terms(const Dim& dim) {
  std::vector<Term> terms(dim.terms().begin(), dim.terms().end());
  if (dim.constant() != 0) terms.push_back({dim.constant(), {}});
  return terms;
}

std::vector<VaryingPart> varying_parts(const Dim& dim) {
  std::vector<VaryingPart> parts;
  for (const Term& term : all_terms(dim)) {
    Term varying{1, {}};
    Term fixed{1, {}};
    for (const auto& factor : term.factors) {
      (varies(*factor) ? varying : fixed).factors.push_back(factor);
    }
    auto part = std::ranges::find(parts, monomial_hash(varying), [](const VaryingPart& known) {
      return monomial_hash(known.monomial);
    });
    if (part == parts.end()) part = parts.insert(part, {varying, 0});
    part->coefficient = part->coefficient + Dim::of(fixed, term.coefficient);
  }
  return parts;
}

}  // namespace hotloop::ir
