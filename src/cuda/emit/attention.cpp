// Attention, on the kernels of attention.cuh, attention_wgmma.cuh and attention_decode.cuh.
#include <algorithm>

#include "cuda/emit/emitters.hpp"
#include "cuda/emit/in_block.hpp"
#include "cuda/emit/problem.hpp"
#include "cuda/emit/vector_emitter.hpp"
#include "ir/shape.hpp"

namespace hotloop::cuda {
namespace {

constexpr int kDecodeQueries = 16;
constexpr int kMostSplits = 8;
constexpr int kMostPrologueTurns = 4;

struct Form {
  int queries;
  int keys;  ///< That a warp takes at a time.
  /// If not 0, it is the decoding kernel, whose warps share their queries and split the keys.
  int key_warps = 0;
  /// If not 0, that kernel runs the prologues itself, in this many turns.
  int prologue_turns = 0;
  /// If not 0, it is the `wgmma` kernel, which holds so many tiles of keys and values.
  int stages = 0;

  auto operator<=>(const Form&) const = default;
  int threads() const { return key_warps != 0 ? 32 * key_warps : 2 * queries; }
};

/// How many neighbours in the batch have the same keys and values.
int64_t members_of(const AttentionStep& step) {
  if (step.batch.empty() || !step.batch.back().is_constant()) return 1;
  const size_t last = step.batch.size() - 1;
  return step.keys.strides[last].is(0) && step.values.strides[last].is(0)
             ? step.batch.back().constant()
             : 1;
}

class Attention final : public StepKernels {
 public:
  Attention(const AttentionStep& step, const EmitContext& context)
      : step_(step),
        context_(context),
        element_(context.program.buffers[step.queries.buffer].dtype),
        members_(members_of(step)) {
    for (const Kernel& kernel : step.prologues)
      prologues_.push_back(emit_pointwise(kernel, context));
  }

  bool serves_smaller_sizes() const override { return true; }

  size_t variants(Symbols symbols) const override { return candidates(symbols).size(); }

  std::vector<Launch> launches(Symbols symbols, size_t variant,
                               const Addresses& addresses) const override {
    Form form = candidates(symbols).at(variant);
    const int64_t turns = turns_in_block(step_.prologues, form.threads(), symbols);
    const bool is_empty = blocks(form, symbols) == 0;
    std::vector<Launch> launches;
    if (form.key_warps != 0 && turns <= kMostPrologueTurns && !is_empty) {
      form.prologue_turns = static_cast<int>(turns);
    } else {
      for (const auto& prologue : prologues_) {
        std::ranges::move(prologue->launches(symbols, 0, addresses), std::back_inserter(launches));
      }
    }
    if (is_empty) return launches;
    Launch launch = forms_.get(form, [&] { return generate(form); }).launch(symbols, addresses);
    if (form.key_warps == 0) {
      launch.grid[0] = blocks(form, symbols);
    } else {
      launch.cluster = splits(form, symbols);
      launch.grid = {launch.cluster, static_cast<uint32_t>(blocks(form, symbols)), 1};
    }
    launch.threads = form.threads();
    launch.shared_bytes = shared_bytes(form);
    launches.push_back(std::move(launch));
    return launches;
  }

 private:
  /// Before any split of the keys.
  int64_t blocks(Form form, Symbols symbols) const {
    const int64_t together = form.key_warps != 0 ? members_ : 1;
    return ir::count_at(step_.batch, {symbols}) / together *
           ceil_div(together * step_.query_rows.evaluate({symbols}), form.queries);
  }

  int splits(Form form, Symbols symbols) const {
    const int64_t tiles =
        ceil_div(step_.key_rows.evaluate({symbols}), int64_t{form.keys} * form.key_warps);
    const int64_t room = 2L * context_.device.multiprocessors / blocks(form, symbols);
    int count = 1;
    while (context_.device.clusters && count < std::min<int64_t>(tiles, kMostSplits) &&
           2L * count <= room)
      count *= 2;
    return count;
  }

  /// The size of the kernel's Shared.
  size_t shared_bytes(Form form) const {
    const size_t bytes = size_of(element_);
    const size_t patches = sizeof(float) * 32 * form.queries;
    if (form.stages != 0)
      return (form.queries + 2L * form.stages * form.keys) * step_.width * bytes;
    const size_t line = ceil_div(step_.width, 16) * 16 * bytes + 16;
    const size_t tile = form.keys * (line + (step_.width + 8) * bytes);
    if (form.key_warps == 0) return std::max(form.queries * line + tile, patches);
    const size_t results = sizeof(float) * kDecodeQueries * (step_.width + 8);
    const size_t inbox = 32 * (kDecodeQueries * step_.width / 4 + kMostSplits) + 16;
    return form.key_warps * std::max(tile, results) + kDecodeQueries * line +
           (context_.device.clusters ? inbox : 0);
  }

  bool is_decoding(Symbols symbols) const {
    constexpr int64_t kMostBlocks = 65535;  // Along a grid's second axis.
    const int64_t queries = step_.query_rows.evaluate({symbols});
    return queries <= 4 && step_.key_rows.evaluate({symbols}) > queries &&
           blocks({kDecodeQueries, 0, 1}, symbols) <= kMostBlocks;
  }

  bool suits_warpgroups() const {
    constexpr int64_t kWidest = 128;
    return context_.device.wgmma && size_of(element_) == 2 && step_.width % 32 == 0 &&
           step_.width <= kWidest;
  }

