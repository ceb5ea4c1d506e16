// The table of scalar operations. Each is defined once, in scalar_functions.hpp, for the
// evaluator, the CPU and CUDA alike.
#pragma once

#include <cstdint>
#include <string_view>

#include "hotloop/tensor.hpp"

namespace hotloop::ir {

/// The operand types that an operation is defined for. Half and narrow types are in none of the
/// first four: builders compute them in float32.
enum class Domain : uint8_t {
  Real,     ///< float32 and float64.
  Number,   ///< Those and the integers.
  Bits,     ///< The integers and bool.
  Ordered,  ///< Numbers and bool.
  Special,
};

// X(enumerator, function, operands, domain, whether the result is bool)
#define HOTLOOP_REGULAR_SCALAR_OPS(X)        \
  X(Negate, negate, 1, Number, false)        \
  X(Abs, absolute, 1, Number, false)         \
  X(Not, invert, 1, Bits, false)             \
  X(Floor, floor, 1, Real, false)            \
  X(Ceil, ceil, 1, Real, false)              \
  X(Round, round, 1, Real, false)            \
  X(Sqrt, sqrt, 1, Real, false)              \
  X(Exp, exp, 1, Real, false)                \
  X(Expm1, expm1, 1, Real, false)            \
  X(Log, log, 1, Real, false)                \
  X(Log1p, log1p, 1, Real, false)            \
  X(Sigmoid, sigmoid, 1, Real, false)        \
  X(Erf, erf, 1, Real, false)                \
  X(Sin, sin, 1, Real, false)                \
  X(Cos, cos, 1, Real, false)                \
  X(Tan, tan, 1, Real, false)                \
  X(Asin, asin, 1, Real, false)              \
  X(Acos, acos, 1, Real, false)              \
  X(Atan, atan, 1, Real, false)              \
  X(Sinh, sinh, 1, Real, false)              \
  X(Cosh, cosh, 1, Real, false)              \
  X(Tanh, tanh, 1, Real, false)              \
  X(Asinh, asinh, 1, Real, false)            \
  X(Acosh, acosh, 1, Real, false)            \
  X(Atanh, atanh, 1, Real, false)            \
  X(Add, add, 2, Number, false)              \
  X(Subtract, subtract, 2, Number, false)    \
  X(Multiply, multiply, 2, Number, false)    \
  X(Divide, divide, 2, Number, false)        \
  X(Remainder, remainder, 2, Number, false)  \
  X(Power, power, 2, Number, false)          \
  X(Min, minimum, 2, Ordered, false)         \
  X(Max, maximum, 2, Ordered, false)         \
  X(And, bit_and, 2, Bits, false)            \
  X(Or, bit_or, 2, Bits, false)              \
  X(Xor, bit_xor, 2, Bits, false)            \
  X(ShiftLeft, shift_left, 2, Bits, false)   \
  X(ShiftRight, shift_right, 2, Bits, false) \
  X(Equal, equal, 2, Ordered, true)          \
  X(Less, less, 2, Ordered, true)            \
  X(LessEqual, less_equal, 2, Ordered, true)

enum class ScalarOp : uint8_t {
#define HOTLOOP_ENUMERATOR(name, ...) name,
  HOTLOOP_REGULAR_SCALAR_OPS(HOTLOOP_ENUMERATOR)
#undef HOTLOOP_ENUMERATOR
  /// (condition, if true, if false), for any type.
  Select,
  /// Between any two types that are not narrow.
  Cast,
  /// Between any two types of one size.
  Bitcast,
  /// (index, size), in int64. Counts a negative index from the end and clamps it into [0, size).
  /// An index outside [-size, size) makes the run fail with an InputError.
  CheckIndex,
};

struct ScalarOpFacts {
  std::string_view function;  ///< Its name in scalar_functions.hpp.
  size_t operands;
  Domain domain;
  bool gives_bool;
};

const ScalarOpFacts& facts_of(ScalarOp op);
bool contains(Domain domain, DType dtype);

/// One element of any type: its bytes, in the low end.
struct Scalar {
  DType dtype = DType::Float32;
  uint64_t bits = 0;

  /// `value`, cast to a type that is not narrow.
  static Scalar of(DType dtype, double value);
  static Scalar at(const Tensor& tensor, int64_t position);
  double to_double() const;
};

/// The number that a code of float8_e4m3fn stands for.
double float8_value(uint8_t code);

/// What a reduction with Add, Multiply, Min or Max starts from.
Scalar identity_of(ScalarOp combine, DType dtype);

}  // namespace hotloop::ir
