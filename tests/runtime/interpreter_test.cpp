// Segments and their cache, on a back end whose device memory the host cannot read.
#include "runtime/segments/interpreter.hpp"

#include <thread>

#include "cpu/backend.hpp"
#include "hotloop/interrupt.hpp"
#include "runtime/feed.hpp"
#include "tests/support/tensors.hpp"

namespace hotloop::runtime {
namespace {

using Numbers = std::vector<double>;

/// A copy in the other memory. Every bit is inverted on the device.
Tensor moved(const Tensor& tensor) {
  const auto copy = std::make_shared<Tensor>(Tensor::empty(tensor.dtype(), tensor.shape()));
  for (size_t i = 0; i < tensor.bytes(); ++i) {
    static_cast<std::byte*>(copy->data())[i] = ~static_cast<std::byte*>(tensor.data())[i];
  }
  return {tensor.dtype(), tensor.shape(), std::shared_ptr<void>(copy, copy->data()),
          tensor.memory() == Memory::Host ? Memory::Device : Memory::Host};
}

class RemoteBackend : public Backend {
 public:
  explicit RemoteBackend(Counters& counters) : cpu_(cpu::make_backend({.threads = 1}, counters)) {}

  const Target& target() const override { return cpu_->target(); }

  std::unique_ptr<Executable> compile(Program program) override {
    return std::make_unique<Remote>(cpu_->compile(std::move(program)), *this);
  }

  Tensor to_host(const Tensor& tensor) override {
    if (tensor.memory() == Memory::Host) return tensor;
    ++waits;
    elements_fetched += tensor.count();
    return moved(tensor);
  }

  Tensor zeros(DType dtype, std::vector<int64_t> shape) override {
    return moved(cpu_->zeros(dtype, std::move(shape)));
  }

  void copy(std::span<const StridedCopy> /*copies*/) override {
    FAIL() << "these tests have no state";
  }

  std::atomic<int64_t> waits = 0;
  std::atomic<int64_t> elements_fetched = 0;

 private:
  class Remote : public Executable {
   public:
    Remote(std::unique_ptr<Executable> inner, RemoteBackend& backend)
        : inner_(std::move(inner)), backend_(backend) {}

    std::vector<Tensor> run(const Call& call) override {
      ++backend_.waits;
      std::vector<Tensor> inputs;
      for (const Tensor& x : call.inputs)
        inputs.push_back(x.memory() == Memory::Host ? x : moved(x));
      std::vector<Tensor> outputs = inner_->run({call.symbols, inputs});
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (call.placement[i] == Memory::Device) {
          outputs[i] = moved(outputs[i]);
        } else {
          backend_.elements_fetched += outputs[i].count();
        }
      }
      return outputs;
    }

   private:
    std::unique_ptr<Executable> inner_;
    RemoteBackend& backend_;
  };

  std::unique_ptr<Backend> cpu_;
};

onnx::Node node(std::string type, std::vector<std::string> inputs, std::string output,
                std::vector<onnx::Attribute> attributes = {}) {
  return {.type = std::move(type),
          .opset = 18,
          .inputs = std::move(inputs),
          .outputs = {std::move(output)},
          .attributes = std::move(attributes)};
}

onnx::Graph graph(const std::vector<std::string>& inputs, std::vector<onnx::Node> nodes,
                  const std::vector<std::string>& outputs) {
  onnx::Graph result{.nodes = std::move(nodes)};
  for (const std::string& name : inputs) result.inputs.push_back({name, DType::Float32});
  for (const std::string& name : outputs) result.outputs.push_back({name, DType::Float32});
  return result;
}

/// Runs a graph from "x" to "y".
struct Runner {
  explicit Runner(std::vector<onnx::Node> nodes)
      : plan(onnx::make_plan({graph({"x"}, std::move(nodes), {"y"})})) {}

  Numbers operator()(const Numbers& x) {
    const NamedTensors feed = {{"x", test::tensor_of(DType::Float32, {std::ssize(x)}, x)}};
    const auto outputs =
        Interpreter(programs, backend, entropy, frame_for(plan, feed), {}).run(plan.main);
    return test::values_of(std::get<Tensor>(outputs[0].datum));
  }

