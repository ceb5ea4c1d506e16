#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>

#include "base/fail.hpp"
#include "ir/match.hpp"
#include "ir/print.hpp"
#include "passes/passes.hpp"
#include "passes/usage.hpp"

namespace hotloop::passes {

using namespace ir;

namespace {

/// A product with constant weights, then the Maps with constants that only it goes through.
using Chain = Values;

std::vector<size_t> axes_other_than(size_t kept, size_t rank) {
  std::vector<size_t> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  std::erase(axes, kept);
  return axes;
}

class Siblings {
 public:
  explicit Siblings(const Values& outputs) : usage_(outputs) {
    for (const Value& x : usage_.nodes()) consider(x);
  }

  /// The replacement for `original`, if it ends a chain that has siblings.
  Value replace(const Value& rewritten, const Value& original) {
    rewritten_[&original.node()] = rewritten;
    const auto member = members_.find(&original.node());
    if (member == members_.end() || member->second->chains.size() < 2) return {};
    Group& group = *member->second;
    const size_t axis = column_axis(group.chains[0][0]);
    Dim start = 0;
    for (const Chain& chain : group.chains) {
      if (chain.back() != original) {
        start = start + chain[0].shape()[axis];
        continue;
      }
      if (!group.merged)
        group.merged = merge(group.chains, rewritten_.at(&chain[0].node()).operand(0));
      break;
    }
    return slice(group.merged, static_cast<int64_t>(axis), start, original.shape()[axis]);
  }

 private:
  struct Group {
    std::vector<Chain> chains;
    Value merged;
  };

  bool is_fixed_along(const Value& x, const std::vector<size_t>& axes) const {
    return usage_.is_fixed(x) &&
           std::ranges::all_of(axes, [&](size_t axis) { return is_invariant(x, axis); });
  }

  void consider(const Value& x) {
    const auto* conv = x.as<Conv>();
    if (conv != nullptr ? conv->groups != 1 : x.as<MatMul>() == nullptr || x.as<MatMul>()->exact)
      return;
    const Value& weights = x.operand(1);
    const size_t axis = column_axis(x);
    const std::vector<size_t> batch =
        conv != nullptr ? std::vector<size_t>() : axes_other_than(axis, x.rank() - 2);
    if (!is_fixed_along(weights, batch) || !exact_div(x.shape()[axis], kColumnMultiple)) return;

    Shape form = x.shape();
    form[axis] = 0;
    if (conv != nullptr)
      form.insert(form.end(), weights.shape().begin() + 1, weights.shape().end());
    std::string key =
        fmt::format("{} {} {}", ValueHash()(x.operand(0)), str(x.node().primitive), str(form));
    Chain chain = {x};
    while (true) {
      const Values& users = usage_.users_of(chain.back());
      // Merging would keep whatever else these do from joining the product's epilogue.
      const auto is_plain = [](const Value& user) {
        return user && user.as<Map>() == nullptr && user.as<Concat>() == nullptr;
      };
      if (std::ranges::all_of(users, is_plain)) break;
      if (users.size() != 1 || !users[0] || users[0].as<Map>() == nullptr) return;
      key += fmt::format(" {} {}", str(users[0].node().primitive), name_of(users[0].dtype()));
      for (const Value& operand : users[0].node().operands) {
        if (operand != chain.back() && !is_fixed_along(operand, axes_other_than(axis, x.rank())))
          return;
        key += operand == chain.back() ? "x" : name_of(operand.dtype());
      }
      chain.push_back(users[0]);
    }
    Group& group = groups_[key];
    members_[&chain.back().node()] = &group;
    group.chains.push_back(std::move(chain));
  }

  /// One operand of one link of every chain, side by side along `axis`.
  static Value joined(const std::vector<Chain>& chains, size_t link, size_t operand, size_t axis,
                      const std::vector<size_t>& repeated) {
    Values parts;
    for (const Chain& chain : chains)
      parts.push_back(first_along(chain[link].operand(operand), repeated));
    const std::optional<Scalar> first = uniform_value(parts[0]);
    const bool uniform = link > 0 && first && std::ranges::all_of(parts, [&](const Value& part) {
                           return uniform_value(part) && uniform_value(part)->bits == first->bits;
                         });
    return uniform ? scalar(*first) : concat(parts, static_cast<int64_t>(axis));
  }

  static Value merge(const std::vector<Chain>& chains, const Value& input) {
    const Chain& model = chains[0];
    const size_t axis = column_axis(model[0]);
    Value merged;
    if (model[0].as<Conv>() != nullptr) {
      const Value weights = joined(chains, 0, 1, 0, {});
      Type type = model[0].type();
      type.shape[axis] = weights.size(0);
      merged = make_node(model[0].node().primitive, {input, weights}, {type});
    } else {
      merged = matmul(input, joined(chains, 0, 1, axis, axes_other_than(axis, input.rank() - 2)));
    }
    for (size_t link = 1; link < model.size(); ++link) {
      Values operands;
      for (const Value& operand : model[link].node().operands) {
        operands.push_back(operand == model[link - 1]
                               ? merged
                               : broadcast_to(joined(chains, link, operands.size(), axis,
                                                     axes_other_than(axis, merged.rank())),
                                              merged.shape()));
      }
      merged = make_node(model[link].node().primitive, operands,
                         {{model[link].dtype(), merged.shape()}});
    }
    return merged;
  }

  Usage usage_;
  std::map<std::string, Group> groups_;
  std::unordered_map<const Node*, Group*> members_;
  std::unordered_map<const Node*, Value> rewritten_;
};

}  // namespace

Graph merge_siblings(const Graph& graph, const Target& /*target*/) {
  Siblings siblings(graph.outputs);
  return {graph.inputs, rewrite_knowing(graph.outputs, [&](const Value& x, const Value& original) {
            return siblings.replace(x, original);
          })};
}

}  // namespace hotloop::passes
