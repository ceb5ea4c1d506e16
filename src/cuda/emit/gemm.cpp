// Matmul and convolution, on the kernels of gemm_tma.cuh and gemm_portable.cuh.
#include <algorithm>
#include <cmath>

#include "cuda/emit/emitters.hpp"
#include "cuda/emit/gemm_shape.hpp"
#include "cuda/emit/tiling.hpp"
#include "cuda/emit/weight_pieces.hpp"
#include "ir/shape.hpp"

namespace hotloop::cuda {
namespace {

/// When tensor cores may be used, which round float32 to TF32.
enum class Rounding : uint8_t { Never, UnlessTiny, Always };

/// A product this small takes about as long as its launch either way, so TF32 would only cost
/// accuracy. A small recurrent network magnifies that loss.
constexpr int64_t kTinyDepth = 64;
constexpr int64_t kTinyWork = 1 << 21;

class Gemm final : public StepKernels {
 public:
  Gemm(GemmShape shape, const EmitContext& context, Rounding rounding)
      : shape_(std::move(shape)),
        context_(context),
        rounding_(multiplies_plainly(shape_.element, context) ? Rounding::Never : rounding),
        is_bounded_(shape_.is_bounded(context.program)) {}

  size_t variants(Symbols symbols) const override {
    const GemmKernel kernel = kernel_at(symbols);
    const size_t most = kernel < GemmKernel::Tma ? 6 : 12;
    return best_tilings(kernel, sizes(symbols), context_.device, context_.width, most).size();
  }

  size_t lasting_variant(Symbols symbols, size_t variant) const override {
    return forms_.lasting_variant(tiling_of(symbols, variant));
  }

  double cycles(Symbols symbols, size_t variant) const override {
    const Tiling tiling = tiling_of(symbols, variant);
    if (variant != 0 && tiling.kernel != kernel_at(symbols)) return INFINITY;
    return cycles_of(tiling, sizes(symbols), context_.device);
  }

  bool serves_smaller_sizes() const override { return shape_.packed == nullptr || !is_bounded_; }

  size_t workspace_bytes(Symbols symbols, size_t variant) const override {
    const Tiling tiling = tiling_of(symbols, variant);
    if (!has_partial_sums(tiling)) return 0;
    return size_of(product_dtype(shape_.epilogue)) * tiling.splits *
           ir::count_at(shape_.epilogue.outer, {symbols});
  }

  std::vector<Launch> launches(Symbols symbols, size_t variant,
                               const Addresses& addresses) const override {
    const Tiling tiling = tiling_of(symbols, variant);
    const GemmSizes now = sizes(symbols);
    const int64_t tiles = now.tiles(tiling);
    if (tiles == 0) return {};
    std::vector<Launch> launches = {
        forms_.get(tiling, [&] { return generate(tiling); }).launch(symbols, addresses)};
    Launch& launch = launches[0];
    launch.threads = tiling.threads();
    if (tiling.has_tma()) {
      const int64_t room = int64_t{tiling.blocks} * context_.device.multiprocessors;
      const int64_t at_once = tiling.splits == 1 ? std::min(tiles, room) : tiles;
      // Shared memory that a block does not take is room for the kernels that run beside it.
      Tiling used = tiling;
      const int64_t steps = now.steps * (128 / tiling.step_bytes) / tiling.strip.taps;
      used.stages = static_cast<int>(std::min<int64_t>(
          tiling.stages, ceil_div(tiles, at_once) * ceil_div(steps, tiling.splits)));
      launch.shared_bytes = used.shared_bytes();
      launch.grid[0] = at_once * tiling.splits;
      launch.cluster = tiling.splits;
      launch.tensor_maps = shape_.tensor_maps(tiling, symbols, addresses);
      return launches;
    }
    launch.shared_bytes = tiling.shared_bytes();
    launch.grid = {static_cast<uint32_t>(tiles), static_cast<uint32_t>(tiling.splits), 1};
    if (has_partial_sums(tiling))
      launches.push_back(finisher(tiling.splits).launches(symbols, 0, addresses).at(0));
    return launches;
  }

 private:
  static bool has_partial_sums(const Tiling& tiling) {
    return !tiling.has_tma() && tiling.splits > 1;
  }

  GemmSizes sizes(Symbols symbols) const {
    constexpr int kTransposedPadding = 8;  // As in tile.cuh.
    const auto padding_of = [](const View& view) {
      return runs_along_depth(view) ? 0 : kTransposedPadding;
    };
    return {ir::count_at(shape_.batch, {symbols}),
            shape_.rows().evaluate({symbols}),
            shape_.columns().evaluate({symbols}),
            full_steps_.evaluate({symbols}),
            padding_of(shape_.a) + padding_of(shape_.b),
            shape_.strip(),
            lines_.evaluate({symbols}),
            shape_.element == DType::Float64,
            shape_.packed != nullptr};
  }

