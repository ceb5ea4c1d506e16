#include "cuda/emit/in_block.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "cuda/emit/vector_emitter.hpp"
#include "ir/shape.hpp"

namespace hotloop::cuda {
namespace {

int lanes_of(const Kernel& kernel) {
  return dividing(common_factor(kernel.outer.back()), widest_lanes(kernel));
}

}  // namespace

int64_t turns_in_block(std::span<const Kernel> kernels, int threads, Symbols symbols) {
  int64_t packs = 0;
  for (const Kernel& kernel : kernels) {
    packs = std::max(packs, ir::count_at(kernel.outer, {symbols}) / lanes_of(kernel));
  }
  return ceil_div(packs, threads);
}

void write_in_block(Code& code, std::span<const Kernel> kernels, int threads, int turns) {
  struct Turn {
    const Kernel& kernel;
    VectorEmitter emitter;
    std::string is_inside;
  };
  std::vector<Turn> all;
  size_t first_axis = 0;
  for (const Kernel& kernel : kernels) {
    const int lanes = lanes_of(kernel);
    ir::Shape sizes = kernel.outer;
    sizes.back() = floor_div(sizes.back(), lanes);
    const std::string count = code.index(ir::count_of(sizes));
    for (int turn = 0; turn < turns; ++turn, first_axis += sizes.size()) {
      const std::string point = code.name("Index", fmt::format("threadIdx.x + {}", turn * threads));
      code.unflatten(code.name("Index", fmt::format("lesser<Index>({}, {} - 1)", point, count)),
                     sizes, first_axis);
      ir::Shape axes = ir::axes_of(sizes, first_axis);
      axes.back() = axes.back() * lanes + VectorEmitter::lane(lanes);
      all.push_back(
          {kernel, {code, kernel, std::move(axes), lanes}, fmt::format("{} < {}", point, count)});
      for (const Store& store : kernel.stores) all.back().emitter.prepare(store);
    }
  }
  for (auto& [kernel, emitter, is_inside] : all) {
    code.open(fmt::format("if ({})", is_inside));
    for (const Store& store : kernel.stores) emitter.store(store);
    code.close();
  }
}

}  // namespace hotloop::cuda
