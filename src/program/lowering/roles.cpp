#include "program/lowering/roles.hpp"

#include <algorithm>
#include <map>
#include <span>

#include "base/dtype.hpp"
#include "base/hash.hpp"
#include "ir/match.hpp"
#include "program/lowering/logical_kernel.hpp"

namespace hotloop::lowering {

using namespace ir;

namespace {

constexpr int64_t kLongestUnrolledRow = 8;
constexpr int64_t kLongestUnrolledWindow = 64;
constexpr int64_t kLargestInlinedConcat = 8192;
constexpr size_t kMostInlinedParts = 8;

/// Bounds on a kernel's code: copies of one expression, and operations in a chain.
constexpr double kMostCopies = 128;
constexpr int kLongestChain = 128;

/// Arithmetic on coordinates of up to this many operations is repeated rather than stored.
constexpr int kCheap = 64;

/// Evaluations for each element, beyond which a value is stored. It leaves room for an RGB image
/// that is read as four channels.
constexpr double kMostRecomputation = 1.4;

/// From this many elements on, a half's bytes matter more than the rounding that a float32 spares.
constexpr double kManyHalves = 1 << 18;

/// Folding may grow the data up to this many elements.
constexpr int64_t kLargestExpansion = 1 << 20;

bool stays_packed(const Value& x) {
  return x.as<Constant>() != nullptr && x.as<Constant>()->stays_packed;
}

double hinted_count(const Value& x) { return static_cast<double>(count_of(x.shape()).hint()); }

Dim reduced_count(const Value& x) {
  Dim count = 1;
  for (const size_t axis : x.as<Reduce>()->axes) count = count * x.operand(0).shape()[axis];
  return count;
}

/// Whether the view `x` only cuts its operand into rows along one of `axes`, as into heads.
bool cuts_into_rows(const Value& x, const std::vector<size_t>& axes) {
  return axes.size() == 1 && hinted_count(x) <= hinted_count(x.operand(0));
}

/// Whether some coordinate in or just under `x` mixes one of `axes` with another axis.
bool slides(const Value& x, const std::vector<size_t>& axes, int depth) {
  if (const auto* view = x.as<Reindex>()) {
    if (cuts_into_rows(x, axes)) return false;
    return std::ranges::any_of(view->coordinates, [&](const Dim& coordinate) {
      bool reduced = false;
      bool kept = false;
      coordinate.visit([&](const Atom& atom) {
        if (atom.kind == AtomKind::Axis)
          (std::ranges::count(axes, atom.id) != 0 ? reduced : kept) = true;
      });
      return reduced && kept;
    });
  }
  return depth > 0 && x.as<Map>() != nullptr &&
         std::ranges::any_of(x.node().operands, [&](const Value& operand) {
           return slides(operand, axes, depth - 1);
         });
}

bool is_unrolled(const Value& x) {
  const Dim count = reduced_count(x);
  if (!count.is_constant() || count.constant() > kLongestUnrolledWindow) return false;
  return count.constant() <= kLongestUnrolledRow || slides(x.operand(0), x.as<Reduce>()->axes, 4);
}

bool is_inlinable(const Value& x, const Role& role) {
  if (x.as<Concat>() != nullptr) {
    const Dim count = count_of(x.shape());
    return count.is_constant() && count.constant() <= kLargestInlinedConcat &&
           x.node().operands.size() <= kMostInlinedParts && !role.is_operand;
  }
  return x.as<Map>() != nullptr || x.as<Reindex>() != nullptr || x.as<Iota>() != nullptr ||
         role.unrolled;
}

/// Channels last, for the axes of whatever `image` is a view of.
std::vector<size_t> channels_last(const Value& image, const Value& source) {
  const Shape coordinates =
      image == source ? axes_of(image.shape()) : image.as<Reindex>()->coordinates;
  const auto speed = [&](size_t axis) {
    int rank = 0;
    for (const size_t mentioned : {0, 2, 3, 1}) {
      if (coordinates[axis].mentions(AtomKind::Axis, mentioned)) return rank;
      ++rank;
    }
    return -1;
  };
  std::vector<size_t> order = row_major(source.rank());
  std::ranges::stable_sort(order, {}, speed);
  return order;
}

/// One place in one kernel where a value is computed, if it is inlined.
struct Use {
  double evaluations;
  double copies = 1;
  int chain = 0;
  size_t loop_depth = 0;
  bool in_reduction = false;
};

/// Keyed by the kernel and the views on the way, so that uses which index alike count once.
using Uses = std::map<uint64_t, Use>;

class Analysis {
 public:
  Roles run(const Values& nodes, const Values& outputs) {
    for (const Value& x : nodes) look_forward(x);
    for (const Value& output : outputs) use_in_own_kernel(output, 0);
    for (auto x = nodes.rbegin(); x != nodes.rend(); ++x) look_back(*x);
    return std::move(roles_);
  }

