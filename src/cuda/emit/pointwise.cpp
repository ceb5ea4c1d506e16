// Kernels without a reduction. A thread takes a few neighbours along the fastest axis, and for a
// stencil also a few rows or a patch of pixels, whose loads overlap.
#include <algorithm>
#include <set>

#include "base/dtype.hpp"
#include "base/fail.hpp"
#include "cuda/emit/emitters.hpp"
#include "cuda/emit/vector_emitter.hpp"
#include "ir/shape.hpp"

namespace hotloop::cuda {
namespace {

constexpr int kLeastThreads = 128;
constexpr int kMostThreads = 512;

/// An H200 starts a block every 1.2 ns, which small blocks finish far sooner than. So blocks grow
/// once each multiprocessor would get this many.
constexpr int64_t kManyBlocks = 8;
constexpr int64_t kStencilLoads = 6;
constexpr int64_t kLargeStencilLoads = 40;  ///< A filter of 5x5 has more, with its weights.

/// Below this many threads a multiprocessor, a thread should do less rather than more.
constexpr int64_t kBusyThreads = 1024;

struct Form {
  int lanes;
  int rows;
  int columns = 1;  ///< Along the axis before the last.
  auto operator<=>(const Form&) const = default;
};

/// The type of the elements that neighbouring columns both load, if there are such.
std::optional<DType> shared_by_columns(const Kernel& kernel) {
  const size_t axis = kernel.outer.size() - 2;
  const ir::Dim pair = ir::Dim::axis(axis, floor_div(kernel.outer[axis], 2));
  ir::Shape left = ir::axes_of(kernel.outer);
  ir::Shape right = left;
  left[axis] = 2 * pair;
  right[axis] = 2 * pair + 1;
  std::set<std::pair<BufferId, uint64_t>> lefts;
  std::set<std::pair<BufferId, uint64_t>> rights;
  for (const Instruction& load : kernel.instructions) {
    if (load.kind != Instruction::Kind::Load || !load.operands.empty() ||
        !load.index.mentions(ir::AtomKind::Axis, axis)) {
      continue;
    }
    const std::pair on_left(load.buffer, load.index.substitute(left).hash());
    const std::pair on_right(load.buffer, load.index.substitute(right).hash());
    if (rights.contains(on_left) || lefts.contains(on_right)) return load.dtype;
    lefts.insert(on_left);
    rights.insert(on_right);
  }
  return std::nullopt;
}

class Pointwise final : public StepKernels {
 public:
  Pointwise(Kernel kernel, const EmitContext& context)
      : kernel_(std::move(kernel)), context_(context) {
    if (kernel_.outer.empty()) kernel_.outer = {1};
    row_factor_ = common_factor(kernel_.outer.back());
    const int64_t loads =
        std::ranges::count(kernel_.instructions, Instruction::Kind::Load, &Instruction::kind);
    is_stencil_ = loads >= kStencilLoads;
    is_large_stencil_ = loads >= kLargeStencilLoads;
    if (is_stencil_ && kernel_.outer.size() >= 3) shared_ = shared_by_columns(kernel_);
  }

  size_t variants(Symbols symbols) const override { return candidates(symbols).size(); }

  bool serves_smaller_sizes() const override { return true; }

  std::vector<Launch> launches(Symbols symbols, size_t variant,
                               const Addresses& addresses) const override {
    const int64_t count = ir::count_at(kernel_.outer, {symbols});
    if (count == 0) return {};
    const Form form = candidates(symbols).at(variant);
    Launch launch = forms_.get(form, [&] { return generate(form); }).launch(symbols, addresses);
    const int64_t threads = count / form.lanes / form.rows / form.columns;
    const int64_t many = kManyBlocks * context_.device.multiprocessors;
    launch.threads = kLeastThreads;
    // A stencil's many registers would leave room for only one large block.
    while (!is_stencil_ && launch.threads < kMostThreads && threads > many * launch.threads)
      launch.threads *= 2;
    launch.grid[0] = ceil_div(threads, launch.threads);
    return {std::move(launch)};
  }

 private:
  size_t row_axis() const { return std::max<size_t>(kernel_.outer.size(), 3) - 3; }

