// Attention with shared key heads and with ends, as decoders use it, on every back end.
#include <cmath>

#include "ir/build.hpp"
#include "ir/composites.hpp"
#include "tests/support/every_backend.hpp"

namespace hotloop::test {
namespace {

using namespace ir;

HOTLOOP_BACKEND_SUITE(Decoding);

/// Size 0 counts the queries, and size 1 the keys. What no query sees is NaN.
Value causal_attention(Leaves& g, int64_t width, DType dtype, bool has_bias) {
  const Dim& queries = g.size(0);
  const Dim& keys = g.size(1);
  const Value unused = g.input({2, 1, 1, 1}, DType::Int64, {0, 3});
  const auto cache = [&] {
    const Value is_used = less(iota({keys, 1}, Dim::axis(0, keys)), scalar(keys) - unused);
    const Value all = where(is_used, g.input({2, 2, keys, width}, dtype), scalar(dtype, NAN));
    const Shape shape = {2, 6, keys, width};
    Shape at = axes_of(shape);
    at[1] = floor_div(at[1], 3);
    return reindex(all, shape, at);
  };
  const Value ends = iota({queries, 1}, Dim::axis(0, queries) + keys - queries + 1) - unused;
  const Value bias = has_bias ? g.input({6, queries, keys}) : Value();
  const Value asked = g.input({2, 6, queries, width}, dtype);
  const Value key_cache = cache();
  return attention(asked, key_cache, cache(), 0.3, {bias, ends});
}

TEST_P(Decoding, FewQueriesMeetManyKeys) {
  check([](Leaves& g) { return Values{causal_attention(g, 64, DType::Float16, false)}; },
        {{1, 600}, {1, 5}, {4, 70}});
  check([](Leaves& g) { return Values{causal_attention(g, 24, DType::Float32, true)}; },
        {{1, 300}, {3, 9}});
}

TEST_P(Decoding, APromptSkipsWhatIsMasked) {
  check([](Leaves& g) { return Values{causal_attention(g, 32, DType::Float16, true)}; },
        {{90, 140}, {5, 9}});
  check([](Leaves& g) { return Values{causal_attention(g, 64, DType::Float16, false)}; },
        {{200, 204}, {64, 67}});
}

TEST_P(Decoding, TheWidestHead) {
  check([](Leaves& g) { return Values{causal_attention(g, 256, DType::Float16, false)}; },
        {{1, 70}, {9, 20}});
}

}  // namespace
}  // namespace hotloop::test