 private:
  struct Facts {
    /// The operations needed to compute an element from its coordinates, if that is possible.
    std::optional<int> arithmetic;
    bool is_mask = false;
    /// The operations since a quantised activation's codes, while each only applies a constant.
    std::optional<int> decoding;
    /// It is a product, or can be computed in the epilogue of one, and has not been rounded yet.
    bool is_unrounded_product = false;
    int64_t constant_elements = 0;
    Uses uses;
  };

  Role& role_of(const Value& x) { return roles_[&x.node()]; }
  Facts& facts_of(const Value& x) { return facts_[&x.node()]; }

  void look_forward(const Value& x) {
    const Node& node = x.node();
    Role& role = role_of(x);
    Facts& facts = facts_of(x);
    role.unrolled = x.as<Reduce>() != nullptr && is_unrolled(x);
    role.is_static = node.loops.empty() && x.as<Input>() == nullptr && x.as<Loop>() == nullptr &&
                     is_constant(x.shape());
    map_dims(node.primitive, [&](const Dim& dim) {
      role.is_static = role.is_static && !dim.mentions(AtomKind::Symbol);
      return dim;
    });
    if (x.as<Map>() != nullptr || is_view(x) || x.as<Iota>() != nullptr || uniform_value(x)) {
      facts.arithmetic = x.as<Map>() != nullptr ? 1 : 0;
    }
    for (const Value& operand : node.operands) {
      role.is_static = role.is_static && role_of(operand).is_static && !stays_packed(operand);
      role.is_activation = role.is_activation || role_of(operand).is_activation;
      const Facts& known = facts_of(operand);
      facts.constant_elements += known.constant_elements;
      facts.arithmetic =
          facts.arithmetic && known.arithmetic
              ? std::optional(std::min(*facts.arithmetic + *known.arithmetic, 2 * kCheap))
              : std::nullopt;
    }
    role.is_activation = is_product(x) || (role.is_activation && x.as<Prefix>() == nullptr &&
                                           (x.as<Reduce>() == nullptr || role.unrolled));
    facts.decoding = decoding_of(x);
    facts.is_unrounded_product = is_product(x) || (!is_half(x.dtype()) && follows_product(x));
    facts.is_mask = x.dtype() == DType::Bool && facts.arithmetic.value_or(2 * kCheap) < 2 * kCheap;
    if (!role.is_static) return;
    const int64_t count = count_of(x.shape()).constant();
    if (x.as<Constant>() != nullptr) facts.constant_elements = count;
    role.is_static =
        is_view(x) || count <= std::max(kLargestExpansion, 8 * facts.constant_elements);
    facts.constant_elements = std::min(facts.constant_elements, count);
  }

  bool follows_product(const Value& x) {
    const bool moves_all = is_view(x) && count_of(x.shape()).same(count_of(x.operand(0).shape()));
    if (!moves_all && x.as<Map>() == nullptr) return false;
    return facts_of(x.operand(0)).is_unrounded_product &&
           std::ranges::all_of(std::span(x.node().operands).subspan(1), [&](const Value& other) {
             return role_of(source_of(other)).is_static;
           });
  }

