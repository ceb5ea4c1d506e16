#include "cpu/vector_loops.hpp"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>
#include <vector>

namespace hotloop::cpu {
namespace {

void expect_accurate(ir::ScalarOp op, double (*exact)(double)) {
  std::vector<float> xs = {INFINITY, -INFINITY, -0.0F};
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 9973) {
    xs.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  std::vector<float> ys(xs.size());
  vector_map_loop(op, DType::Float32, DType::Float32)(ys.data(), xs.data(), nullptr, nullptr,
                                                      std::ssize(xs));
  for (size_t i = 0; i < xs.size(); ++i) {
    const double wanted = exact(xs[i]);
    const double allowed = 4e-7 * std::abs(wanted) + std::numeric_limits<float>::min();
    const bool right = std::isnan(wanted)
                           ? std::isnan(ys[i])
                           : ys[i] == static_cast<float>(wanted) ||
                                 (std::isfinite(allowed) && std::abs(ys[i] - wanted) <= allowed);
    ASSERT_TRUE(right) << "at " << xs[i] << ": " << ys[i] << " should be " << wanted;
  }
}

TEST(VectorLoops, Exp) { expect_accurate(ir::ScalarOp::Exp, std::exp); }
TEST(VectorLoops, Log) { expect_accurate(ir::ScalarOp::Log, std::log); }
TEST(VectorLoops, Sin) { expect_accurate(ir::ScalarOp::Sin, std::sin); }
TEST(VectorLoops, Cos) { expect_accurate(ir::ScalarOp::Cos, std::cos); }
TEST(VectorLoops, Tanh) { expect_accurate(ir::ScalarOp::Tanh, std::tanh); }
TEST(VectorLoops, Erf) { expect_accurate(ir::ScalarOp::Erf, std::erf); }
TEST(VectorLoops, Sigmoid) {
  expect_accurate(ir::ScalarOp::Sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); });
}

}  // namespace
}  // namespace hotloop::cpu
