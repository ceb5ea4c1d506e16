// With a = (A - za) sa and b = (B - zb) sb, a sum of products over a depth of K is
//
//     (sum(A B) - za sum(B) - zb (sum(A) - K za)) sa sb,
//
// so long as no zero point or scale changes along the depth. Only sum(A B) is heavy work.
#include <algorithm>
#include <unordered_set>

#include "base/dtype.hpp"
#include "ir/match.hpp"
#include "passes/packed_weights.hpp"
#include "passes/passes.hpp"
#include "passes/usage.hpp"

namespace hotloop::passes {

using namespace ir;

namespace {

/// One instruction of the tensor cores takes this many float8 codes.
constexpr int64_t kLeastFloat8Depth = 32;
constexpr const char* kPrefersFloats = "this device is faster at depthwise convolutions in floats";

Axes as_axes(const std::vector<size_t>& axes) { return {axes.begin(), axes.end()}; }

/// `x` without the copies that broadcasting has made.
Value compact(const Value& x) { return first_along(x, repeated_axes(x, x.rank())); }

/// Gives bytes the other sign, and moves their zero point with them.
Coded flipped(Coded coded) {
  const bool is_signed = coded.codes.dtype() == DType::Int8;
  const double shift = is_signed ? 128 : -128;
  const Value& source = source_of(coded.codes);
  const Value bytes = binary(ScalarOp::Xor, bitcast(source, DType::UInt8), 0x80);
  const Value codes = is_signed ? bytes : bitcast(bytes, DType::Int8);
  coded.codes = is_view(coded.codes)
                    ? reindex(codes, coded.codes.shape(), coded.codes.as<Reindex>()->coordinates)
                    : codes;
  const Value zero = coded.zero ? compact(coded.zero) + shift : scalar(DType::Int32, shift);
  const bool vanishes = known_range(zero) == std::pair(0.0, 0.0);
  coded.zero = vanishes ? Value() : broadcast_to(zero, coded.codes.shape());
  return coded;
}

/// A MatMul or a Conv whose second operand is quantised.
class Product {
 public:
  static std::optional<Product> of(const Value& x, const Target& target) {
    if ((x.as<MatMul>() == nullptr && x.as<Conv>() == nullptr) ||
        (x.dtype() != DType::Float32 && x.dtype() != DType::Int32)) {
      return std::nullopt;
    }
    const std::optional<Coded> b = as_coded(x.operand(1));
    return b ? std::optional(Product(x, *b, target)) : std::nullopt;
  }

  /// Why the codes of both operands cannot be multiplied as they are. Empty if they can.
  std::string obstacle() const {
    if (!a_) return "only its weights are quantised";
    const auto is_steady = [](const Coded& coded, const std::vector<size_t>& axes) {
      return std::ranges::all_of(axes, [&](size_t axis) {
        return (!coded.zero || is_invariant(coded.zero, axis)) &&
               (!coded.scale || is_invariant(coded.scale, axis));
      });
    };
    if (!is_steady(*a_, summed_axes(0)) || !is_steady(b_, summed_axes(1))) {
      return "a scale or a zero point changes within a sum";
    }
    if (conv_ != nullptr && std::ranges::any_of(conv_->pads, [](auto& pad) { return pad < 0; })) {
      return "its padding is negative";
    }
    if (prefers_floats() && x_.dtype() == DType::Float32) return kPrefersFloats;
    if (is_byte(a_->codes.dtype()) && is_byte(b_.codes.dtype())) return overflow();
    if (a_->codes.dtype() != DType::Float8E4M3FN || b_.codes.dtype() != DType::Float8E4M3FN) {
      return "its operands are not both bytes, or both float8_e4m3fn";
    }
    if (!target_.float8_operands) return "float8 needs sm_89 or later, and a precision below fp32";
    const bool is_dense = conv_ == nullptr || conv_->groups == 1;
    return is_dense && proven_at_most(kLeastFloat8Depth, depth()) ? "" : "its sums are too short";
  }

  /// Integer sums too may be computed in floats later, where that is exact.
  std::string float_reason() const { return prefers_floats() ? kPrefersFloats : obstacle(); }

