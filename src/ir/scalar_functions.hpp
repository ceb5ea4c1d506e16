// The meaning of each scalar operation. NVRTC compiles this text too, so it includes nothing there
// and uses only what both compilers provide.
#ifndef HOTLOOP_SCALAR_FUNCTIONS
#define HOTLOOP_SCALAR_FUNCTIONS

#ifndef __CUDACC_RTC__
#include <math.h>    // NOLINT(modernize-deprecated-headers): CUDA has the overloads unqualified.
#include <string.h>  // NOLINT(modernize-deprecated-headers)
#endif

namespace hotloop::scalar {

struct Half {
  unsigned short bits;
};
struct BFloat {
  unsigned short bits;
};

template <class A, class B>
inline constexpr bool kSame = false;
template <class A>
inline constexpr bool kSame<A, A> = true;
template <class T>
inline constexpr bool kReal = kSame<T, float> || kSame<T, double>;
template <class T>
inline constexpr bool kSigned = T(-1) < T(0);

/// Integers are computed in this, so that overflow wraps.
using Wrapping = unsigned long long;

template <class To, class From>
inline To bitcast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

inline float widen(Half x) {
#ifdef __CUDACC_RTC__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
#else
  const unsigned magnitude = (x.bits & 0x7fffU) << 13;
  const unsigned bits = magnitude >= 0x0f800000U
                            ? magnitude | 0x7f800000U
                            : bitcast<unsigned>(bitcast<float>(magnitude) * 0x1p112F);
  return bitcast<float>(bits | (x.bits & 0x8000U) << 16);
#endif
}

inline float widen(BFloat x) { return bitcast<float>(static_cast<unsigned>(x.bits) << 16); }

inline Half to_half(float x) {
#ifdef __CUDACC_RTC__
  Half half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(x));
  return half;
#else
  const unsigned magnitude = bitcast<unsigned>(x) & 0x7fffffffU;
  unsigned bits = 0;
  if (magnitude >= 0x47800000U) {
    bits = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
  } else if (magnitude < 0x38800000U) {  // Adding a half rounds to the subnormals' step.
    bits = bitcast<unsigned>(bitcast<float>(magnitude) + 0.5F) - 0x3f000000U;
  } else {
    bits = (magnitude - 0x38000000U + 0xfffU + (magnitude >> 13 & 1)) >> 13;
  }
  return {static_cast<unsigned short>(bits | (bitcast<unsigned>(x) >> 16 & 0x8000U))};
#endif
}

inline BFloat to_bfloat(float x) {
  const auto bits = bitcast<unsigned>(x);
  const unsigned rounded = x != x ? bits | 0x400000U : bits + 0x7fffU + (bits >> 16 & 1);
  return {static_cast<unsigned short>(rounded >> 16)};
}

/// A float becomes an integer by truncation to 64 bits, saturated and with NaN as 0, then wraps.
template <class To, class From>
inline To cast(From x) {
  if constexpr (kSame<To, From>) {
    return x;
  } else if constexpr (kSame<From, Half> || kSame<From, BFloat>) {
    return cast<To>(widen(x));
  } else if constexpr (kSame<To, Half>) {
    return to_half(static_cast<float>(x));
  } else if constexpr (kSame<To, BFloat>) {
    return to_bfloat(static_cast<float>(x));
  } else if constexpr (kReal<From> && !kReal<To> && !kSame<To, bool>) {
    if (x != x) return 0;
    if (x < From(-0x1p63)) return static_cast<To>(1ULL << 63);
    if (x < From(0x1p63)) return static_cast<To>(static_cast<long long>(x));
    if (kSigned<To>) return static_cast<To>(~0ULL >> 1);
    return static_cast<To>(x < From(0x1p64) ? static_cast<Wrapping>(x) : ~0ULL);
#ifdef __CUDACC_RTC__
  } else if constexpr (kSame<To, float> && sizeof(From) == 1 && !kSame<From, bool>) {
    // A GPU converts bytes at an eighth of the rate at which it adds.
    return bitcast<float>(0x4b400000 + x) - 0x1.8p23F;
#endif
  } else {
    return static_cast<To>(x);
  }
}

#define HOTLOOP_FROM_LIBRARY(name, function) \
  template <class T>                         \
  inline T name(T x) {                       \
    return ::function(x);                    \
  }
