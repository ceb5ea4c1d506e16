// Fourier transforms, window functions and the mel filter bank.
#include <bit>
#include <cmath>
#include <numbers>

#include "onnx/ops/common.hpp"
#include "onnx/ops/families.hpp"

namespace hotloop::onnx {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

/// The longest transform that is one matrix product.
constexpr int64_t kLongestDirect = 1024;

/// The same where the matrix costs more than its use: if the length varies, so that each call would
/// work the matrix out, or if few rows share it.
constexpr int64_t kShort = 64;

struct Complex {
  Value real;
  Value imaginary;  ///< Absent for zero.

  template <class Function>
  Complex each(Function function) const {
    return {function(real), imaginary ? function(imaginary) : Value()};
  }
};

template <class Multiply>
Complex product(const Complex& a, const Complex& b, Multiply multiply) {
  if (!a.imaginary) return {multiply(a.real, b.real), multiply(a.real, b.imaginary)};
  return {multiply(a.real, b.real) - multiply(a.imaginary, b.imaginary),
          multiply(a.real, b.imaginary) + multiply(a.imaginary, b.real)};
}

/// The matrix of exp(sign 2 pi i row column / length).
Complex roots_of_unity(const Shape& shape, const Dim& length, int sign, DType dtype) {
  const Value steps =
      binary(ScalarOp::Remainder, arange(shape[0], 1) * arange(shape[1]), ir::scalar(length));
  const Value angles =
      cast(arange(length), DType::Float64) * (sign * kTurn / number(length, DType::Float64));
  const auto look_up = [&](ScalarOp function) {
    return gather(cast(map(function, {angles}), dtype), 0, steps);
  };
  return {look_up(ScalarOp::Cos), look_up(ScalarOp::Sin)};
}

Value fitted(const Value& x, const Dim& length) {
  return pad_axis(x, -1, 0, length - x.size(-1), zero(x.dtype()));
}

/// The largest factor that is not above the square root.
int64_t split_factor(int64_t length) {
  auto factor = static_cast<int64_t>(std::sqrt(length));
  while (length % factor != 0) --factor;
  return factor;
}

Complex transform(const Complex& x, const Dim& bins, int sign, int64_t longest = kLongestDirect);

/// exp(sign pi i n^2 / length), for int64 `n`.
Complex chirp(const Value& n, const Dim& length, int sign, DType dtype) {
  const Value steps = binary(ScalarOp::Remainder, square(n), ir::scalar(2 * length));
  const Value angles =
      cast(steps, DType::Float64) * (sign * std::numbers::pi / number(length, DType::Float64));
  return {cast(map(ScalarOp::Cos, {angles}), dtype), cast(map(ScalarOp::Sin, {angles}), dtype)};
}

/// Bluestein's transform, for any length: a convolution with a chirp, done by transforms whose
/// length is a power of two. One program serves all the lengths that need the same power.
Complex chirp_transform(const Complex& x, const Dim& bins, int sign) {
  const Dim length = x.real.size(-1);
  const DType dtype = x.real.dtype();
  int64_t size = 1;
  while (size < 2 * length - 1) size *= 2;
  const auto fast = [&](const Complex& y, int direction) {
    return transform(y, size, direction, kShort);
  };
  const Value distance = minimum(arange(size), ir::scalar(Dim(size)) - arange(size));
  const Complex filter =
      fast(chirp(distance, length, -sign, dtype), -1).each([&](const Value& part) {
        return part / static_cast<double>(size);
      });
  Complex y = product(x, chirp(arange(length), length, sign, dtype), std::multiplies());
  y = fast(y.each([&](const Value& part) { return fitted(part, size); }), -1);
  y = fast(product(y, filter, std::multiplies()), 1);
  y = y.each([&](const Value& part) { return slice(part, -1, 0, bins); });
  return product(y, chirp(arange(bins), length, sign, dtype), std::multiplies());
}

/// The first `bins` frequencies of the last axis. One that is over `longest` takes a step of Cooley
/// and Tukey's, if its length has factors.
Complex transform(const Complex& x, const Dim& bins, int sign, int64_t longest) {
  const Dim length = x.real.size(-1);
  const DType dtype = x.real.dtype();
  if (length <= (length.is_constant() ? longest : kShort)) {
    // A quiet frequency is a small difference of large terms, which TF32 would bury.
    const auto exactly = [](const Value& a, const Value& b) {
      return matmul(a, b, {.exact = true});
    };
    return product(x, roots_of_unity({length, bins}, length, sign, dtype), exactly);
  }
  const int64_t rows = length <= longest ? 1 : split_factor(length.specialize());
  if (rows == 1) return chirp_transform(x, bins, sign);

  const int64_t columns = length.specialize() / rows;
  const Shape leading = head(x.real.shape(), x.real.rank() - 1);
  const auto flipped = [](const Value& y) { return swap_axes(y, -2, -1); };
  Complex y = x.each([&](const Value& part) {
    return reshape(part, join(leading, {rows, columns}));
  });
  y = transform(y.each(flipped), rows, sign, longest).each(flipped);
  y = product(y, roots_of_unity({rows, columns}, rows * columns, sign, dtype), std::multiplies());
  return transform(y, columns, sign, longest).each([&](const Value& part) {
    return slice(reshape(flipped(part), join(leading, {length})), -1, 0, bins);
  });
}

/// Takes apart a tensor whose last axis holds a real part, or a real and an imaginary one.
Complex unpack(const Value& x) {
  const bool is_complex = x.size(-1) != 1;
  require(!is_complex || x.size(-1) == 2, "the last axis must have size 1 or 2");
  return {widened(take(x, -1, 0)), is_complex ? widened(take(x, -1, 1)) : Value()};
}

Value pack(const Complex& x, DType dtype) {
  const auto [real, imaginary] =
      x.each([&](const Value& part) { return unsqueeze(cast(part, dtype), -1); });
  return imaginary ? ir::concat({real, imaginary}, -1) : real;
}

Dim length_of(const Context& node, size_t index, const Dim& fallback) {
  Dim length = node.has_input(index) ? node.dim_of(node.input(index)) : fallback;
  require(length > 0, "a length must be positive, but one is {}", length.hint());
  return length;
}

Results dft(const Context& node) {
  const Value x = node.input(0);
  const int64_t given = node.has_input(2) ? node.dim_of(node.input(2)).specialize()
                                          : node.integer("axis", node.opset() < 20 ? 1 : -2);
  const auto axis = static_cast<int64_t>(ir::normalize_axis(given, x.rank()));
  const bool inverse = node.flag("inverse");
  const bool from_half = inverse && node.flag("onesided");
  const Dim length = length_of(node, 1, from_half ? 2 * (x.size(axis) - 1) : x.size(axis));
  const Dim half = floor_div(length, 2) + 1;

  Complex y = unpack(x).each([&](const Value& part) {
    Value signal = fitted(move_axis(part, axis, -1), length);
    if (!from_half) return signal;
    // Each frequency counts for its mirror image too, unless it is its own.
    const Value twice = 2 * arange(length);
    const Value copies = cast(less_equal(twice, ir::scalar(length)), signal.dtype()) +
                         cast(less(0, twice) & less(twice, ir::scalar(length)), signal.dtype());
    return signal * copies;
  });
  y = transform(y, node.flag("onesided") && !inverse ? half : length, inverse ? 1 : -1);
  if (from_half) y.imaginary = {};
  return pack(y.each([&](const Value& part) {
    return move_axis(inverse ? part / number(length, part.dtype()) : part, -1, axis);
  }),
              x.dtype());
}

/// The first and the middle bin of a real signal are real, and any sign of their imaginary part is
/// within rounding. But PyTorch exports `angle` with the test `imaginary > 0`, so at an exact zero
/// a negative bin has the phase -pi, where the network was trained on pi. ONNX Runtime's rounding
/// mostly gives pi as well, except at lengths that are powers of two, which stay exact here too.
Complex with_phases_of_pi(const Complex& spectrum, const Dim& length) {
  if (!length.is_constant() || std::has_single_bit(static_cast<uint64_t>(length.hint()))) {
    return spectrum;
  }
  const Value twice = 2 * arange(spectrum.real.size(-1));
  const Value is_real = equal(binary(ScalarOp::Remainder, twice, ir::scalar(length)), 0);
  const Complex size = spectrum.each([](const Value& part) { return map(ScalarOp::Abs, {part}); });
  return {spectrum.real, select(is_real, size.imaginary + size.real * 0x1p-60, spectrum.imaginary)};
}

Results stft(const Context& node) {
  Value x = node.input(0);
  if (x.rank() == 2) x = unsqueeze(x, -1);
  require(x.rank() == 3, "the signal must have a batch axis, a time axis and its parts");
  const Value window = node.optional_input(2);
  const Dim step = length_of(node, 1, 0);
  const Dim length = length_of(node, 3, window ? window.size(0) : x.size(1));
  optional_of_shape(node, 2, {length});
  require(length <= x.size(1), "the signal has {} samples, but a frame takes {}", x.size(1).hint(),
          length.hint());
  const Shape shape = {x.size(0), floor_div(x.size(1) - length, step) + 1, length};
  const Shape at = axes_of(shape);
  const Complex frames = unpack(x).each([&](const Value& part) {
    const Value frame = reindex(part, shape, {at[0], at[1] * step + at[2]});
    return window ? frame * widened(window) : frame;
  });
  const Dim bins = node.flag("onesided", true) ? floor_div(length, 2) + 1 : length;
  const Complex spectrum = transform(frames, bins, -1);
  return pack(frames.imaginary ? spectrum : with_phases_of_pi(spectrum, length), x.dtype());
}

/// The sum of cos(k angle) times the k-th coefficient, over one turn.
Value cosine_window(const Context& node, const std::vector<double>& coefficients) {
  const DType dtype = node.dtype("output_datatype", DType::Float32);
  const DType real = dtype == DType::Float64 ? dtype : DType::Float32;
  const Dim size = checked_sizes({node.dim_of(node.input(0))})[0];
  const Value step = kTurn / number(node.flag("periodic", true) ? size : size - 1, real);
  const Value angles = cast(arange(size), real) * step;
  Value total = zero(real);
  for (size_t k = 1; k < coefficients.size(); ++k) {
    total = total + coefficients[k] * map(ScalarOp::Cos, {static_cast<double>(k) * angles});
  }
  return cast(total + coefficients[0], dtype);
}

Results hann_window(const Context& node) { return cosine_window(node, {0.5, -0.5}); }
Results blackman_window(const Context& node) { return cosine_window(node, {0.42, -0.5, 0.08}); }

Results hamming_window(const Context& node) {
  if (node.opset() < 29) return cosine_window(node, {25.0 / 46, -21.0 / 46});
  return cosine_window(node, {node.real("alpha", 0.54), -node.real("beta", 0.46)});
}

/// Triangles between frequencies that are evenly spaced on the mel scale, log(1 + hertz / 700).
Results mel_weight_matrix(const Context& node) {
  constexpr DType kReal = DType::Float64;
  const Dim filters = length_of(node, 0, 0);
  const Dim length = length_of(node, 1, 0);
  const auto given = [&](size_t index) { return cast(reshape(node.input(index), {}), kReal); };
  const Value lowest = map(ScalarOp::Log1p, {given(3) / 700});
  const Value step = (map(ScalarOp::Log1p, {given(4) / 700}) - lowest) / number(filters + 2, kReal);
  const auto corner = [&](int which) {
    const Value mel = lowest + cast(arange(filters) + which, kReal) * step;
    return floor(number(length + 1, kReal) * 700 * map(ScalarOp::Expm1, {mel}) / given(2));
  };
  const Value bin = cast(arange(floor_div(length, 2) + 1, 1), kReal);
  const Value peak = corner(1);
  const Value width = where(less(bin, peak), peak - corner(0), corner(2) - peak);
  const Value weights = maximum(1 - abs(bin - peak) / maximum(width, 1), 0);
  return cast(weights, node.dtype("output_datatype", DType::Float32));
}

constexpr Operator kOperators[] = {
    {"BlackmanWindow", 17, blackman_window, "output_datatype periodic"},
    {"DFT", 17, dft, "axis inverse onesided"},
    {"HammingWindow", 17, hamming_window, "output_datatype periodic"},
    {"HammingWindow", 29, hamming_window, "alpha beta output_datatype periodic"},
    {"HannWindow", 17, hann_window, "output_datatype periodic"},
    {"MelWeightMatrix", 17, mel_weight_matrix, "output_datatype"},
    {"STFT", 17, stft, "onesided"},
};

}  // namespace

Family signal_operators() { return kOperators; }

}  // namespace hotloop::onnx
