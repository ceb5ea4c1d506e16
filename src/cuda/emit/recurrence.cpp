// Recurrences, on the kernels of recurrence.cuh and recurrence_mma.cuh.
#include <algorithm>

#include "base/fail.hpp"
#include "cuda/emit/cell_writer.hpp"
#include "cuda/emit/emitters.hpp"
#include "cuda/emit/problem.hpp"
#include "ir/shape.hpp"

namespace hotloop::cuda {
namespace {

constexpr int kClusterParts = 8;
constexpr int kMostBlocks = 8;  ///< Of a cluster.
constexpr int kCooperativeThreads = 256;

/// Of one copy of the weights. With 16, a step took longer than a launch on the tensor cores does.
constexpr int kMostCooperativeRows = 4;

/// A block on the tensor cores has this many rows, and as many units.
constexpr int kMmaSide = 16;

/// What a thread needs beside its weights and sums.
constexpr int kOtherRegisters = 32;

/// With more weights than this in a block, another block saves more time than talking to it costs.
constexpr int64_t kComfortableWeights = 16 << 10;

struct Form {
  int blocks;  ///< That share the weights between them.
  int rows;    ///< That those work on.
  int parts = kClusterParts;
  bool is_cooperative = false;
  auto operator<=>(const Form&) const = default;

  bool has_mma() const { return rows == kMmaSide; }
};

/// Clears the board on which the blocks of a cooperative launch post their states.
Kernel clearing_board(const Cell& cell) {
  const ir::Dim words = 2 * (cell.rows() + kMmaSide) * ceil_div(cell.units(), 32) * 32;
  Kernel kernel{.outer = {words}};
  kernel.instructions = {{.kind = Instruction::Kind::Literal, .dtype = DType::UInt32}};
  kernel.stores = {{kWorkspace, ir::Dim::axis(0, words), 0}};
  return kernel;
}

class Recurrence final : public StepKernels {
 public:
  Recurrence(Cell cell, const EmitContext& context)
      : cell_(std::move(cell)), context_(context), clearing_(clearing_board(cell_)) {
    if (!takes_all_sizes()) clear_board_ = emit_pointwise(clearing_, context);
  }

  const Cell& cell() const { return cell_; }
  bool is_possible() const { return takes_all_sizes() || cooperative_form(1); }

  bool takes_all_sizes() const override {
    return fits({context_.device.clusters ? kMostBlocks : 1, 1});
  }
  bool takes(Symbols symbols) const override { return takes_all_sizes() || variants(symbols) > 0; }
  size_t variants(Symbols symbols) const override { return candidates(symbols).size(); }

  size_t workspace_bytes(Symbols symbols, size_t /*variant*/) const override {
    return clear_board_ && takes(symbols) ? 4 * ir::count_at(clearing_.outer, {symbols}) : 0;
  }

  std::vector<Launch> launches(Symbols symbols, size_t variant,
                               const Addresses& addresses) const override {
    const int64_t rows = cell_.rows().evaluate({symbols});
    if (rows == 0 || cell_.trips().evaluate({symbols}) <= 0 || !takes(symbols)) return {};
    const Form form = candidates(symbols).at(variant);
    Launch launch = forms_.get(form, [&] { return generate(form); }).launch(symbols, addresses);
    launch.grid[0] = ceil_div(rows, form.rows) * form.blocks;
    launch.cluster = form.is_cooperative ? 1 : form.blocks;
    launch.is_cooperative = form.is_cooperative;
    launch.threads = threads(form);
    launch.shared_bytes = shared_bytes(form);
    std::vector<Launch> all;
    if (form.is_cooperative) all = clear_board_->launches(symbols, 0, addresses);
    all.push_back(std::move(launch));
    return all;
  }

 private:
  int gates() const { return static_cast<int>(cell_.gates.size()); }
  int threads(Form form) const {
    if (form.is_cooperative) return kCooperativeThreads;
    return static_cast<int>(ceil_div(cell_.units(), int64_t{4} * form.blocks) * 4 * form.parts);
  }

  /// Of each gate, that a thread holds.
  int weights(Form form) const {
    if (form.has_mma()) return static_cast<int>(ceil_div(cell_.units(), 128)) * 8;
    return static_cast<int>(ceil_div(cell_.units(), int64_t{4} * form.parts)) * 4;
  }

  int registers(Form form) const {
    if (form.has_mma()) return gates() * (weights(form) + 8) + weights(form) + kOtherRegisters;
    return gates() * (weights(form) + form.rows) + kOtherRegisters;
  }

  size_t shared_bytes(Form form) const {
    if (form.has_mma()) return sizeof(float) * threads(form) / 32 * gates() * threads(form);
    return 2 * sizeof(float) * form.rows * (cell_.units() + int64_t{8} * form.parts) + 16;
  }

  bool fits(Form form) const {
    return threads(form) <= 1024 && registers(form) <= 240 &&
           ceil_div(threads(form), 128) * 128 * registers(form) <= 65536 &&
           shared_bytes(form) <= context_.device.shared_bytes;
  }

  /// The one whose threads multiply least. Each block needs a multiprocessor, and copies of the
  /// weights may take only half of those, so that two directions run side by side.
  std::optional<Form> cooperative_form(int64_t rows) const {
    std::optional<Form> best;
    const auto cost = [&](Form form) {
      const bool crowds = 2 * form.blocks > context_.device.multiprocessors;
      return std::pair(crowds, weights(form) * form.rows);
    };
    for (int parts = kClusterParts; parts <= 32; parts *= 2) {
      const auto blocks = static_cast<int>(ceil_div(cell_.units(), kCooperativeThreads / parts));
      for (int together = 1; together <= std::min(parts, kMostCooperativeRows); together *= 2) {
        const Form form{blocks, together, parts, true};
        const int64_t copies = ceil_div(rows, together);
        if (fits(form) &&
            (copies > 1 ? 2 * copies : 1) * blocks <= context_.device.multiprocessors &&
            (!best || cost(form) < cost(*best))) {
          best = form;
        }
      }
    }
    return best;
  }