HOTLOOP_FROM_LIBRARY(floor, floor)
HOTLOOP_FROM_LIBRARY(ceil, ceil)
HOTLOOP_FROM_LIBRARY(round, rint)
HOTLOOP_FROM_LIBRARY(sqrt, sqrt)
HOTLOOP_FROM_LIBRARY(exp, exp)
HOTLOOP_FROM_LIBRARY(expm1, expm1)
HOTLOOP_FROM_LIBRARY(log, log)
HOTLOOP_FROM_LIBRARY(log1p, log1p)
HOTLOOP_FROM_LIBRARY(erf, erf)
HOTLOOP_FROM_LIBRARY(sin, sin)
HOTLOOP_FROM_LIBRARY(cos, cos)
HOTLOOP_FROM_LIBRARY(tan, tan)
HOTLOOP_FROM_LIBRARY(asin, asin)
HOTLOOP_FROM_LIBRARY(acos, acos)
HOTLOOP_FROM_LIBRARY(atan, atan)
HOTLOOP_FROM_LIBRARY(sinh, sinh)
HOTLOOP_FROM_LIBRARY(cosh, cosh)
HOTLOOP_FROM_LIBRARY(tanh, tanh)
HOTLOOP_FROM_LIBRARY(asinh, asinh)
HOTLOOP_FROM_LIBRARY(acosh, acosh)
HOTLOOP_FROM_LIBRARY(atanh, atanh)
#undef HOTLOOP_FROM_LIBRARY

#define HOTLOOP_WRAPPING(name, symbol)                                                 \
  template <class T>                                                                   \
  inline T name(T a, T b) {                                                            \
    if constexpr (kReal<T>) {                                                          \
      return a symbol b;                                                               \
    } else {                                                                           \
      return static_cast<T>(static_cast<Wrapping>(a) symbol static_cast<Wrapping>(b)); \
    }                                                                                  \
  }
HOTLOOP_WRAPPING(add, +)
HOTLOOP_WRAPPING(subtract, -)
HOTLOOP_WRAPPING(multiply, *)
#undef HOTLOOP_WRAPPING

template <class T>
inline T negate(T x) {
  if constexpr (kReal<T>) {
    return -x;
  } else {
    return subtract<T>(0, x);
  }
}

template <class T>
inline T absolute(T x) {
  if constexpr (kReal<T>) {
    return ::fabs(x);
  } else {
    return x > T(0) ? x : kSigned<T> ? negate(x) : x;
  }
}

template <class T>
inline T invert(T x) {
  if constexpr (kSame<T, bool>) {
    return !x;
  } else {
    return static_cast<T>(~x);
  }
}

template <class T>
inline T sigmoid(T x) {
#ifdef __CUDACC_RTC__
  if constexpr (kSame<T, float>) return __fdividef(1, 1 + __expf(-x));
#endif
  return T(1) / (T(1) + exp(-x));
}

/// Integers truncate, and give 0 for a divisor of 0.
template <class T>
inline T divide(T a, T b) {
  if constexpr (!kReal<T>) {
    if (b == 0) return 0;
    if (kSigned<T> && b == T(-1)) return negate(a);
  }
  return static_cast<T>(a / b);
}

/// Has the sign of `a`, as in C.
template <class T>
inline T remainder(T a, T b) {
  if constexpr (kReal<T>) {
    return ::fmod(a, b);
  } else {
    return b == 0 || (kSigned<T> && b == T(-1)) ? T(0) : static_cast<T>(a % b);
  }
}

template <class T>
inline T power(T base, T exponent) {
  if constexpr (kReal<T>) {
    return ::pow(base, exponent);
  } else {
    if constexpr (kSigned<T>) {
      if (exponent < 0 && base != 1 && base != -1) return 0;
    }
    T result = 1;
    for (auto bits = static_cast<Wrapping>(exponent); bits != 0; bits >>= 1) {
      if (bits & 1) result = multiply(result, base);
      base = multiply(base, base);
    }
    return result;
  }
}

/// These two pass a NaN on.
template <class T>
inline T minimum(T a, T b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kSame<T, float>) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  return a < b || a != a ? a : b;
}

template <class T>
inline T maximum(T a, T b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kSame<T, float>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  return a > b || a != a ? a : b;
}

template <class T>
inline T bit_and(T a, T b) {
  return static_cast<T>(a & b);
}

template <class T>
inline T bit_or(T a, T b) {
  return static_cast<T>(a | b);
}

template <class T>
inline T bit_xor(T a, T b) {
  return static_cast<T>(a ^ b);
}

/// Shifts by the type's width or more move every bit out.
template <class T>
inline T shift_left(T a, T b) {
  const auto by = static_cast<Wrapping>(b);
  return by < 8 * sizeof(T) ? static_cast<T>(static_cast<Wrapping>(a) << by) : T(0);
}

template <class T>
inline T shift_right(T a, T b) {
  const auto by = static_cast<Wrapping>(b);
  if (by < 8 * sizeof(T)) return static_cast<T>(a >> by);
  return kSigned<T> ? static_cast<T>(static_cast<long long>(a) >> 63) : T(0);
}

template <class T>
inline bool equal(T a, T b) {
  return a == b;
}

template <class T>
inline bool less(T a, T b) {
  return a < b;
}

template <class T>
inline bool less_equal(T a, T b) {
  return a <= b;
}

template <class T>
inline T select(bool condition, T if_true, T if_false) {
  return condition ? if_true : if_false;
}

/// Sets `*fault` to 1 for an index out of range.
template <class T>
inline T check_index(T index, T size, volatile int* fault) {
  if (index >= -size && index < size) return index < 0 ? index + size : index;
  *fault = 1;
  return 0;
}

}  // namespace hotloop::scalar

#endif
