#include "ir/scalar_op.hpp"

#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/dtype.hpp"
#include "ir/scalar_types.hpp"

namespace hotloop::ir {
namespace {

#define HOTLOOP_FACTS(name, function, operands, domain, gives_bool) \
  ScalarOpFacts{#function, operands, Domain::domain, gives_bool},
constexpr std::array kFacts = {
    HOTLOOP_REGULAR_SCALAR_OPS(HOTLOOP_FACTS)  //
    ScalarOpFacts{"select", 3, Domain::Special, false},
    ScalarOpFacts{"cast", 1, Domain::Special, false},
    ScalarOpFacts{"bitcast", 1, Domain::Special, false},
    ScalarOpFacts{"check_index", 2, Domain::Special, false},
};
#undef HOTLOOP_FACTS
static_assert(kFacts.size() == static_cast<size_t>(ScalarOp::CheckIndex) + 1);

Scalar from_bytes(DType dtype, const void* bytes) {
  Scalar result{dtype};
  std::memcpy(&result.bits, bytes, size_of(dtype));
  return result;
}

}  // namespace

const ScalarOpFacts& facts_of(ScalarOp op) { return kFacts.at(static_cast<size_t>(op)); }

bool contains(Domain domain, DType dtype) {
  if (is_narrow(dtype)) return domain == Domain::Special;
  return with_type(dtype, [&]<class T>(T) { return contains_type<T>(domain); });
}

Scalar Scalar::of(DType dtype, double value) {
  return with_type(dtype, [&]<class T>(T) {
    const T element = scalar::cast<T>(value);
    return from_bytes(dtype, &element);
  });
}

Scalar Scalar::at(const Tensor& tensor, int64_t position) {
  const auto stride = static_cast<int64_t>(size_of(tensor.dtype()));
  return from_bytes(tensor.dtype(),
                    static_cast<const std::byte*>(tensor.data()) + position * stride);
}

double Scalar::to_double() const {
  return with_type(dtype, [&]<class T>(T element) {
    std::memcpy(&element, &bits, sizeof(T));
    return scalar::cast<double>(element);
  });
}

double float8_value(uint8_t code) {
  const int exponent = code >> 3 & 15;
  const int mantissa = code & 7;
  if (exponent == 15 && mantissa == 7) return NAN;
  const double size =
      exponent == 0 ? std::ldexp(mantissa, -9) : std::ldexp(8 + mantissa, exponent - 10);
  return code < 0x80 ? size : -size;
}

Scalar identity_of(ScalarOp combine, DType dtype) {
  if (combine == ScalarOp::Add) return Scalar::of(dtype, 0);
  if (combine == ScalarOp::Multiply) return Scalar::of(dtype, 1);
  ensure(combine == ScalarOp::Min || combine == ScalarOp::Max, "a reduction has an identity");
  const bool highest = combine == ScalarOp::Min;
  return with_type(dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      const T limit = highest ? std::numeric_limits<T>::max() : std::numeric_limits<T>::min();
      return from_bytes(dtype, &limit);
    } else {
      return Scalar::of(dtype, highest ? HUGE_VAL : -HUGE_VAL);
    }
  });
}

}  // namespace hotloop::ir
