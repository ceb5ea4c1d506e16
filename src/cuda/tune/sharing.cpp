#include "cuda/tune/sharing.hpp"

#include <algorithm>
#include <map>

namespace hotloop::cuda {
namespace {

constexpr size_t kMostRivals = 12;

/// By the cost model. On an H200, eight networks took no longer for it, within their noise.
constexpr double kMostSlowdown = 1.08;

struct Use {
  size_t step;
  size_t variant;
};

/// For each kernel, the products that it would serve about as well as their best.
std::map<Digest, std::vector<Use>> uses_of_kernels(const CompiledProgram& program,
                                                   Symbols symbols) {
  std::map<Digest, std::vector<Use>> uses;
  for (size_t step = 0; step < program.steps().size(); ++step) {
    const CompiledStep& compiled = program.steps()[step];
    const auto& work = compiled.step->work;
    const bool multiplies =
        std::holds_alternative<MatMulStep>(work) || std::holds_alternative<ConvStep>(work);
    if (!multiplies || !compiled.own) continue;
    const auto cycles = [&](size_t variant) {
      return kLaunchCycles + compiled.own->cycles(symbols, variant);
    };
    const double limit = kMostSlowdown * cycles(0);
    const size_t rivals = std::min(compiled.own->variants(symbols), kMostRivals);
    for (size_t variant = 0; variant < rivals; ++variant) {
      if (cycles(variant) > limit) continue;
      const std::vector<Launch> launches =
          program.unplaced_launches(step, symbols, {.variant = variant});
      if (!launches.empty()) uses[launches[0].source->digest].push_back({step, variant});
    }
  }
  return uses;
}

}  // namespace

std::vector<size_t> variants_that_share_kernels(const CompiledProgram& program, Symbols symbols) {
  std::vector<size_t> variants(program.steps().size());
  std::map<Digest, std::vector<Use>> uses = uses_of_kernels(program, symbols);
  std::vector<bool> is_served(variants.size());
  const auto merit = [](const auto& kernel) {
    int64_t ranks = 0;
    for (const Use& use : kernel.second) ranks += static_cast<int64_t>(use.variant);
    return std::pair(kernel.second.size(), -ranks);
  };
  // The kernel that serves the most is taken first.
  while (!uses.empty()) {
    for (const auto [step, variant] : std::ranges::max_element(uses, {}, merit)->second) {
      if (!is_served[step]) variants[step] = variant;
      is_served[step] = true;
    }
    for (auto& [digest, served] : uses)
      std::erase_if(served, [&](const Use& use) { return is_served[use.step]; });
    std::erase_if(uses, [](const auto& kernel) { return kernel.second.empty(); });
  }
  return variants;
}

}  // namespace hotloop::cuda