  /// Large blocks read the keys half as often, so they come first where they fill the card.
  std::vector<Form> warpgroup_forms(Symbols symbols) const {
    const int stages = step_.width <= 64 ? 3 : 2;
    const Form small = {.queries = 64, .keys = 64, .stages = stages};
    const Form large = {.queries = 128, .keys = 64, .stages = stages};
    const int64_t count = blocks(large, symbols);
    if (count >= context_.device.multiprocessors && resident_blocks(large) > 1 &&
        8 * blocks(small, symbols) >= 14 * count) {
      return {large, small};
    }
    return {small, large};
  }

  /// How many blocks of a form should have registers on one multiprocessor.
  int resident_blocks(Form form) const {
    if (form.stages == 0) return 1;
    const int64_t registers = 96 + step_.width / 2 + (step_.bias ? form.keys / 2 : 0);
    return static_cast<int>((64 << 10) / (registers * form.threads()));
  }

  std::vector<Form> candidates(Symbols symbols) const {
    std::vector<Form> forms = {{64, 64}, {128, 64}, {64, 32}, {128, 32}, {32, 32}};
    size_t room = context_.device.shared_bytes;
    if (is_decoding(symbols)) {
      forms = {{kDecodeQueries, 32, 8},
               {kDecodeQueries, 32, 4},
               {kDecodeQueries, 16, 4},
               {kDecodeQueries, 16, 2}};
      room = std::min<size_t>(room, 96 << 10);  // Its neighbours' blocks should fit beside it.
    } else if (suits_warpgroups()) {
      forms = warpgroup_forms(symbols);
      forms.push_back({64, 64});
    } else if (blocks(forms[0], symbols) < context_.device.multiprocessors) {
      forms = {{64, 64}, {64, 128}, {32, 64}, {32, 32}};
    }
    std::erase_if(forms, [&](Form form) { return shared_bytes(form) > room; });
    return forms.empty() ? std::vector<Form>{{16, 16}} : forms;
  }

  /// Starts a method of a batch and a query, and returns the element of `view` there.
  std::string open_reader(Code& code, std::string_view heading, const std::optional<View>& view,
                          const ir::Dim& last) const {
    const size_t rank = step_.batch.size();
    code.open(
        fmt::format("{}(Index batch, Index i{}, Index i{} = 0) const", heading, rank, rank + 1));
    if (!view) return {};
    ir::Shape sizes = step_.batch;
    code.unflatten("batch", sizes, 0);
    sizes.insert(sizes.end(), {step_.query_rows, last});
    const std::string offset =
        code.index(view->offset + ir::offset_at(ir::axes_of(sizes), view->strides));
    return fmt::format(
        "{}[{}]", code.pointer(view->buffer, context_.program.buffers[view->buffer].dtype), offset);
  }

  void write_mask(Code& code) const {
    const std::string bias = open_reader(code, "float bias", step_.bias, step_.key_rows);
    code.line(fmt::format("return {};", step_.bias ? bias : "0"));
    code.close();
    const std::string end = open_reader(code, "Index end", step_.ends, 1);
    code.line(
        step_.ends
            ? fmt::format("return Index(greater(lesser<long long>({}, key_rows()), 0LL));", end)
            : "return key_rows();");
    code.close();
  }

  Generated generate(Form form) const {
    ProblemWriter problem(context_.program, element_, step_.epilogue);
    problem.constant("kPlainly", multiplies_plainly(element_, context_));
    problem.constant("kHasEnds", step_.ends.has_value());
    problem.constant("kHasBias", step_.bias.has_value());
    problem.constant("kKeys", form.keys);
    problem.constant("kWidth", static_cast<int>(step_.width));
    problem.size("key_rows", step_.key_rows);
    problem.tiles(step_.batch, form.queries, step_.width);
    problem.code.line(fmt::format("static float scale() {{ return {}; }}",
                                  literal(ir::Scalar::of(DType::Float32, step_.scale))));
    for (const auto& [name, view] :
         {std::pair("queries", &step_.queries), std::pair("keys", &step_.keys),
          std::pair("values", &step_.values)}) {
      problem.operand(name, *view, step_.batch);
      problem.size(fmt::format("{}_stride", name), view->strides[step_.batch.size()]);
    }
    write_mask(problem.code);
    if (form.key_warps != 0) {
      problem.constant("kMembers", static_cast<int>(members_));
      problem.code.open("void prologue() const");
      write_in_block(problem.code, step_.prologues, form.threads(), form.prologue_turns);
      if (form.prologue_turns > 0) problem.code.line("sync_block();");
      problem.code.close();
      return problem.finish(fmt::format("attention_decode_{}x{}", form.key_warps, form.keys),
                            form.threads(), 1, "DecodeAttention<Problem>(problem).run();",
                            "attention_decode.cuh");
    }
    if (form.stages != 0) {
      problem.constant("kStages", form.stages);
      return problem.finish(fmt::format("attention_wgmma_{}x{}", form.queries, form.keys),
                            form.threads(), resident_blocks(form),
                            "WarpgroupAttention<Problem>::run(problem);", "attention_wgmma.cuh");
    }
    return problem.finish(fmt::format("attention_{}x{}", form.queries, form.keys), form.threads(),
                          1, "run_attention(problem);", "attention.cuh");
  }

  const AttentionStep& step_;
  EmitContext context_;
  DType element_;
  int64_t members_;
  std::vector<std::unique_ptr<StepKernels>> prologues_;
  Forms<Form> forms_;
};

}  // namespace

std::unique_ptr<StepKernels> emit_attention(const AttentionStep& step, const EmitContext& context) {
  return std::make_unique<Attention>(step, context);
}

}  // namespace hotloop::cuda
