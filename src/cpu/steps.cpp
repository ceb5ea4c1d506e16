// The steps that need no library.
#include "cpu/steps.hpp"

#include <utility>

#include "cpu/specialize.hpp"
#include "cpu/threads.hpp"
#include "cpu/tile_code.hpp"
#include "cpu/vector_loops.hpp"
#include "ir/suppress.hpp"

namespace hotloop::cpu {
namespace {

/// Runs `work(target, source, rows, length)` on shares of the rows of a Prefix or Sort step.
template <class RowStep, class Work>
BoundStep bind_rows(const RowStep& step, const BindContext& context, int64_t width, Work work) {
  constexpr int64_t kElementsForAThread = 8192;
  const int64_t rows = context(step.rows);
  const int64_t length = context(step.length);
  if (rows <= 0 || length <= 0 || width <= 0) return {};
  const int threads = rows * length * width > kElementsForAThread ? context.threads : 1;
  const size_t source_pitch = length * width * size_of(context.program.buffers[step.source].dtype);
  const size_t target_pitch = length * width * size_of(context.program.buffers[step.target].dtype);
  return {[=](const Frame& frame) {
    in_parallel(rows, threads, [&](int, int64_t first, int64_t end) {
      work(frame.buffers[step.target] + first * target_pitch,
           frame.buffers[step.source] + first * source_pitch, end - first, length);
    });
  }};
}

}  // namespace

size_t BoundStep::reserve(size_t bytes) {
  const size_t aligned = (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
  return std::exchange(workspace_bytes, workspace_bytes + aligned);
}

BoundStep bind_step(const Kernel& kernel, const BindContext& context) {
  const Kernel specialized = specialize(kernel, context.symbols);
  TileCode code = compile_tiles(specialized, choose_tiling(specialized, context.threads));
  const size_t scratch_bytes = code.scratch_bytes * code.tiling.threads;
  return {.run =
              [code = std::move(code)](const Frame& frame) {
                run_tiles(code, frame.buffers, frame.symbols, frame.scratch);
              },
          .scratch_bytes = scratch_bytes};
}

BoundStep bind_step(const PrefixStep& step, const BindContext& context) {
  const int64_t width = context(step.width);
  const ir::PrefixLoop loop =
      vector_prefix_loop(step.combine, context.program.buffers[step.source].dtype);
  return bind_rows(step, context, width,
                   [=](void* target, const void* source, int64_t rows, int64_t length) {
                     loop(target, source, rows, length, width);
                   });
}

BoundStep bind_step(const SortStep& step, const BindContext& context) {
  const DType dtype = context.program.buffers[step.source].dtype;
  return bind_rows(
      step, context, 1, [=](void* target, const void* source, int64_t rows, int64_t length) {
        ir::sort_rows(static_cast<int64_t*>(target), source, dtype, rows, length, step.descending);
      });
}

BoundStep bind_step(const ScatterStep& step, const BindContext& context) {
  const Buffer& target = context.program.buffers[step.target];
  return {[step, dtype = target.dtype, size = context(target.count), width = context(step.width),
           count = static_cast<size_t>(context(step.count))](const Frame& frame) {
    ir::scatter_into(frame.buffers[step.target], size, dtype,
                     {frame.at<const int64_t>(step.positions), count}, frame.buffers[step.updates],
                     width, step.combine);
  }};
}

BoundStep bind_step(const SuppressStep& step, const BindContext& context) {
  const int64_t classes = context(step.classes);
  const auto length = static_cast<size_t>(context(step.length));
  const auto most = static_cast<size_t>(context(step.most));
  return {[=, groups = context(step.groups), threads = context.threads](const Frame& frame) {
    std::optional<float> least;
    if (step.least) least = *frame.at<float>(*step.least);
    in_parallel(groups, threads, [&](int, int64_t first, int64_t end) {
      for (int64_t group = first; group < end; ++group) {
        ir::suppress_boxes({frame.at<int64_t>(step.target) + group * most, most},
                           frame.at<float>(step.boxes) + group / classes * length * 4,
                           {frame.at<float>(step.scores) + group * length, length},
                           *frame.at<float>(step.overlap), least);
      }
    });
  }};
}

}  // namespace hotloop::cpu