  /// If there is no obstacle.
  Value of_codes() const {
    Value result = is_byte(b_.codes.dtype()) ? of_bytes() : multiplied(a_->codes, b_.codes);
    if (x_.dtype() == DType::Int32) return result;
    result = cast(result, DType::Float32);
    if (!a_->scale && !b_.scale) return result;
    const Value one = scalar(DType::Float32, 1);
    return result * ((a_->scale ? compact(a_->scale) : one) *
                     (b_.scale ? by_column(compact(b_.scale)) : one));
  }

  /// Absent unless it is a float matmul with one matrix of constant weights.
  Value of_packed_weights() const {
    const size_t batch = x_.rank() - 2;
    if (conv_ != nullptr || x_.dtype() != DType::Float32) return {};
    for (size_t axis = 0; axis < batch; ++axis) {
      if (!is_invariant(x_.operand(1), axis)) return {};
    }
    Coded matrix = b_;
    for (Value* part : {&matrix.codes, &matrix.zero, &matrix.scale}) {
      if (!*part) continue;
      const Shape shape = {part->size(-2), part->size(-1)};
      Shape at = axes_of(shape);
      at.insert(at.begin(), batch, 0);
      *part = reindex(*part, shape, at);
    }
    const std::optional<PackedWeights> weights = as_packed(matrix);
    return weights ? packed_matmul(x_.operand(0), *weights) : Value();
  }

 private:
  Product(const Value& x, Coded b, const Target& target)
      : x_(x), conv_(x.as<Conv>()), a_(as_coded(x.operand(0))), b_(std::move(b)), target_(target) {}

  bool prefers_floats() const {
    return target_.depthwise_conv && conv_ != nullptr && conv_->groups > 1 &&
           b_.codes.size(1).is(1);
  }

  /// The axes of an operand that one sum runs along.
  std::vector<size_t> summed_axes(size_t operand) const {
    if (conv_ == nullptr) return {x_.rank() - 1 - operand};
    const Axes all_but_first = axis_range(1, x_.rank());
    return {all_but_first.begin(), all_but_first.end()};
  }

  Dim depth() const {
    Dim terms = 1;
    for (const size_t axis : summed_axes(1)) terms = terms * b_.codes.shape()[axis];
    return terms;
  }

  /// Integer operators may wrap around, but a sum that stands for real numbers must not.
  std::string overflow() const {
    constexpr int64_t kSafeDepth = INT32_MAX / (255 * 255);
    return x_.dtype() == DType::Int32 || depth() <= kSafeDepth ? ""
                                                               : "its sums could overflow int32";
  }

  /// What has an entry for each column of the second operand, placed as the result has them.
  Value by_column(const Value& x) const { return conv_ != nullptr ? swap_axes(x, 0, 1) : x; }

  Window window() const {
    const Shape& taps = b_.codes.shape();
    return {Shape(taps.begin() + 2, taps.end()), conv_->strides, conv_->dilations, conv_->pads,
            Shape(x_.shape().begin() + 2, x_.shape().end())};
  }

  Value multiplied(const Value& a, const Value& b) const {
    return conv_ != nullptr ? conv(a, b, window(), conv_->groups) : matmul(a, b);
  }

  /// Writes the padding out as `zero`, since a step would fill it with 0.
  Value padded(const Value& image, const Value& zero, Window& window) const {
    Shape before(2, 0);
    Shape after(2, 0);
    for (size_t axis = 0; axis < window.taps.size(); ++axis) {
      const Dim reach = (window.sizes[axis] - 1) * window.strides[axis] +
                        (window.taps[axis] - 1) * window.dilations[axis] + 1;
      before.push_back(std::exchange(window.pads[axis], 0));
      after.push_back(max(reach - before.back() - image.shape()[axis + 2], 0));
    }
    return pad(image, before, after, cast(zero, image.dtype()));
  }

  /// For each element of the result, the sum of the codes of `image` that its window covers.
  Value window_sums(const Value& image, const Window& window) const {
    Shape grouped = image.shape();
    grouped[1] = b_.codes.size(1);
    grouped.insert(grouped.begin() + 1, conv_->groups);
    const Value pixels = squeeze(sum(summable(reshape(image, grouped)), {2}), 2);
    const Value sums = sum(unfold(pixels, window, scalar(DType::Int32, 0)),
                           axis_range(x_.rank(), 2 * x_.rank() - 2));
    Shape at = axes_of(x_.shape());
    at[1] = floor_div(at[1], floor_div(x_.size(1), conv_->groups));
    at.resize(sums.rank(), 0);
    return reindex(sums, x_.shape(), at);
  }

