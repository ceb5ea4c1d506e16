// A whole session on a GPU: what a warm call allocates, and what happens when memory runs out.
#include "hotloop/session.hpp"

#include <cstdlib>
#include <new>

#include "hotloop/gpu.hpp"
#include "tests/cuda/fixture.hpp"
#include "tests/support/model_bytes.hpp"

namespace {

thread_local int64_t heap_allocations = 0;
bool (*is_inside_the_fake)() = nullptr;

}  // namespace

// Weak, because ThreadSanitizer brings its own.
[[gnu::weak]] void* operator new(size_t bytes) {
  if (is_inside_the_fake == nullptr || !is_inside_the_fake()) ++heap_allocations;
  if (void* block = std::malloc(bytes + 1)) return block;
  throw std::bad_alloc();
}
[[gnu::weak]] void operator delete(void* block) noexcept { std::free(block); }
[[gnu::weak]] void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }

namespace hotloop::test {
namespace {

using Numbers = std::vector<double>;

const Options kOptions{.device = "cuda", .threads = 2};

Tensor filled(int64_t count, double value, Memory memory = Memory::Host) {
  Tensor host = tensor_of(DType::Float32, {count}, Numbers(count, value));
  if (memory == Memory::Host) return host;
  Tensor copy = gpu::empty(DType::Float32, {count});
  gpu::copy(copy, host);
  return copy;
}

bool holds(const Tensor& tensor, double value) {
  const Tensor host = Tensor::empty(tensor.dtype(), tensor.shape());
  gpu::copy(host, tensor);
  return values_of(host) == Numbers(host.count(), value);
}

class Sessions : public OnGpu {};

TEST_F(Sessions, AWarmCallIntoTheCallersTensorsAllocatesNothing) {
  is_inside_the_fake = from_the_fake<bool()>("fake_cuda_is_inside");
  Session session(sum_and_product(), kOptions);
  session.start_profile();
  // Through the mailbox, through staging, and within the GPU.
  for (const auto& [count, memory] :
       {std::pair{8, Memory::Host}, {270'000, Memory::Host}, {8, Memory::Device}}) {
    const NamedTensors feed = {{"b", filled(count, 3, memory)}, {"a", filled(1, 2, memory)}};
    const std::vector<Tensor> outputs = {filled(count, 0, memory), filled(count, 0, memory)};
    const int64_t cold = heap_allocations;
    for (int call = 0; call < 2; ++call) session.run_into(feed, outputs);
    ASSERT_GT(heap_allocations, cold);

    gpu::copy(feed[1].second, filled(1, 4));
    const Stats before = session.stats();
    const int64_t warm = heap_allocations;
    session.run_into(feed, outputs);
    EXPECT_EQ(heap_allocations, warm);
    EXPECT_EQ(session.stats().allocations, before.allocations);
    EXPECT_EQ(session.stats().graph_launches, before.graph_launches + 1);
    EXPECT_TRUE(holds(outputs[0], 7) && holds(outputs[1], 12));
  }
}

TEST_F(Sessions, AnOutputMayBeAnInputAndBuffersMayLieApart) {
  Session session(sum_and_product(), kOptions);
  const std::vector<Tensor> state = {filled(5, 1, Memory::Device), filled(5, 2)};
  for (int call = 0; call < 3; ++call) session.run_into({{"a", state[0]}, {"b", state[1]}}, state);
  EXPECT_TRUE(holds(state[0], 11) && holds(state[1], 30));
  EXPECT_THROW(
      session.run_into({{"a", state[0]}, {"b", state[1]}}, std::vector{state[0], filled(4, 0)}),
      InputError);
}

class Memories : public OnFakeGpu {
 protected:
  static void refuse(int64_t spared, int64_t refused) {
    from_the_fake<decltype(fake_cuda_refuse_memory)>("fake_cuda_refuse_memory")(spared, refused);
  }

  static bool adds(Session& session, int64_t count, Memory results = Memory::Host) {
    return holds(session.run({{"a", filled(count, 2)}, {"b", filled(1, 3)}}, results)[0].second, 5);
  }

  static std::pair<int64_t, int64_t> bytes_after_trim(Session& session) {
    session.trim();
    return {observed().device_bytes, observed().pinned_bytes};
  }
};

TEST_F(Memories, TrimGivesBackWhatOneHugeInputTook) {
  Session session(sum_and_product(), kOptions);
  const auto before = bytes_after_trim(session);
  EXPECT_TRUE(adds(session, 300'000));
  EXPECT_GT(observed().device_bytes, before.first + 3'000'000);
  EXPECT_EQ(bytes_after_trim(session), before);
  EXPECT_TRUE(adds(session, 10));
}

TEST_F(Memories, ALackAtEachAllocationIsRetriedOnceAndLeaksNothing) {
  Session session(sum_and_product(), kOptions);
  const auto before = bytes_after_trim(session);
  for (const Memory results : {Memory::Host, Memory::Device}) {
    const int64_t first = observed().allocations;
    ASSERT_TRUE(adds(session, 20'000, results));
    const int64_t allocations = observed().allocations - first;
    ASSERT_GE(allocations, 4);
    for (int64_t spared = 0; spared < allocations; ++spared) {
      EXPECT_EQ(bytes_after_trim(session), before);
      refuse(spared, 1);
      EXPECT_TRUE(adds(session, 20'000, results));

      session.trim();
      refuse(spared, INT32_MAX);
      EXPECT_TRUE(throws<DeviceError>([&] { adds(session, 20'000, results); }, " MB; use smaller"));
      refuse(0, 0);
      EXPECT_TRUE(adds(session, 10));
    }
    session.trim();
  }
}

}  // namespace
}  // namespace hotloop::test
