// The CPU back end's caches and threads. Its results are tested in tests/program.
#include "cpu/backend.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "cpu/onednn.hpp"
#include "ir/evaluate.hpp"
#include "program/lower.hpp"
#include "tests/support/layers.hpp"

namespace hotloop::test {
namespace {

class CpuBackend : public testing::Test {
 protected:
  struct Case {
    std::vector<int64_t> symbols;
    std::vector<Tensor> inputs;
    Tensor expected;
  };

  Case case_of(int64_t rows) {
    Case made{leaves_.symbols_for({rows}), leaves_.make_inputs({rows})};
    made.expected = ir::evaluate(outputs_, made.inputs, made.symbols)[0];
    return made;
  }

  testing::AssertionResult run(const Case& given) {
    return agree(executable_->run({given.symbols, given.inputs})[0], given.expected, 1e-5);
  }

  Counters counters_;

 private:
  Leaves leaves_{{8}};
  ir::Values outputs_ = {ir::softmax(linear(leaves_, leaves_.input({leaves_.size(0), 64}), 96), 1)};
  std::unique_ptr<Backend> backend_ = cpu::make_backend({.threads = 2}, counters_);
  std::unique_ptr<Executable> executable_ =
      backend_->compile(lower({leaves_.input_types(), outputs_}, backend_->target()));
};

TEST_F(CpuBackend, AWarmCallNeitherBindsNorAllocates) {
  for (const int64_t rows : {20, 5, 20, 5}) EXPECT_TRUE(run(case_of(rows)));
  EXPECT_EQ(counters_.binds, 2);
  EXPECT_EQ(counters_.allocations, 1);
  EXPECT_EQ(counters_.kernels, 8);
}

TEST_F(CpuBackend, OldBindingsAreDropped) {
  for (int64_t call = 2; call <= 521; ++call) EXPECT_TRUE(run(case_of(call / 2)));
  EXPECT_TRUE(run(case_of(20)));
  EXPECT_EQ(counters_.binds, 260);
  EXPECT_TRUE(run(case_of(1)));
  EXPECT_EQ(counters_.binds, 261);
}

TEST_F(CpuBackend, SizesThatKeepGrowingDropNoOtherBinding) {
  for (int64_t rows = 1; rows <= 80; ++rows) EXPECT_TRUE(run(case_of(rows)));
  EXPECT_TRUE(run(case_of(1)));
  EXPECT_EQ(counters_.binds, 80);
}

TEST_F(CpuBackend, RunsFromSeveralThreadsAtOnce) {
  std::vector<std::jthread> threads;
  for (const int64_t rows : {7, 7, 7, 60}) {
    threads.emplace_back([this, given = case_of(rows)] {
      for (int round = 0; round < 20; ++round) EXPECT_TRUE(run(given));
    });
  }
}

TEST_F(CpuBackend, WorksInAForkedChild) {
  const Case given = case_of(300);
  ASSERT_TRUE(run(given));
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(run(given) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(run(given));
}

TEST(Weights, EqualOnesArePackedOnceAndThePlainCopyIsReleased) {
  const auto random_weights = [](uint64_t seed) {
    Random random(seed);
    return random_tensor(DType::Float32, {24, 1, 1, 32}, {-1, 1}, random);
  };
  cpu::WeightStore store;
  bool released = false;
  const Tensor values = random_weights(0);
  const auto note_release = [&](void*) { released = true; };
  cpu::Weights first({values.dtype(), values.shape(), {values.data(), note_release}}, 1, store);
  cpu::Weights equal(random_weights(0), 1, store);
  cpu::Weights other(random_weights(1), 1, store);

  const cpu::Convolution convolution(
      {.channels = 32, .filters = 24, .input = {1, 9}, .output = {1, 9}}, 1);
  const auto packed = first.packed_for(convolution);
  EXPECT_TRUE(released);
  EXPECT_EQ(equal.packed_for(convolution), packed);
  EXPECT_NE(other.packed_for(convolution), packed);
  const auto plain = first.plain();
  EXPECT_TRUE(agree(Tensor::borrow(values.dtype(), values.shape(), plain.get()), values, 0));
}

}  // namespace
}  // namespace hotloop::test
