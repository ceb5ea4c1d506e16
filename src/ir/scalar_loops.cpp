#include "ir/scalar_loops.hpp"

#include <algorithm>

#include "ir/scalar_types.hpp"

namespace hotloop::ir {
namespace {

[[noreturn]] void undefined(ScalarOp op, DType dtype) {
  fail<Error>("internal error: {} is not defined for {}; please report this", facts_of(op).function,
              name_of(dtype));
}

template <class T>
T unchanged(T x) {
  return x;
}

int64_t floor_quotient(int64_t a, int64_t b) {
  if (b <= 0) return 0;
  if (((a | b) >> 32) == 0) return static_cast<uint32_t>(a) / static_cast<uint32_t>(b);
  return a / b - (a % b < 0 ? 1 : 0);
}

int64_t floor_remainder(int64_t a, int64_t b) { return b <= 0 ? 0 : a - floor_quotient(a, b) * b; }

int64_t checked_index(int64_t index, int64_t size) {
  int fault = 0;
  const int64_t position = scalar::check_index(index, size, &fault);
  if (fault != 0) fail<InputError>("index {} is out of range for an axis of size {}", index, size);
  return position;
}

void check_indices(void* result, const void* indices, const void* sizes, const void* /*unused*/,
                   int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<int64_t*>(result)[i] = checked_index(static_cast<const int64_t*>(indices)[i],
                                                     static_cast<const int64_t*>(sizes)[i]);
  }
}

template <class T>
MapLoop regular_loop(ScalarOp op) {
  switch (op) {
#define HOTLOOP_CASE(name, function, operands, domain, gives_bool) \
  case ScalarOp::name:                                             \
    if constexpr (contains_type<T>(Domain::domain)) {              \
      return Elementwise<&scalar::function<T>>::apply;             \
    }                                                              \
    break;
    HOTLOOP_REGULAR_SCALAR_OPS(HOTLOOP_CASE)
#undef HOTLOOP_CASE
    default: break;
  }
  return nullptr;
}

std::pair<RowLoop, PrefixLoop> combining_loops(ScalarOp combine, DType dtype) {
  const auto loops = []<class Loops>(Loops) {
    return std::pair<RowLoop, PrefixLoop>(Loops::reduce, Loops::prefix);
  };
  return with_type(dtype, [&]<class T>(T) -> std::pair<RowLoop, PrefixLoop> {
    if constexpr (contains_type<T>(Domain::Number)) {
      using Wide = std::conditional_t<std::is_floating_point_v<T>, double, T>;
      if (combine == ScalarOp::Add) return loops(Combining<T, Wide, scalar::add>());
      if (combine == ScalarOp::Multiply) return loops(Combining<T, T, scalar::multiply>());
    }
    if constexpr (contains_type<T>(Domain::Ordered)) {
      if (combine == ScalarOp::Min) return loops(Combining<T, T, scalar::minimum>());
      if (combine == ScalarOp::Max) return loops(Combining<T, T, scalar::maximum>());
    }
    undefined(combine, dtype);
  });
}

}  // namespace

MapLoop map_loop(ScalarOp op, DType result, DType operand) {
  if (op == ScalarOp::CheckIndex) return check_indices;
  if (op == ScalarOp::Select) {
    return with_size(size_of(result),
                     []<class T>(T) -> MapLoop { return Elementwise<&scalar::select<T>>::apply; });
  }
  if (op == ScalarOp::Bitcast || (op == ScalarOp::Cast && result == operand)) {
    return with_size(size_of(result),
                     []<class T>(T) -> MapLoop { return Elementwise<&unchanged<T>>::apply; });
  }
  if (op == ScalarOp::Cast) {
    return with_type(operand, [&]<class From>(From) {
      return with_type(result, []<class To>(To) -> MapLoop {
        return Elementwise<&scalar::cast<To, From>>::apply;
      });
    });
  }
  const MapLoop loop = with_type(operand, [&]<class T>(T) { return regular_loop<T>(op); });
  if (loop == nullptr) undefined(op, operand);
  return loop;
}

MapLoop index_loop(AtomKind kind) {
  switch (kind) {
    case AtomKind::FloorDiv: return Elementwise<&floor_quotient>::apply;
    case AtomKind::Mod: return Elementwise<&floor_remainder>::apply;
    case AtomKind::Min: return regular_loop<int64_t>(ScalarOp::Min);
    case AtomKind::Max: return regular_loop<int64_t>(ScalarOp::Max);
    default: fail<Error>("internal error: a host function has coordinates; please report this");
  }
}

RowLoop reduce_loop(ScalarOp combine, DType dtype) { return combining_loops(combine, dtype).first; }

PrefixLoop prefix_loop(ScalarOp combine, DType dtype) {
  return combining_loops(combine, dtype).second;
}

}  // namespace hotloop::ir
