#include "cuda/tune/sharing.hpp"

#include <set>

#include "cuda/driver/device.hpp"
#include "tests/cuda/fixture.hpp"

namespace hotloop::test {
namespace {

class Sharing : public OnGpu {
 protected:
  Program products_of_many_sizes() {
    Leaves g({});
    ir::Values outputs;
    for (int64_t rows = 100; rows < 100'000; rows += rows / 2) {
      for (const int64_t columns : {128, 384, 512})
        outputs.push_back(linear(g, g.input({rows, 256}), columns));
    }
    return lower({g.input_types(), outputs}, new_backend()->target());
  }

  static size_t count_kernels(const cuda::CompiledProgram& program,
                              const std::vector<size_t>& variants) {
    std::set<Digest> kernels;
    for (size_t step = 0; step < variants.size(); ++step) {
      for (const auto& launch : program.unplaced_launches(step, {}, {.variant = variants[step]}))
        kernels.insert(launch.source->digest);
    }
    return kernels.size();
  }
};

TEST_F(Sharing, SavesKernelsAtLittleCostToEachProduct) {
  for (const char* card : {"", "sm_86"}) {
    SCOPED_TRACE(card);
    set("HOTLOOP_AS", card);
    cuda::Runtime runtime{cuda::Device::get(0), counters, {}};
    const cuda::CompiledProgram program(products_of_many_sizes(), runtime);
    const std::vector<size_t> shared = cuda::variants_that_share_kernels(program, {});

    const std::vector<size_t> fastest(shared.size());
    EXPECT_LT(count_kernels(program, shared), count_kernels(program, fastest));
    for (size_t step = 0; step < shared.size(); ++step) {
      const auto cycles = [&](size_t variant) {
        return cuda::kLaunchCycles + program.steps()[step].own->cycles({}, variant);
      };
      EXPECT_LE(cycles(shared[step]), 1.08 * cycles(0)) << "in step " << step;
    }
  }
}

}  // namespace
}  // namespace hotloop::test