  /// A filter is bound by the loads that its neighbours repeat. A patch of pixels makes the fewest,
  /// and has registers for that if it takes only four bytes of channels.
  std::optional<Form> patch_form(Symbols symbols, int widest, int64_t spare) const {
    if (!shared_) return std::nullopt;
    // A size that varies gets few choices, since each is a kernel to compile.
    const auto side = [&](size_t axis, int most) {
      const ir::Dim& size = kernel_.outer[axis];
      if (!size.is_constant()) {
        return dividing(steady_factor(size, context_.program, symbols),
                        is_large_stencil_ && most >= 4 ? 4 : 1);
      }
      while (size.constant() % most != 0) --most;
      return most;
    };
    const int points = is_large_stencil_ && spare >= 8 ? 32 : 16;
    const int lanes = std::clamp(4 / static_cast<int>(size_of(*shared_)), 1, widest);
    const int columns = side(row_axis() + 1, 7);
    if (columns == 1) return std::nullopt;
    return Form{lanes, side(row_axis(), std::clamp(points / lanes / columns, 1, 4)), columns};
  }

  std::vector<Form> candidates(Symbols symbols) const {
    const auto factor_of = [&](size_t axis) {
      return steady_factor(kernel_.outer[axis], context_.program, symbols);
    };
    const size_t rank = kernel_.outer.size();
    const int64_t spare =
        ir::count_at(kernel_.outer, {symbols}) / (context_.device.multiprocessors * kBusyThreads);
    // A small kernel gains too little from wide accesses to be compiled again for some sizes.
    const bool is_steady = spare > 0 || kernel_.outer.back().is_constant();
    const int widest = dividing(is_steady ? factor_of(rank - 1) : row_factor_,
                                is_stencil_ ? 4 : widest_lanes(kernel_));
    const int tallest = rank > 1 ? dividing(factor_of(row_axis()), 8) : 1;
    Form best{widest, 1};
    const int wanted_rows = is_stencil_ ? (widest == 1 ? 8 : 4) : 4 / std::min(widest, 4);
    while (best.rows < std::min(tallest, wanted_rows) && 2 * best.rows * best.lanes <= spare)
      best.rows *= 2;
    std::vector<Form> forms = {best};
    if (!is_stencil_) return forms;
    if (const std::optional<Form> patch = patch_form(symbols, widest, spare))
      forms.insert(forms.begin(), *patch);
    for (const Form form : {Form{widest, best.rows * 2}, Form{widest, best.rows / 2},
                            Form{widest / 2, best.rows}, Form{widest / 4, best.rows}}) {
      if (form.lanes > 0 && form.rows > 0 && form.rows <= tallest) forms.push_back(form);
    }
    return forms;
  }

  Generated generate(Form form) const {
    ir::Shape sizes = kernel_.outer;
    sizes.back() = floor_div(sizes.back(), form.lanes);
    sizes[row_axis()] = floor_div(sizes[row_axis()], form.rows);
    if (form.columns > 1) sizes.end()[-2] = floor_div(sizes.end()[-2], form.columns);
    const std::string name = fmt::format("pointwise_{}x{}", form.rows * form.columns, form.lanes);
    Code code(context_.program);
    code.open(fmt::format("HOTLOOP_KERNEL({}, {}, 1)", name, kMostThreads));
    code.line("const Index point = Index(blockIdx.x) * blockDim.x + threadIdx.x;");
    code.unflatten("point", sizes, 0);
    code.line("await_inputs();");
    code.line(fmt::format("if (point >= {}) return;", code.index(ir::count_of(sizes))));
    std::vector<VectorEmitter> emitters;
    for (int pixel = 0; pixel < form.rows * form.columns; ++pixel) {
      ir::Shape axes = ir::axes_of(sizes);
      axes.back() = axes.back() * form.lanes + VectorEmitter::lane(form.lanes);
      axes[row_axis()] = axes[row_axis()] * form.rows + pixel / form.columns;
      if (form.columns > 1) axes.end()[-2] = axes.end()[-2] * form.columns + pixel % form.columns;
      emitters.emplace_back(code, kernel_, std::move(axes), form.lanes);
    }
    // Every load comes before the first store, so that all are in flight together.
    for (VectorEmitter& emitter : emitters) {
      for (const Store& store : kernel_.stores) emitter.prepare(store);
    }
    for (VectorEmitter& emitter : emitters) {
      for (const Store& store : kernel_.stores) emitter.store(store);
    }
    code.close();
    return code.finish(name);
  }

  Kernel kernel_;
  EmitContext context_;
  bool is_stencil_;
  bool is_large_stencil_;
  std::optional<DType> shared_;  ///< As `shared_by_columns` gives, for a stencil.
  int64_t row_factor_;           ///< What divides the last axis at all sizes.
  Forms<Form> forms_;
};

}  // namespace

std::unique_ptr<StepKernels> emit_pointwise(Kernel kernel, const EmitContext& context) {
  return std::make_unique<Pointwise>(std::move(kernel), context);
}

}  // namespace hotloop::cuda
