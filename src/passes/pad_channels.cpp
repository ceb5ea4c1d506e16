#include <algorithm>
#include <map>
#include <set>

#include "ir/match.hpp"
#include "passes/passes.hpp"
#include "passes/usage.hpp"

namespace hotloop::passes {

using namespace ir;

namespace {

constexpr int kLongestPath = 64;

/// How a value's channels depend on those of its operands.
enum class Link : uint8_t {
  Opaque,
  Repeats,    ///< All its channels are the same.
  Fixed,      ///< It is made from constants.
  Pointwise,  ///< A Map.
  Slice,      ///< A run of its operand's channels.
  Depthwise,  ///< A convolution with constant weights, of one channel for each.
  Product,    ///< A product with constant weights, which have a part for each channel.
};

/// The channels that one product reads, back to the products that make them.
class Channels {
 public:
  Channels(const Usage& usage, size_t axis, int64_t count)
      : usage_(usage), axis_(axis), count_(count) {}

  /// Whether all of them can be traced, and nothing but `reader` needs what lies on the way.
  bool belong_to(const Value& reader) {
    if (!trace(reader.operand(0), 0, 0)) return false;
    bool has_product = false;
    for (const auto& [x, starts] : starts_) {
      const auto is_inside = [&](const Value& user) {
        return user == reader || (user && starts_.contains(user) && link_of(user) != Link::Product);
      };
      if (!std::ranges::all_of(usage_.users_of(x), is_inside) ||
          std::ssize(starts) * count_ > x.shape()[axis_].constant()) {
        return false;
      }
      has_product = has_product || link_of(x) == Link::Product;
    }
    return has_product;
  }

  /// The channels of `x` from `start` on, then the last few again. Copies, unlike zeros, can make
  /// no operation fail that did not before. `x` is what rewriting has made of `original`.
  Value padded(const Value& x, const Value& original, int64_t start) {
    Value& result = padded_[{original.node().serial, start}];
    if (!result) result = pad(x, original, start);
    return result;
  }

 private:
  int64_t width() const {
    return (count_ + kColumnMultiple - 1) / kColumnMultiple * kColumnMultiple;
  }

  std::optional<int64_t> slice_start(const Value& x) const {
    if (!is_view(x) || x.operand(0).rank() != x.rank()) return std::nullopt;
    const Shape axes = axes_of(x.shape());
    const Shape& coordinates = x.as<Reindex>()->coordinates;
    for (size_t axis = 0; axis < x.rank(); ++axis) {
      const bool kept = (coordinates[axis] - axes[axis]).is(0) &&
                        (x.shape()[axis] - x.operand(0).shape()[axis]).is(0);
      if (axis != axis_ && !kept) return std::nullopt;
    }
    const Dim start = coordinates[axis_] - axes[axis_];
    return start.is_constant() ? std::optional(start.constant()) : std::nullopt;
  }

  Link link_of(const Value& x) const {
    if (is_invariant(x, axis_)) return Link::Repeats;
    if (!x.shape()[axis_].is_constant()) return Link::Opaque;
    if (usage_.is_fixed(x)) return Link::Fixed;
    if (x.as<Map>() != nullptr) return Link::Pointwise;
    if (slice_start(x)) return Link::Slice;
    const auto* conv = x.as<Conv>();
    if ((conv == nullptr && x.as<MatMul>() == nullptr) || axis_ != column_axis(x) ||
        !usage_.is_fixed(x.operand(1))) {
      return Link::Opaque;
    }
    if (conv == nullptr || conv->groups == 1) return Link::Product;
    return x.size(1).is(conv->groups) && x.operand(1).size(1).is(1) ? Link::Depthwise
                                                                    : Link::Opaque;
  }

  bool trace(const Value& x, int64_t start, int path) {
    const Link link = link_of(x);
    if (link == Link::Repeats || link == Link::Fixed) return true;
    if (link == Link::Opaque || path == kLongestPath) return false;
    if (!starts_[x].insert(start).second || link == Link::Product) return true;
    if (link == Link::Pointwise) {
      return std::ranges::all_of(
          x.node().operands, [&](const Value& operand) { return trace(operand, start, path + 1); });
    }
    return trace(x.operand(0), start + slice_start(x).value_or(0), path + 1);
  }

  /// For constants, which are folded later.
  Value copied(const Value& x, size_t axis, int64_t start) const {
    std::vector<size_t> repeated;
    for (size_t other = 0; other < x.rank(); ++other) {
      if (other != axis && is_invariant(x, other)) repeated.push_back(other);
    }
    const Value once = first_along(x, repeated);
    const auto along = static_cast<int64_t>(axis);
    const int64_t extra = width() - count_;
    Shape shape = x.shape();
    shape[axis] = width();
    return broadcast_to(concat({slice(once, along, start, count_),
                                slice(once, along, start + count_ - extra, extra)},
                               along),
                        shape);
  }

  Value pad(const Value& x, const Value& original, int64_t start) {
    const OriginScope origin(x.node().origin);
    Type type = x.type();
    type.shape[axis_] = width();
    Primitive primitive = x.node().primitive;
    Values operands = x.node().operands;
    const auto pad_operand = [&](size_t index, int64_t from) {
      return padded(x.operand(index), original.operand(index), from);
    };
    switch (link_of(original)) {
      case Link::Repeats: return broadcast_to(first_along(x, {axis_}), type.shape);
      case Link::Fixed: return copied(x, axis_, start);
      case Link::Slice: return pad_operand(0, start + slice_start(original).value_or(0));
      case Link::Pointwise:
        for (size_t index = 0; index < operands.size(); ++index)
          operands[index] = pad_operand(index, start);
        break;
      case Link::Depthwise:
        std::get<Conv>(primitive).groups = width();
        operands = {pad_operand(0, start), copied(operands[1], 0, start)};
        break;
      default: operands[1] = copied(operands[1], x.as<Conv>() != nullptr ? 0 : axis_, start);
    }
    return make_node(std::move(primitive), std::move(operands), {std::move(type)});
  }

  const Usage& usage_;
  size_t axis_;
  int64_t count_;
  std::unordered_map<Value, std::set<int64_t>, ValueHash> starts_;
  std::map<std::pair<uint64_t, int64_t>, Value> padded_;
};

}  // namespace

Graph pad_channels(const Graph& graph, const Target& target) {
  if (target.operand_alignment == 1) return graph;
  const Usage usage(graph.outputs);
  const auto rule = [&](const Value& x, const Value& original) -> Value {
    const auto* conv = x.as<Conv>();
    if (conv != nullptr ? conv->groups != 1 : x.as<MatMul>() == nullptr) return {};
    const size_t axis = column_axis(x);
    const Value& data = x.operand(0);
    const Dim& count = data.shape()[axis];
    const size_t bytes = size_of(target.stored_operand(data.dtype()));
    if (!count.is_constant() || count.constant() < kColumnMultiple ||
        count.constant() * static_cast<int64_t>(bytes) % target.operand_alignment == 0 ||
        count.constant() % kColumnMultiple == 0) {
      return {};
    }
    Channels channels(usage, axis, count.constant());
    if (!channels.belong_to(original)) return {};
    const Value padded = channels.padded(data, original.operand(0), 0);
    return make_node(x.node().primitive,
                     {slice(padded, static_cast<int64_t>(axis), 0, count), x.operand(1)},
                     {x.type()});
  };
  return {graph.inputs, rewrite_knowing(graph.outputs, rule)};
}

}  // namespace hotloop::passes
