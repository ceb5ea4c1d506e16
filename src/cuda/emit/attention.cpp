// Attention, on the kernel of attention.cuh.
#include <algorithm>

#include "cuda/emit/emitters.hpp"
#include "cuda/emit/problem.hpp"
#include "cuda/emit/vector_emitter.hpp"
#include "ir/shape.hpp"

namespace hotloop::cuda {
namespace {

struct Form {
  int queries;
  int keys;
  auto operator<=>(const Form&) const = default;
};

class Attention final : public StepKernels {
 public:
  Attention(const AttentionStep& step, const EmitContext& context)
      : step_(step),
        context_(context),
        element_(context.program.buffers[step.queries.buffer].dtype) {}

  size_t variants(Symbols symbols) const override { return candidates(symbols).size(); }

  std::vector<Launch> launches(Symbols symbols, size_t variant,
                               const Addresses& addresses) const override {
    const Form form = candidates(symbols).at(variant);
    if (blocks(form, symbols) == 0) return {};
    Launch launch = forms_.get(form, [&] { return generate(form); }).launch(symbols, addresses);
    launch.grid[0] = blocks(form, symbols);
    launch.threads = 2 * form.queries;
    launch.shared_bytes = shared_bytes(form);
    return {std::move(launch)};
  }

 private:
  int64_t blocks(Form form, Symbols symbols) const {
    return ir::count_at(step_.batch, {symbols}) *
           ceil_div(step_.query_rows.evaluate({symbols}), form.queries);
  }

  size_t shared_bytes(Form form) const {
    const size_t bytes = size_of(element_);
    const size_t line = ceil_div(step_.width, 16) * 16 * bytes + 16;
    const size_t tiles = (form.queries + form.keys) * line + form.keys * (step_.width + 8) * bytes;
    return std::max(tiles, sizeof(float) * 32 * form.queries);
  }

  std::vector<Form> candidates(Symbols symbols) const {
    std::vector<Form> forms = {{64, 64}, {128, 64}, {64, 32}, {128, 32}, {32, 32}};
    if (blocks(forms[0], symbols) < context_.device.multiprocessors)
      forms = {{64, 64}, {64, 128}, {32, 64}, {32, 32}};
    std::erase_if(forms,
                  [&](Form form) { return shared_bytes(form) > context_.device.shared_bytes; });
    return forms;
  }

  void write_bias(Code& code) const {
    const size_t rank = step_.batch.size();
    code.open(fmt::format("float bias(Index batch, Index i{}, Index i{}) const", rank, rank + 1));
    if (step_.bias) {
      ir::Shape sizes = step_.batch;
      code.unflatten("batch", sizes, 0);
      sizes.insert(sizes.end(), {step_.query_rows, step_.key_rows});
      const std::string offset =
          code.index(step_.bias->offset + ir::offset_at(ir::axes_of(sizes), step_.bias->strides));
      code.line(
          fmt::format("return {}[{}];", code.pointer(step_.bias->buffer, DType::Float32), offset));
    } else {
      code.line("return 0;");
    }
    code.close();
  }

  Generated generate(Form form) const {
    ProblemWriter problem(context_.program, element_, step_.epilogue);
    problem.constant("kStrict", context_.precision == Precision::FP32);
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
    write_bias(problem.code);
    return problem.finish(fmt::format("attention_{}x{}", form.queries, form.keys), 2 * form.queries,
                          1, "run_attention(problem);", "attention.cuh");
  }

  const AttentionStep& step_;
  EmitContext context_;
  DType element_;
  Forms<Form> forms_;
};

}  // namespace

std::unique_ptr<StepKernels> emit_attention(const AttentionStep& step, const EmitContext& context) {
  return std::make_unique<Attention>(step, context);
}

}  // namespace hotloop::cuda
