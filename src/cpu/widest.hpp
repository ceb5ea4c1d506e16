// Compiles a loop for each width of vector, and picks the widest that the processor has.
#pragma once

namespace hotloop::cpu {

// Each wrapper has `loop` inlined into it, and so compiled for its instruction set.

template <auto loop, class... Arguments>
[[gnu::flatten]] void for_baseline(Arguments... arguments) {
  loop(arguments...);
}

#ifdef __x86_64__
template <auto loop, class... Arguments>
[[gnu::flatten, gnu::target("avx2,fma")]] void for_avx2(Arguments... arguments) {
  loop(arguments...);
}

template <auto loop, class... Arguments>
[[gnu::flatten, gnu::target("avx2,fma,avx512f,avx512vl,avx512bw,avx512dq")]] void for_avx512(
    Arguments... arguments) {
  loop(arguments...);
}

inline bool has_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

inline bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq");
}
#endif

template <auto loop>
decltype(loop) widest() {
#ifdef __x86_64__
  if (has_avx512()) return for_avx512<loop>;
  if (has_avx2()) return for_avx2<loop>;
#endif
  return for_baseline<loop>;
}

}  // namespace hotloop::cpu