  GemmKernel kernel_at(Symbols symbols) const {
    if (shape_.packed != nullptr) return GemmKernel::Wgmma;
    const GemmSizes now = sizes(symbols);
    const int64_t depth = shape_.depth.evaluate({symbols});
    const bool is_tiny =
        depth <= kTinyDepth && now.batches * now.rows * now.columns * depth <= kTinyWork;
    if (rounding_ == Rounding::Never || (rounding_ == Rounding::UnlessTiny && is_tiny))
      return GemmKernel::Plain;
    // Split-K over a cluster has only eight parts, which is too few for a long, thin product.
    const bool is_thin =
        now.steps > 1024 && now.batches * now.rows * now.columns < int64_t{64} * 64 * 8;
    if (!context_.device.tma || is_bounded_ || is_thin || !shape_.suits_tensor_maps(symbols)) {
      return GemmKernel::Portable;
    }
    return context_.device.wgmma ? GemmKernel::Wgmma : GemmKernel::Tma;
  }

  Tiling tiling_of(Symbols symbols, size_t variant) const {
    if (const auto tiling = forms_.lasting(variant)) return *tiling;
    return best_tilings(kernel_at(symbols), sizes(symbols), context_.device, context_.width,
                        variant + 1)
        .at(variant);
  }

  const StepKernels& finisher(int parts) const {
    const std::lock_guard lock(mutex_);
    std::unique_ptr<StepKernels>& kernels = finishers_[parts];
    if (!kernels) kernels = emit_epilogue_from_workspace(shape_.epilogue, parts, context_);
    return *kernels;
  }

  /// An epilogue that only puts the sums in the workspace.
  Kernel partial_sums(int parts) const {
    const ir::Shape outer = {ir::count_of(shape_.batch) * parts, shape_.rows(), shape_.columns()};
    return {outer,
            {},
            {{Instruction::Kind::Product, product_dtype(shape_.epilogue)}},
            {{kWorkspace, ir::flatten_index(ir::axes_of(outer), outer), 0}}};
  }

  void write_window(ProblemWriter& problem, const Tiling& tiling) const {
    const ConvStep& conv = *shape_.conv;
    Code& code = problem.code;
    const auto write_quotient = [&](std::string_view name, const ir::Dim& divisor) {
      code.open(fmt::format("Index {}(Index number) const", name));
      code.line(fmt::format("return {};", code.quotient("number", divisor)));
      code.close();
    };
    const int64_t taps_x = conv.taps[1] / tiling.strip.taps;
    problem.size("taps_x", taps_x);
    problem.size("dilation_y", conv.dilations[0]);
    problem.size("dilation_x", conv.dilations[1]);
    problem.size("steps_a_tap", shape_.steps_a_tap(tiling));
    write_quotient("tap_of", shape_.steps_a_tap(tiling));
    write_quotient("row_of_tap", taps_x);
    code.open("Window<Index> window(Index row) const");
    code.unflatten("row",
                   {conv.batch, conv.output_size[0], conv.output_size[1] + tiling.strip.halo}, 0);
    const auto start = [&](size_t axis) {
      const std::string stride = code.index(conv.strides[axis]);
      return fmt::format("i{} * {} - {}", axis + 1, stride, code.index(conv.pads[axis]));
    };
    const std::string y = start(0);
    code.line(fmt::format("return {{i0, {}, {}}};", y, start(1)));
    code.close();
  }

  void write_tma(ProblemWriter& problem, const Tiling& tiling) const {
    problem.constant("kByWarpgroups", tiling.kernel == GemmKernel::Wgmma);
    problem.constant("kUnpacks", tiling.unpacks);
    if (tiling.unpacks) write_weight_pieces(problem, *shape_.packed, context_.program);
    const Strip strip = tiling.strip;
    problem.constant("kStripTaps", strip.taps);
    problem.constant("kStripDilation", strip.halo / std::max(strip.taps - 1, 1));
    problem.constant("kHaloRows", strip.halo_rows());
    problem.constant("kSplits", tiling.splits);
    problem.constant("kRegisters", tiling.raised_registers());
    problem.constant("kBIsConstant",
                     context_.program.buffers[shape_.b.buffer].kind == Buffer::Kind::Constant);
    const auto bytes = static_cast<int64_t>(size_of(shape_.element));
    problem.constant("kPartsAStep",
                     shape_.depth.is_constant()
                         ? std::min<int64_t>(ceil_div(shape_.depth.constant() * bytes, 32), 4)
                         : 4);
    if (shape_.conv != nullptr) return;
    const size_t rank = shape_.batch.size();
    for (const auto& [name, view] : {std::pair("a", &shape_.a), std::pair("b", &shape_.b)}) {
      const auto coordinate = [&, view = view](size_t from_end) {
        const bool moves = from_end < rank && !view->strides[rank - 1 - from_end].is(0);
        return moves ? fmt::format("i{}", rank - 1 - from_end) : "0";
      };
      problem.code.open(fmt::format("Index {}_batch(Index batch, int axis) const", name));
      problem.code.unflatten("batch", shape_.batch, 0);
      problem.code.line(fmt::format("return axis == 0 ? {} : {};", coordinate(0), coordinate(1)));
      problem.code.close();
    }
  }