  bool is_codes(const Value& x) { return is_byte(x.dtype()) && role_of(x).is_activation; }

  std::optional<int> decoding_of(const Value& x) {
    constexpr int kLongestDecoding = 4;
    if (is_codes(x)) return 0;
    const bool is_cheap =
        is_map(x, ScalarOp::Cast) || is_map(x, ScalarOp::Subtract) || is_map(x, ScalarOp::Multiply);
    if (!is_cheap) return std::nullopt;
    const std::optional<int> before = facts_of(x.operand(0)).decoding;
    const bool applies_constant =
        x.node().operands.size() == 1 || role_of(source_of(x.operand(1))).is_static;
    return before && *before < kLongestDecoding && applies_constant ? std::optional(*before + 1)
                                                                    : std::nullopt;
  }

  /// A constant times one number, as a product's scales are times a dynamic one.
  bool is_rescaled_constant(const Value& x) {
    const auto is_at_hand = [&](const Value& operand) {
      return role_of(source_of(operand)).is_static || count_of(source_of(operand).shape()).is(1);
    };
    return is_map(x, ScalarOp::Multiply) && std::ranges::all_of(x.node().operands, is_at_hand);
  }

  /// Whether a coordinate is below one number, as the true part of a padded list is.
  static bool is_length_mask(const Value& x) {
    return is_map(x, ScalarOp::Less) && x.operand(0).as<Iota>() != nullptr &&
           count_of(source_of(x.operand(1)).shape()).is(1);
  }

  /// A tensor less its mean, which a norm reads twice. The tensor itself is in memory anyway.
  static bool is_centered(const Value& x) {
    if (!is_map(x, ScalarOp::Subtract) || !is_view(x.operand(1))) return false;
    constexpr double kLongRow = 1 << 14;
    return hinted_count(source_of(x.operand(1))) * kLongRow <= hinted_count(x);
  }

  void use_in_own_kernel(const Value& x, size_t loop_depth) {
    facts_of(x).uses[hash_combine(0, ++kernels_)] = {.evaluations = hinted_count(x),
                                                     .loop_depth = loop_depth};
  }

  bool is_worth_inlining(const Value& x) {
    const Facts& facts = facts_of(x);
    const Role& role = role_of(x);
    if (is_view(x) || x.as<Iota>() != nullptr || facts.arithmetic.value_or(kCheap) < kCheap)
      return true;
    const bool converts_input =
        is_map(x, ScalarOp::Cast) && source_of(x.operand(0)).as<Input>() != nullptr;
    const bool widens_many = is_map(x, ScalarOp::Cast) && x.dtype() == DType::Float32 &&
                             is_half(x.operand(0).dtype()) && hinted_count(x) >= kManyHalves;
    if (converts_input || widens_many) return true;
    // Between quantised layers, memory holds the bytes and not the floats on either side of them.
    if (is_codes(x) && is_map(x, ScalarOp::Cast)) return false;
    // Likewise the halves that a product is rounded to, and not its sums.
    if (is_half(x.dtype()) && is_map(x, ScalarOp::Cast) && follows_product(x)) return false;
    if (facts.decoding.value_or(0) > 0 || is_rescaled_constant(x) || is_length_mask(x)) return true;
    const auto terms = static_cast<double>(role.unrolled ? reduced_count(x).constant() : 1);
    double evaluations = 0;
    for (const auto& [key, use] : facts.uses) {
      if (use.loop_depth > x.node().loops.size() || use.chain >= kLongestChain ||
          use.copies * terms > kMostCopies || (role.unrolled && use.in_reduction)) {
        return false;
      }
      evaluations += use.evaluations;
    }
    return evaluations <= (is_centered(x) ? 3 : kMostRecomputation) * hinted_count(x);
  }