  onnx::Plan plan;
  Counters counters{};
  RemoteBackend backend{counters};
  ProgramCache programs{plan, backend, counters};
  Entropy entropy{plan};
};

std::vector<onnx::Node> doubled_where_not_zero() {
  return {node("Add", {"x", "x"}, "doubled"), node("NonZero", {"doubled"}, "at"),
          node("Gather", {"doubled", "at"}, "y")};
}

TEST(Segments, OnlyTheCountComesToTheHost) {
  Runner run(doubled_where_not_zero());
  Numbers x(500);
  x[7] = 1;
  x[400] = -3;
  EXPECT_EQ(run(x), (Numbers{2, -6}));
  EXPECT_EQ(run.backend.waits, 2);
  EXPECT_EQ(run.backend.elements_fetched, 2 + 2);  // The count and its capacity, and the result.
}

TEST(Segments, AHostLoopKeepsItsStateOnTheDevice) {
  const auto body = std::make_shared<const onnx::Graph>(
      graph({"i", "go", "state"},
            {node("Add", {"state", "x"}, "next"), node("ReduceMax", {"next"}, "most"),
             node("Constant", {}, "limit", {{"value_float", 5.0}}),
             node("Less", {"most", "limit"}, "go_on")},
            {"go_on", "next", "most"}));  // The scan output makes it the host's.
  Runner run(
      {node("Loop", {"", "", "x"}, "last", {{"body", body}}), node("ReduceSum", {"last"}, "y")});
  EXPECT_EQ(run(Numbers(500, 1)), (Numbers{2500}));
  EXPECT_EQ(run.backend.waits, 4 + 1);
  EXPECT_EQ(run.backend.elements_fetched, 4 * 2 + 1);
}

TEST(Segments, AnotherThreadCanStopALoopThatNeverEnds) {
  const auto body = std::make_shared<const onnx::Graph>(
      graph({"i", "go", "state"},
            {node("Add", {"state", "x"}, "next"), node("Greater", {"next", "state"}, "grew"),
             node("Not", {"grew"}, "go_on")},
            {"go_on", "next"}));
  Runner run({node("Loop", {"", "", "x"}, "y", {{"body", body}})});
  struct Cancelled {};
  std::jthread worker([&](const std::stop_token& token) {
    const Interruptible scope([&] {
      if (token.stop_requested()) throw Cancelled();
    });
    EXPECT_THROW(run({0}), Cancelled);
  });
  worker.request_stop();
  worker.join();
  EXPECT_EQ(run({1}), Numbers{2});
}

TEST(ProgramCache, EvictsTheLeastRecentlyUsed) {
  // The number of tensors in the sequence makes each length a program of its own.
  Runner run({node("SplitToSequence", {"x"}, "parts"), node("SequenceErase", {"parts"}, "fewer"),
              node("SequenceLength", {"fewer"}, "y")});
  const auto compiles_for = [&](size_t length) {
    const int64_t before = run.counters.compiles;
    EXPECT_EQ(run(Numbers(length)), Numbers{static_cast<double>(length - 1)});
    return run.counters.compiles - before;
  };
  for (size_t length = 1; length <= ProgramCache::kCapacity; ++length) {
    EXPECT_EQ(compiles_for(length), 1);
  }
  EXPECT_EQ(compiles_for(1), 0);
  EXPECT_EQ(compiles_for(ProgramCache::kCapacity + 1), 1);
  EXPECT_EQ(compiles_for(1), 0);
  EXPECT_EQ(compiles_for(3), 0);
  EXPECT_EQ(compiles_for(2), 1);
}

TEST(ProgramCache, ThreadsThatMissTogetherCompileOnce) {
  Runner run(doubled_where_not_zero());
  std::vector<std::jthread> threads;
  for (size_t thread = 1; thread <= 4; ++thread) {
    threads.emplace_back([&run, thread] {
      const auto value = static_cast<double>(thread);
      for (size_t length = 100; length < 130; ++length) {
        EXPECT_EQ(run(Numbers(length, value)), Numbers(length, 2 * value));
      }
    });
  }
  threads.clear();
  EXPECT_EQ(run.counters.compiles, 2);
}

}  // namespace
}  // namespace hotloop::runtime