  /// For more rows than that allows. Products of few rows keep to float32, as everywhere.
  std::optional<Form> mma_form(int64_t rows) const {
    const Form form{.blocks = static_cast<int>(ceil_div(cell_.units(), kMmaSide)),
                    .rows = kMmaSide,
                    .is_cooperative = true};
    const bool may_round =
        rows > kMmaSide && !cell_.exact && !multiplies_plainly(DType::Float32, context_);
    const bool has_room = ceil_div(rows, kMmaSide) * form.blocks <= context_.device.multiprocessors;
    return may_round && has_room && fits(form) ? std::optional(form) : std::nullopt;
  }

  std::vector<Form> candidates(Symbols symbols) const {
    const int64_t rows = cell_.rows().evaluate({symbols});
    if (takes_all_sizes()) return cluster_forms(rows);
    std::optional<Form> form = cooperative_form(rows);
    if (!form) form = mma_form(rows);
    return form ? std::vector{*form} : std::vector<Form>();
  }

  std::vector<Form> cluster_forms(int64_t rows) const {
    const int most_blocks = context_.device.clusters ? kMostBlocks : 1;
    const int64_t all_weights = gates() * cell_.units() * cell_.units();
    Form best{1, 1};
    while (best.blocks < most_blocks &&
           (!fits(best) || all_weights > kComfortableWeights * best.blocks))
      best.blocks *= 2;
    while (best.rows < kClusterParts &&
           ceil_div(rows, best.rows) * best.blocks > context_.device.multiprocessors &&
           fits({best.blocks, best.rows * 2})) {
      best.rows *= 2;
    }
    // Large clusters pack badly onto a full chip, and those left over would run in a second wave.
    const Form smaller{best.blocks / 2, best.rows};
    if (ceil_div(rows, best.rows) * best.blocks > context_.device.multiprocessors &&
        smaller.blocks > 0 && fits(smaller))
      best = smaller;
    std::vector<Form> forms = {best};
    for (const Form form : {Form{best.blocks * 2, best.rows}, Form{best.blocks / 2, best.rows},
                            Form{best.blocks, best.rows / 2}}) {
      if (form.blocks > 0 && form.blocks <= most_blocks && form.rows > 0 && fits(form))
        forms.push_back(form);
    }
    return forms;
  }

  Generated generate(Form form) const {
    Code code(context_.program);
    code.open("struct Problem");
    code.line("using Index = ::Index;");
    code.line(fmt::format("static constexpr int kBlocks = {}, kRows = {}, kThreads = {};",
                          form.blocks, form.rows, threads(form)));
    code.line(
        fmt::format("static constexpr int kGates = {}, kUnits = {};", gates(), cell_.units()));
    code.line(fmt::format("static constexpr int kParts = {};", form.parts));
    code.line(fmt::format("static constexpr bool kIsCooperative = {};", form.is_cooperative));
    code.line("const Arguments& arguments;");
    if (form.is_cooperative) {
      code.line(fmt::format("unsigned* board() const {{ return {}; }}",
                            code.pointer(kWorkspace, DType::UInt32)));
    }
    write_cell(code, cell_);
    code.close(";\n");
    const std::string name = fmt::format("recurrence_{}x{}", form.blocks, form.rows);
    const bool pairs =
        form.rows > 1 && !form.has_mma() && threads(form) <= 256 && registers(form) <= 128;
    code.open(fmt::format("HOTLOOP_KERNEL({}, {}, {})", name, threads(form), pairs ? 2 : 1));
    const std::string kernel = form.has_mma() ? "recurrence_mma" : "recurrence";
    code.line(fmt::format("run_{}(Problem{{arguments}});", kernel));
    code.close();
    return code.finish(name, kernel + ".cuh");
  }

  Cell cell_;
  EmitContext context_;
  Kernel clearing_;
  std::unique_ptr<StepKernels> clear_board_;  ///< Null if clusters, or single blocks, serve.
  Forms<Form> forms_;
};

std::unique_ptr<Recurrence> as_recurrence(const LoopStep& step, const EmitContext& context) {
  std::optional<Cell> cell = as_cell(step, context.program);
  if (!cell) return nullptr;
  auto kernels = std::make_unique<Recurrence>(std::move(*cell), context);
  return kernels->is_possible() ? std::move(kernels) : nullptr;
}

}  // namespace

std::unique_ptr<StepKernels> emit_recurrence(const LoopStep& step, const EmitContext& context) {
  return as_recurrence(step, context);
}

bool is_done_by_recurrence(const Kernel& kernel, const EmitContext& context) {
  if (!is_fill(kernel)) return false;
  return std::ranges::any_of(context.program.steps, [&](const Step& step) {
    const auto* loop = std::get_if<LoopStep>(&step.work);
    if (loop == nullptr ||
        std::ranges::count(accesses_of(step).writes, kernel.stores[0].buffer) == 0)
      return false;
    const std::unique_ptr<Recurrence> recurrence = as_recurrence(*loop, context);
    return recurrence && recurrence->takes_all_sizes() &&
           std::ranges::count(recurrence->cell().states, &kernel, &Cell::State::fill) != 0;
  });
}

}  // namespace hotloop::cuda