  void look_back(const Value& x) {
    const Node& node = x.node();
    Role& role = role_of(x);
    if (role.is_static) {
      const bool computed = is_view(x) || x.as<Iota>() != nullptr || facts_of(x).is_mask;
      role.kind = computed ? Role::Kind::Inlined : Role::Kind::Folded;
      return;
    }
    const bool inlinable = is_inlinable(x, role);
    if (role.is_operand || !inlinable || !is_worth_inlining(x)) {
      role.kind = Role::Kind::Stored;
      facts_of(x).uses.clear();
      use_in_own_kernel(x, node.loops.size());
    }
    if (is_product(x)) {
      for (const Value& operand : node.operands) read_in_place(x, operand);
    } else if (inlinable || x.as<Reduce>() != nullptr) {
      pass_uses_on(x);
    } else {
      const bool repeats = x.as<Loop>() != nullptr;
      const size_t depth = x.as<Carried>() != nullptr ? node.loops.size() - 1 : node.loops.size();
      for (const Value& operand : node.operands)
        use_in_own_kernel(operand, depth + (repeats ? 1 : 0));
    }
    facts_of(x).uses.clear();
  }

  void read_in_place(const Value& product, const Value& operand) {
    const Value& source = operand_source(operand);
    Role& role = role_of(source);
    role.is_operand = true;
    if (product.as<Conv>() != nullptr && operand == product.operand(0)) {
      role.wanted_order = channels_last(operand, source);
    }
    // Otherwise a transposed input would keep a whole stream of layers, and their norms,
    // transposed.
    const bool meets_weights = product.as<MatMul>() != nullptr && operand == product.operand(0) &&
                               role_of(product.operand(1)).is_static;
    if (meets_weights && role.wanted_order.empty() && source.rank() > 0 &&
        (operand == source ||
         operand.as<Reindex>()->coordinates.back().same(axes_of(operand.shape()).back()))) {
      role.wanted_order = row_major(source.rank());
    }
  }

  void pass_uses_on(const Value& x) {
    const Values& operands = x.node().operands;
    for (auto [key, use] : facts_of(x).uses) {
      ++use.chain;
      if (x.as<Reduce>() != nullptr) {
        const auto terms = static_cast<double>(reduced_count(x).hint());
        use.evaluations *= terms;
        use.copies *= role_of(x).unrolled ? terms : 1;
        use.in_reduction = use.in_reduction || !role_of(x).unrolled;
      }
      for (size_t index = 0; index < operands.size(); ++index) {
        const bool moves = x.as<Map>() == nullptr && (index == 0 || x.as<Reindex>() == nullptr);
        Use passed = use;
        if (x.as<Concat>() != nullptr)
          passed.evaluations *= hinted_count(operands[index]) / hinted_count(x);
        if (x.as<Concat>() != nullptr) passed.copies *= static_cast<double>(operands.size());
        Uses& uses = facts_of(operands[index]).uses;
        Use& known = uses.try_emplace(moves ? hash_combine(key, x.node().serial) : key, passed)
                         .first->second;
        known.chain = std::max(known.chain, passed.chain);
      }
    }
  }

  Roles roles_;
  std::unordered_map<const Node*, Facts> facts_;
  uint64_t kernels_ = 0;
};

}  // namespace

const Value& operand_source(const Value& operand) {
  if (!is_view(operand)) return operand;
  const bool bends =
      std::ranges::any_of(operand.as<Reindex>()->coordinates, [](const Dim& coordinate) {
        bool found = false;
        coordinate.visit([&](const Atom& atom) {
          found = found ||
                  (atom.is_indexed() && (atom.kind == AtomKind::Min || atom.kind == AtomKind::Max));
        });
        return found;
      });
  return bends ? operand : operand.operand(0);
}

Roles assign_roles(const Values& nodes, const Values& outputs) {
  return Analysis().run(nodes, outputs);
}

}  // namespace hotloop::lowering
