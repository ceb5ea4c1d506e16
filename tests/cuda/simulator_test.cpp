// The simulated GPU is worth only the mistakes that it finds, so these kernels make some.
#include <cmath>
#include <numeric>

#include "cuda/replay/runtime.hpp"
#include "hotloop/error.hpp"
#include "tests/cuda/fixture.hpp"

namespace hotloop::test {
namespace {

constexpr uint32_t kThreads = 64;

class Simulator : public OnFakeGpu {
 protected:
  /// Runs `body` with `thread`, and with `data` and `shared`, which each hold a float a thread.
  /// Returns the sum of the data, or throws an Error with what the driver printed.
  double sum_after(const std::string& body) {
    cuda::Runtime runtime{cuda::Device::get(0), counters, {}};
    const cuda::ContextScope scope(runtime.device.context());
    const cuda::Allocation data(Memory::Host, kThreads * sizeof(float), counters);
    cuda::Task task{{cuda::runtime_kernel("mistake", {1, 1, 1}, kThreads, data.address())}};
    cuda::Launch& launch = task.launches[0];
    launch.shared_bytes = kThreads * sizeof(float);
    launch.source = std::make_shared<cuda::Source>(cuda::Source{"mistake", R"(
      #include "prelude.cuh"
      #include "hopper.cuh"
      struct Arguments { float* data; };
      HOTLOOP_KERNEL(mistake, 64, 1) {
        const unsigned thread = threadIdx.x;
        float* data = arguments.data;
        float* shared = reinterpret_cast<float*>(shared_memory());
      )" + body + "}"});
    runtime.jit.load({&task, 1});
    const cuda::ContextPool::Lease context = runtime.contexts.take();
    cuda::enqueue(task.launches[0], context->stream());
    testing::internal::CaptureStderr();
    const CUresult status = cuda::driver().cuStreamSynchronize.attempt(context->stream());
    const std::string printed = testing::internal::GetCapturedStderr();
    if (status != CUDA_SUCCESS) throw Error(printed);
    const auto* values = reinterpret_cast<const float*>(data.data());
    return std::accumulate(values, values + kThreads, 0.0);
  }

  void SetUp() override {
    OnFakeGpu::SetUp();
    if (IsSkipped() || HasFailure()) return;
    if (cuda::list_gpus()[0].architecture != 90) GTEST_SKIP() << "these kernels need Hopper";
  }
};

TEST_F(Simulator, AMissingBarrierOrWaitGivesNan) {
  const std::string store = "await_inputs(); shared[thread] = 2;";
  EXPECT_EQ(sum_after(store + "sync_block(); data[thread] = shared[63 - thread];"), 128);
  EXPECT_TRUE(std::isnan(sum_after(store + "sync_warp(); data[thread] = shared[63 - thread];")));

  const std::string copy = R"(
    await_inputs(); data[thread] = 3; sync_block();
    copy_async(shared + thread / 4 * 4, data, 16); commit_copies(); sync_block();)";
  EXPECT_EQ(sum_after(copy + "await_copies<0>(); data[thread] = shared[thread];"), 192);
  EXPECT_TRUE(std::isnan(sum_after(copy + "await_copies<1>(); data[thread] = shared[thread];")));
}

TEST_F(Simulator, FaultsAreNamed) {
  for (const auto& [body, words] : {
           std::pair{"await_inputs(); store_pack<2>(data + thread / 2, {});", "misaligned"},
           {"await_inputs(); copy_async(shared + 4 * thread, data, 16);", "shared memory"},
           {"if (thread == 0) data[0] = 1; sync_block();", "await_inputs()"},
           {R"(auto* barrier = reinterpret_cast<Barrier*>(shared);
              if (thread == 0) initialize(barrier, 65);
              sync_block(); arrive(barrier); await(barrier, 0);)",
            "deadlock"},
#ifndef __clang__
           {"await_inputs(); data[thread] = data[thread + 1];", "outside all allocations"},
           {"data[thread] = 1; await_inputs();", "before await_inputs()"},
#endif
       }) {
    const std::string text = body;
    EXPECT_TRUE(throws<Error>([&] { sum_after(text); }, words)) << text;
  }
}

}  // namespace
}  // namespace hotloop::test
