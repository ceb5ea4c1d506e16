// Matmuls of very few rows with constant weights, on the kernel of gemv.cuh.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "cuda/emit/emitters.hpp"
#include "cuda/emit/reduction_writer.hpp"
#include "cuda/emit/weight_pieces.hpp"

namespace hotloop::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kMostRows = 16;
constexpr int64_t kStageBytes = 2L * 16 * kThreads;
constexpr int64_t kMostStagedBytes = 32 << 10;

// A rough model of the time, in cycles, for an H100.
constexpr double kBytesPerCycle = 12;  ///< From memory to one multiprocessor.
constexpr double kLeastCycles = 1500;

struct Form {
  int rows = 0;  ///< The most that it takes. 0 stands for a variant of the general kernel.
  int columns = 0;
  int stages = 0;
  bool stages_rows = false;  ///< Whether the rows are first put in shared memory.
  size_t general_variant = 0;

  auto operator<=>(const Form&) const = default;
};

class Gemv final : public StepKernels {
 public:
  Gemv(const MatMulStep& step, const EmitContext& context)
      : step_(step),
        context_(context),
        element_(context.program.buffers[step.a.buffer].dtype),
        is_plain_(element_ == DType::Float32 || multiplies_plainly(element_, context)) {
    if (!step.packing && !step.prologue) general_ = emit_matmul(step, context);
  }

  size_t variants(Symbols symbols) const override {
    return own_forms(symbols).size() + (general_ ? general_->variants(symbols) : 0);
  }

  size_t lasting_variant(Symbols symbols, size_t variant) const override {
    Form form = form_of(symbols, variant);
    if (form.rows == 0)
      form.general_variant = general_->lasting_variant(symbols, form.general_variant);
    return forms_.lasting_variant(form);
  }

  double cycles(Symbols symbols, size_t variant) const override {
    const Form form = form_of(symbols, variant);
    if (form.rows == 0) return general_->cycles(symbols, form.general_variant);
    const int64_t rows = step_.rows.evaluate({symbols});
    if (rows > form.rows || (form.stages_rows && rows * row_bytes() > kMostStagedBytes))
      return INFINITY;
    const auto bytes = static_cast<double>(column_bytes() * columns_at(symbols));
    const double idle_share = is_plain_ ? std::max(form.rows / 4.0, 1.0) : 1;
    return kLeastCycles + idle_share * bytes / (kBytesPerCycle * context_.device.multiprocessors);
  }

  bool serves_smaller_sizes() const override { return true; }

  size_t workspace_bytes(Symbols symbols, size_t variant) const override {
    const Form form = form_of(symbols, variant);
    return form.rows == 0 ? general_->workspace_bytes(symbols, form.general_variant) : 0;
  }

  std::vector<Launch> launches(Symbols symbols, size_t variant,
                               const Addresses& addresses) const override {
    const Form form = form_of(symbols, variant);
    if (form.rows == 0) return general_->launches(symbols, form.general_variant, addresses);
    const int64_t rows = step_.rows.evaluate({symbols});
    const int64_t blocks = ceil_div(columns_at(symbols), form.columns);
    if (rows == 0 || blocks == 0) return {};
    Launch launch = forms_.get(form, [&] { return generate(form); }).launch(symbols, addresses);
    launch.grid[0] = blocks;
    launch.threads = kThreads;
    launch.shared_bytes = shared_bytes(form, rows);
    return {std::move(launch)};
  }

 private:
  /// Of the weights, with the twin's.
  int64_t columns_at(Symbols symbols) const {
    return step_.columns.evaluate({symbols}) * (step_.twin ? 2 : 1);
  }

  int64_t column_bytes() const {
    return step_.depth.constant() * weight_bits(step_, context_.program) / 8;
  }
  int64_t row_bytes() const {
    return step_.depth.constant() * static_cast<int64_t>(size_of(element_));
  }

  size_t shared_bytes(const Form& form, int64_t rows) const {
    const int64_t parts = int64_t{kThreads} / 32 * std::max(form.rows, 4) * 16 * 4;
    return parts + form.stages * kStageBytes + (form.stages_rows ? rows * row_bytes() : 0);
  }