  void write_portable(ProblemWriter& problem, const Tiling& tiling) const {
    problem.constant("kPlainly", tiling.kernel == GemmKernel::Plain);
    const auto bytes = static_cast<int64_t>(size_of(shape_.element));
    problem.constant("kHasWholeChunks", common_factor(shape_.depth * bytes) == 16);
    problem.constant("kAAlongDepth", runs_along_depth(shape_.a));
    problem.constant("kBAlongDepth", runs_along_depth(shape_.b));
    problem.operand("a", shape_.a, shape_.batch);
    problem.operand("b", shape_.b, shape_.batch);
    const auto line_stride = [&](const View& view) {
      return view.strides[runs_along_depth(view) ? shape_.batch.size() : view.strides.size() - 1];
    };
    problem.size("a_stride", line_stride(shape_.a));
    problem.size("b_stride", line_stride(shape_.b));
    if (shape_.conv == nullptr) return;
    const ConvStep& conv = *shape_.conv;
    const ir::Shape pixel = ir::axes_of({conv.batch, conv.input_size[0], conv.input_size[1]});
    problem.size("height", conv.input_size[0]);
    problem.size("width", conv.input_size[1]);
    problem.size("pixel_offset", ir::offset_at(pixel, conv.image.strides), 3);
    problem.size("tap_offset",
                 ir::offset_at(ir::axes_of({conv.taps[0], conv.taps[1]}),
                               std::span(conv.weights.strides).subspan(1)),
                 2);
  }

  Generated generate(const Tiling& tiling) const {
    const Kernel epilogue =
        has_partial_sums(tiling) ? partial_sums(tiling.splits) : shape_.epilogue;
    const bool has_strips = tiling.strip.taps > 1;
    const RowGaps gaps =
        has_strips ? RowGaps{shape_.conv->output_size[1], lines_, tiling.strip.halo} : RowGaps{};
    ProblemWriter problem(context_.program, shape_.element, epilogue, tiling.has_tma(), gaps);
    problem.constant("kIsConv", shape_.conv != nullptr);
    problem.type("Weight", shape_.weight);
    problem.constant("kStepBytes", static_cast<int>(shape_.step_bytes(tiling)));
    problem.constant("kWarpsAcross", tiling.warps_across());
    problem.constant("kTileRows", tiling.rows);
    problem.constant("kTileColumns", tiling.columns);
    problem.constant("kStages", tiling.stages);
    const auto own = problem.code.spelling(Code::Sizes::OwnArguments);
    problem.size("depth", shape_.depth);
    problem.size("steps", shape_.steps(tiling));
    problem.tiles(shape_.batch, tiling.rows, tiling.columns);
    if (shape_.conv != nullptr) write_window(problem, tiling);
    const std::string name = fmt::format("{}_{}x{}",
                                         has_strips               ? "strips"
                                         : shape_.conv != nullptr ? "conv"
                                         : tiling.unpacks         ? "packed"
                                                                  : "matmul",
                                         tiling.rows, tiling.columns);
    if (tiling.has_tma()) {
      write_tma(problem, tiling);
      return problem.finish(fmt::format("tma_{}_split{}_by{}", name, tiling.splits, tiling.blocks),
                            tiling.threads(), tiling.blocks, "TmaGemm<Problem>(problem).run();",
                            tiling.unpacks ? "gemm_packed.cuh" : "gemm_tma.cuh");
    }
    write_portable(problem, tiling);
    return problem.finish(name, tiling.threads(), tiling.blocks, "run_portable_gemm(problem);",
                          "gemm_portable.cuh");
  }

  GemmShape shape_;
  ir::Dim full_steps_ = shape_.steps(Tiling{});
  ir::Dim lines_ = shape_.conv != nullptr ? shape_.conv->batch * shape_.conv->output_size[0] : 0;
  EmitContext context_;
  Rounding rounding_;
  bool is_bounded_;
  Forms<Tiling> forms_;
  mutable std::mutex mutex_;
  mutable std::map<int, std::unique_ptr<StepKernels>> finishers_;
};

}  // namespace

std::unique_ptr<StepKernels> emit_matmul(const MatMulStep& step, const EmitContext& context) {
  GemmShape shape(step, context.program);
  const Rounding rounding = shape.element != DType::Float32 ? Rounding::Always
                            : step.exact                    ? Rounding::Never
                                                            : Rounding::UnlessTiny;
  return std::make_unique<Gemm>(std::move(shape), context, rounding);
}

std::unique_ptr<StepKernels> emit_conv(const ConvStep& step, const EmitContext& context) {
  return std::make_unique<Gemm>(GemmShape(step, context.program), context, Rounding::Always);
}

}  // namespace hotloop::cuda