  Value of_bytes() const {
    const Coded b = b_.codes.dtype() == DType::UInt8 ? flipped(b_) : b_;
    Coded a = *a_;
    if (a.codes.dtype() == DType::Int8) {
      // What follows a ReLU is often int8 with a zero point of -128, which as uint8 needs none.
      const Coded other = flipped(a);
      if (!target_.signed_bytes || (conv_ != nullptr && a.zero && !other.zero)) a = other;
    }
    const auto integers = [](const Value& zero) { return cast(compact(zero), DType::Int32); };

    Value sums;
    Value sums_of_a;
    if (conv_ != nullptr) {
      Window sliding = window();
      if (a.zero) a.codes = padded(a.codes, compact(a.zero), sliding);
      sums = conv(a.codes, b.codes, sliding, conv_->groups);
      if (b.zero) sums_of_a = window_sums(a.codes, sliding);
    } else {
      sums = matmul(a.codes, b.codes);
      if (b.zero) sums_of_a = sum(summable(a.codes), {-1});
    }
    if (a.zero) {
      const size_t batch = conv_ != nullptr ? 0 : x_.rank() - 2;
      const Value once = first_along(b.codes, repeated_axes(b.codes, batch));
      sums = sums - integers(a.zero) * by_column(sum(summable(once), as_axes(summed_axes(1))));
    }
    if (!b.zero) return sums;
    if (a.zero) sums_of_a = sums_of_a - integers(a.zero) * cast(scalar(depth()), DType::Int32);
    return sums - by_column(integers(b.zero)) * sums_of_a;
  }

  Value x_;
  const Conv* conv_;
  std::optional<Coded> a_;
  Coded b_;
  const Target& target_;
};

class Rewriter {
 public:
  Rewriter(const Graph& graph, const Target& target) : usage_(graph.outputs), target_(target) {}

  Value operator()(const Value& x, const Value& original) {
    if (const std::optional<Product> product = Product::of(x, target_)) {
      if (!product->obstacle().empty()) return product->of_packed_weights();
      if (x.dtype() == DType::Float32) rescaled_.insert(original);
      return broadcast_to(product->of_codes(), x.shape());
    }
    const auto is_rescaled = [&](const Value& operand) { return rescaled_.contains(operand); };
    if (std::ranges::none_of(original.node().operands, is_rescaled)) return {};
    rescaled_.insert(original);
    return without_division(x, original);
  }

 private:
  /// The last bit of what follows a rescaled product differs from the model's own anyway. So a
  /// quantiser there may multiply by the reciprocal of its scale, at a tenth of the cost.
  Value without_division(const Value& x, const Value& original) const {
    const auto clamps = [](const Value& user) {
      return user && (is_map(user, ScalarOp::Less) || is_map(user, ScalarOp::Select));
    };
    const Values& users = usage_.users_of(original);
    if (!is_map(x, ScalarOp::Divide) || users.size() != 2 || !std::ranges::all_of(users, clamps)) {
      return {};
    }
    const double scale = uniform_real(x.operand(1)).value_or(0);
    return scale > 0x1p-60 && scale < 0x1p60 ? x.operand(0) * (1 / scale) : Value();
  }

  Usage usage_;
  const Target& target_;
  std::unordered_set<Value, ValueHash> rescaled_;
};

}  // namespace

Graph quantize_products(const Graph& graph, const Target& target) {
  Rewriter rewriter(graph, target);
  return {graph.inputs, rewrite_knowing(graph.outputs, std::ref(rewriter))};
}

FloatReasons float_reasons(const Graph& graph, const Target& target) {
  FloatReasons reasons;
  for (const Value& x : nodes_of(graph.outputs)) {
    const std::optional<Product> product = Product::of(x, target);
    if (product && x.node().origin) reasons[*x.node().origin] = product->float_reason();
  }
  return reasons;
}

}  // namespace hotloop::passes
