// The evaluator against values worked out from the primitives' definitions.
#include "ir/evaluate.hpp"

#include <cmath>

#include "hotloop/error.hpp"
#include "ir/build.hpp"
#include "ir/symbols.hpp"
#include "tests/support/tensors.hpp"

namespace hotloop::ir {
namespace {

using Numbers = std::vector<double>;

Value given(std::vector<int64_t> shape, const Numbers& values, DType dtype = DType::Float32) {
  return constant(test::tensor_of(dtype, std::move(shape), values));
}

Numbers result_of(const Value& value) { return test::values_of(evaluate(Values{value})[0]); }

double apply(ScalarOp op, DType dtype, double a, double b) {
  const std::vector<Scalar> operands = {Scalar::of(dtype, a), Scalar::of(dtype, b)};
  return evaluate(op, dtype, operands).to_double();
}

TEST(Scalars, IntegersWrapAndNeverTrap) {
  EXPECT_EQ(apply(ScalarOp::Add, DType::Int8, 127, 1), -128);
  EXPECT_EQ(apply(ScalarOp::Divide, DType::Int32, -7, 2), -3);
  EXPECT_EQ(apply(ScalarOp::Divide, DType::Int32, 7, 0), 0);
  EXPECT_EQ(apply(ScalarOp::Divide, DType::Int32, INT32_MIN, -1), INT32_MIN);
  EXPECT_EQ(apply(ScalarOp::Remainder, DType::Int64, -7, 3), -1);
  EXPECT_EQ(apply(ScalarOp::Power, DType::Int32, -3, 3), -27);
  EXPECT_EQ(apply(ScalarOp::ShiftLeft, DType::UInt8, 255, 8), 0);
  EXPECT_EQ(apply(ScalarOp::ShiftRight, DType::Int8, -5, 9), -1);
}

TEST(Views, APositionOutsideItsTensorIsRefused) {
  const Value x = given({3}, {1, 2, 3});
  EXPECT_EQ(result_of(slice(x, 0, 2, 3, -1)), (Numbers{3, 2, 1}));
  EXPECT_EQ(result_of(slice(x, 0, 3, 0)), Numbers{});
  EXPECT_THROW(slice(x, 0, 1, 3), ModelError);
  EXPECT_THROW(slice(x, 0, 1, 3, -1), ModelError);
  EXPECT_THROW(take(x, 0, 3), ModelError);
}

TEST(Scalars, HalvesRoundToNearestEven) {
  EXPECT_EQ(Scalar::of(DType::Float16, 2049).to_double(), 2048);
  EXPECT_EQ(Scalar::of(DType::Float16, 2051).to_double(), 2052);
  EXPECT_EQ(Scalar::of(DType::Float16, 65519).to_double(), 65504);
  EXPECT_EQ(Scalar::of(DType::Float16, 65520).to_double(), INFINITY);
  EXPECT_EQ(Scalar::of(DType::Float16, 0x1.8p-24).to_double(), 0x1p-23);
  EXPECT_EQ(Scalar::of(DType::BFloat16, 259).to_double(), 260);
  EXPECT_TRUE(std::isnan(Scalar::of(DType::BFloat16, NAN).to_double()));
}

TEST(Scalars, Identities) {
  EXPECT_EQ(identity_of(ScalarOp::Max, DType::Int8).to_double(), -128);
  EXPECT_EQ(identity_of(ScalarOp::Min, DType::UInt64).bits, UINT64_MAX);
  EXPECT_EQ(identity_of(ScalarOp::Min, DType::Bool).bits, 1U);
  EXPECT_EQ(identity_of(ScalarOp::Max, DType::Float32).to_double(), -INFINITY);
}

TEST(Evaluate, MovesElements) {
  const Value x = given({2, 3}, {1, 2, 3, 4, 5, 6});
  EXPECT_EQ(result_of(swap_axes(x, 0, 1)), (Numbers{1, 4, 2, 5, 3, 6}));
  EXPECT_EQ(result_of(slice(x, 1, 2, 2, -2)), (Numbers{3, 1, 6, 4}));
  EXPECT_EQ(result_of(reshape(swap_axes(x, 0, 1), {2, 3})), (Numbers{1, 4, 2, 5, 3, 6}));
  EXPECT_EQ(result_of(pad(x, {0, 1}, {-1, 0}, scalar(x.dtype(), 9))), (Numbers{9, 1, 2, 3}));
  EXPECT_EQ(result_of(concat({x, given({2, 1}, {7, 8})}, 1)), (Numbers{1, 2, 3, 7, 4, 5, 6, 8}));
  const Value indices = given({2}, {-1, 0}, DType::Int64);
  EXPECT_EQ(result_of(gather(x, 1, checked_indices(indices, 3))), (Numbers{3, 1, 6, 4}));
  EXPECT_THROW(result_of(checked_indices(indices - 3, 3)), InputError);
}

TEST(Evaluate, TransposesInBlocks) {
  const Shape shape = {70, 3, 45};
  const Value positions =
      constant(evaluate(Values{iota(shape, flatten_index(axes_of(shape), shape))})[0]);
  const Shape axes = axes_of({45, 3, 70});
  EXPECT_EQ(result_of(swap_axes(positions, 0, 2)),
            result_of(iota({45, 3, 70}, axes[2] * 135 + axes[1] * 45 + axes[0])));
}

TEST(Evaluate, ReducesScansSortsAndScatters) {
  const Value x = given({2, 3}, {3, 1, 3, -4, NAN, 6});
  const Value y = given({2, 3}, {1, 2, 3, 4, 5, 6});
  EXPECT_EQ(result_of(sum(y, {0})), (Numbers{5, 7, 9}));
  EXPECT_EQ(result_of(sum(given({3}, {1e8, 1, -1e8}), {0})), Numbers{1});
  EXPECT_EQ(result_of(reduce(ScalarOp::Multiply, given({0}, {}), {0})), Numbers{1});
  EXPECT_EQ(result_of(prefix(ScalarOp::Multiply, y, 1)), (Numbers{1, 2, 6, 4, 20, 120}));
  EXPECT_EQ(result_of(arg_sort(x, 1, false)), (Numbers{1, 0, 2, 0, 2, 1}));
  EXPECT_EQ(result_of(arg_sort(x, 1, true)), (Numbers{0, 2, 1, 1, 2, 0}));
  const Value positions = given({3}, {4, -1, 4}, DType::Int64);
  const Value updates = given({3}, {10, 20, 30});
  EXPECT_EQ(result_of(scatter(y, positions, updates)), (Numbers{1, 2, 3, 4, 30, 6}));
  EXPECT_EQ(result_of(scatter(y, positions, updates, ScalarOp::Add)), (Numbers{1, 2, 3, 4, 45, 6}));
}

TEST(Evaluate, Products) {
  for (const DType dtype : {DType::Float16, DType::Float64, DType::Int32}) {
    const Value x = given({2, 2}, {1, -2, 3, 4}, dtype);
    EXPECT_EQ(result_of(matmul(x, x)), (Numbers{-5, -10, 15, 10}));
    const Value image = given({1, 2, 4}, {1, 2, 3, 4, 5, 6, 7, 8}, dtype);
    EXPECT_EQ(result_of(conv(image, reshape(x, {2, 1, 2}), {{2}, {2}, {2}, {1}, {3}}, 2)),
              (Numbers{-4, -6, 4, 24, 50, 24}));
  }
}

TEST(Evaluate, AttentionIsItsFormula) {
  const Value q = given({1, 2}, {1, 2});
  const Value k = given({3, 2}, {0, 1, 1, 0, -1, 1});
  const Value bias = given({1, 3}, {0, 1, -INFINITY});
  const Value whole = make_node(Attention{0.5, true}, {q, k, k * 3, bias}, {q.type()});
  const Value spelled = matmul(softmax(matmul(q, swap_axes(k, 0, 1)) * 0.5 + bias, 1), k * 3);
  const std::vector<Tensor> results = evaluate(Values{whole, spelled});
  EXPECT_TRUE(test::agree(results[0], results[1], 1e-6));
}

TEST(Evaluate, Loops) {
  SymbolTable table;
  const Dim step = table.iteration(5);
  const Values states = begin_loop(step, {scalar(Dim(0)), scalar(Dim(1))});
  const Values results =
      end_loop(step, states, {states[1], states[0] + states[1]}, {states[0] * scalar(step)});
  EXPECT_EQ(result_of(results[1]), Numbers{8});
  EXPECT_EQ(result_of(results[2]), (Numbers{0, 1, 2, 6, 12}));
}

}  // namespace
}  // namespace hotloop::ir