  std::vector<Form> own_forms(Symbols symbols) const {
    const int64_t rows = step_.rows.evaluate({symbols});
    const bool stages_rows = rows * row_bytes() <= kMostStagedBytes;
    // A short text would compile these kernels, only for the next text to need the general ones.
    const int64_t most_rows = is_plain_ && !step_.rows.is_constant() ? 4 : kMostRows;
    if (general_ && (rows > most_rows || !stages_rows)) return {};
    ensure(rows <= kMostRows, "packed weights meet few rows");

    const int64_t columns = columns_at(symbols);
    const auto with_columns = [&](int width) {
      Form form{rows > (is_plain_ ? 4 : 8) ? 16
                : !is_plain_               ? 8
                : rows > 1                 ? 4
                                           : 1,
                width, 0, stages_rows};
      // The rings on a multiprocessor leave as much room again for the next kernel's.
      const int64_t crowd =
          std::min<int64_t>(ceil_div(ceil_div(columns, width), context_.device.multiprocessors), 3);
      const int64_t room =
          static_cast<int64_t>(context_.device.shared_bytes) / 2 / std::max<int64_t>(crowd, 1) -
          static_cast<int64_t>(shared_bytes(form, std::min<int64_t>(rows, 1)));
      const int64_t turns = ceil_div(column_bytes(), int64_t{64} * (kThreads / 32) / (width / 16));
      const int64_t most =
          is_plain_ && form.rows > 1 && step_.packing ? 2 : 8;  // Each is unrolled.
      form.stages =
          static_cast<int>(std::min(std::clamp<int64_t>(room / kStageBytes, 2, most), turns));
      return form;
    };
    int width = 16;
    while (width < 128 && ceil_div(columns, width) > 2L * context_.device.multiprocessors)
      width *= 2;
    std::vector<Form> forms = {with_columns(width)};
    if (width < 128) forms.push_back(with_columns(2 * width));
    if (width > 16) forms.push_back(with_columns(width / 2));
    return forms;
  }

  Form form_of(Symbols symbols, size_t variant) const {
    if (const auto form = forms_.lasting(variant)) return *form;
    const std::vector<Form> own = own_forms(symbols);
    return variant < own.size() ? own[variant] : Form{.general_variant = variant - own.size()};
  }

  void write_prologue(Code& code) const {
    code.open("void prefetch_constants() const");
    for (const BufferId id : accesses_of({step_.prologue.value_or(Kernel())}).reads) {
      const Buffer& buffer = context_.program.buffers[id];
      if (buffer.kind != Buffer::Kind::Constant) continue;
      const std::string at =
          code.name("Index", fmt::format("threadIdx.x * {}", 128 / size_of(buffer.dtype)));
      code.line(fmt::format("if ({0} < {1}) prefetch_line({2} + {0});", at,
                            code.index(buffer.count), code.pointer(id, buffer.dtype)));
    }
    code.close();
    if (!step_.prologue) return;
    code.open("void prologue(Element* staged) const");
    code.redirect(step_.a.buffer, "staged");
    write_reduction_in_block(code, *step_.prologue, kThreads);
    code.close();
  }

  Generated generate(const Form& form) const {
    ProblemWriter problem(context_.program, element_, step_.epilogue);
    problem.constant("kRows", form.rows);
    problem.constant("kColumns", form.columns);
    problem.constant("kStages", form.stages);
    problem.constant("kStagesRows", form.stages_rows);
    problem.constant("kHasPrologue", step_.prologue.has_value());
    problem.constant("kPlainly", is_plain_);
    problem.operand("a", step_.a, {});

    problem.size("a_stride", step_.a.strides[0]);

    write_weight_pieces(problem, step_, context_.program);
    write_prologue(problem.code);
    return problem.finish(fmt::format("gemv_{}x{}_by{}", form.rows, form.columns, form.stages),
                          kThreads, is_plain_ && form.rows > 1 ? 2 : 3,
                          "Gemv<Problem>(problem).run();", "gemv.cuh");
  }

  const MatMulStep& step_;
  EmitContext context_;
  DType element_;
  bool is_plain_;
  std::unique_ptr<StepKernels> general_;  ///< Null if the step is one that only this kernel can do.
  Forms<Form> forms_;
};

}  // namespace

std::unique_ptr<StepKernels> with_gemv(const MatMulStep& step, const EmitContext& context) {
  const std::vector<Buffer>& buffers = context.program.buffers;
  const auto bytes = static_cast<int64_t>(size_of(buffers[step.a.buffer].dtype));
  const bool suits = !step.has_many_rows && step.batch.empty() && bytes > 1 && bytes < 8 &&
                     buffers[step.b.buffer].kind == Buffer::Kind::Constant &&
                     step.depth.is_constant() && exact_div(step.depth * bytes, 16) &&
                     step.a.strides[1].is(1) && step.b.strides[1].is(1);
  return suits ? std::make_unique<Gemv>(step, context) : emit_matmul(step, context);
}

}  // namespace hotloop::cuda
