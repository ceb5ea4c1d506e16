// Large tensors on the device are used where they lie, when that pays and is safe.
#include "tests/cuda/fixture.hpp"

namespace hotloop::test {
namespace {

using namespace ir;

class LargePorts : public OnGpu {
 protected:
  /// Each element of the result needs one from far away, so working in place would spoil it.
  static Values mirrored(Leaves& g) {
    const Value x = g.input({8200, 32});
    return {linear(g, x, 32) + slice(x, 0, x.size(0) - 1, x.size(0), -1)};
  }

  void SetUp() override {
    OnGpu::SetUp();
    if (IsSkipped()) return;
    backend = new_backend();
    model.emplace(*backend, mirrored);
  }

  Tensor new_buffer() const { return backend->zeros(DType::Float32, {8200, 32}); }

  /// Runs on new numbers, and returns how many copies the call made.
  int64_t check(const Tensor& input, const Tensor& output) {
    const Model::Feed feed = model->feed();
    const size_t bytes = input.bytes();
    backend->copy(std::array{StridedCopy{{input, 0, bytes}, {feed.inputs[0], 0, bytes}, bytes, 1}});
    const int64_t before = copies();
    model->run_into({feed.symbols, {input}}, output);
    const int64_t made = copies() - before;
    model->expect_right(feed, {backend->to_host(output)});
    return made;
  }

  static bool is_simulated() { return observer() != nullptr; }
  static int64_t copies() { return is_simulated() ? observer()().copies_within_device : 0; }

  std::unique_ptr<Backend> backend;
  std::optional<Model> model;
};

TEST_F(LargePorts, AreNotCopiedWhileTheyStayWhereTheyWere) {
  const std::array buffers = {new_buffer(), new_buffer(), new_buffer()};
  const std::vector<int64_t> made = {check(buffers[0], buffers[1]), check(buffers[0], buffers[1]),
                                     check(buffers[2], buffers[1]), check(buffers[2], buffers[0])};
  EXPECT_EQ(counters.binds, 1);
  EXPECT_EQ(counters.graph_launches, 4);
  if (is_simulated()) {
    EXPECT_EQ(made, (std::vector<int64_t>{2, 0, 1, 1}));
  }
}

TEST_F(LargePorts, MayBeBothTheInputAndTheOutput) {
  const Tensor buffer = new_buffer();
  check(buffer, buffer);
  EXPECT_EQ(check(buffer, buffer), is_simulated() ? 1 : 0);
}

}  // namespace
}  // namespace hotloop::test
