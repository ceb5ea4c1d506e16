// Kernels with reductions. A team of threads shares each outer point. When memory runs along the
// inner axes the team's threads are neighbours; when it runs along the outer ones, the teams are.
#include <algorithm>
#include <bit>
#include <cmath>

#include "base/fail.hpp"
#include "cuda/emit/emitters.hpp"
#include "cuda/emit/vector_emitter.hpp"
#include "ir/shape.hpp"

namespace hotloop::cuda {
namespace {

using Kind = Instruction::Kind;

constexpr int kLeastThreads = 128;
constexpr int kMostThreads = 512;

/// A thread keeps up to this many of a row's packs in registers from one pass to the next.
constexpr int64_t kMostHeld = 8;

// A rough model of the time, fitted on an H100.
constexpr double kThreadsAWave = 1024;  ///< On one multiprocessor.
constexpr double kWaveCycles = 600;
constexpr double kPackCycles = 200;  ///< For each pack that a thread reads.

struct Form {
  bool by_columns;
  int lanes;
  int team;
  int teams;  ///< In a block.
  auto operator<=>(const Form&) const = default;

  int threads() const { return team * teams; }
};

int power_of_two_above(int64_t count, int most) {
  return static_cast<int>(
      std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(count, 1, most))));
}

class ReductionWriter {
 public:
  ReductionWriter(const Kernel& kernel, const Program& program, Form form)
      : kernel_(kernel), form_(form), code_(program), outer_(kernel.outer), inner_(kernel.inner) {
    ir::Dim& packed = form.by_columns ? outer_.back() : inner_.back();
    packed = floor_div(packed, form.lanes);
    for (const Instruction& instruction : kernel.instructions) {
      int pass = 0;
      for (const size_t operand : instruction.operands) pass = std::max(pass, passes_[operand]);
      passes_.push_back(pass + (instruction.kind == Kind::Reduce ? 1 : 0));
    }
  }

  Generated write() {
    const std::string name =
        fmt::format("reduce_{}_{}x{}x{}", form_.by_columns ? "columns" : "rows", form_.teams,
                    form_.team, form_.lanes);
    code_.open(fmt::format("HOTLOOP_KERNEL({}, {}, 1)", name, form_.threads()));
    const int divisor = form_.by_columns ? form_.teams : form_.team;
    const std::string rows = code_.index(ir::count_of(outer_));
    code_.line(fmt::format("const Index member = threadIdx.x {} {};", form_.by_columns ? '/' : '%',
                           divisor));
    code_.line(fmt::format("const Index row = Index(blockIdx.x) * {} + threadIdx.x {} {};",
                           form_.teams, form_.by_columns ? '%' : '/', divisor));
    code_.line(fmt::format("const bool in_range = row < {};", rows));
    code_.unflatten(code_.name("Index", fmt::format("lesser<Index>(row, {} - 1)", rows)), outer_,
                    0);
    code_.line("await_inputs();");
    hold_short_rows();
    for (int pass = 1; pass <= std::ranges::max(passes_); ++pass) write_pass(pass);
    write_stores();
    code_.close();
    return code_.finish(name, "reduce.cuh");
  }

 private:
  /// The emitter whose inner axes are the variables from `first_axis` on.
  VectorEmitter make_emitter(std::optional<size_t> first_axis) {
    ir::Shape axes = ir::axes_of(outer_);
    const ir::Shape inner =
        first_axis ? ir::axes_of(inner_, *first_axis) : ir::Shape(inner_.size(), 0);
    axes.insert(axes.end(), inner.begin(), inner.end());
    ir::Dim& packed = axes[form_.by_columns ? outer_.size() - 1 : axes.size() - 1];
    packed = packed * form_.lanes + VectorEmitter::lane(form_.lanes);
    VectorEmitter emitter(code_, kernel_, std::move(axes), form_.lanes);
    for (const auto& [instruction, lanes] : results_) emitter.set(instruction, lanes);
    return emitter;
  }

  void hold_short_rows() {
    const ir::Dim packs = ir::count_of(inner_);
    if (!packs.is_constant() || packs.constant() > kMostHeld * form_.team) return;
    for (int64_t start = 0; start < packs.constant(); start += form_.team) {
      const size_t first_axis = outer_.size() + held_.size() * inner_.size();
      const bool all_in = start + form_.team <= packs.constant();
      const std::string position = code_.name("Index", fmt::format("member + {}", start));
      code_.unflatten(all_in ? position
                             : code_.name("Index", fmt::format("lesser<Index>({}, {})", position,
                                                               packs.constant() - 1)),
                      inner_, first_axis);
      held_.emplace_back(make_emitter(first_axis),
                         all_in ? "true" : fmt::format("{} < {}", position, packs.constant()));
    }
  }

  /// Calls `body` with each of a thread's vectors, and the condition under which it counts.
  template <class Body>
  void for_each_emitter(const Body& body) {
    for (auto& [emitter, counts] : held_) body(emitter, counts);
    if (!held_.empty()) return;
    const std::string packs = code_.index(ir::count_of(inner_));
    code_.line("#pragma unroll 4");
    code_.open(fmt::format("for (Index position = member; position < {}; position += {})", packs,
                           form_.team));
    code_.unflatten("position", inner_, outer_.size());
    VectorEmitter emitter = make_emitter(outer_.size());
    body(emitter, "true");
    code_.close();
  }

  void write_pass(int pass) {
    std::vector<size_t> reductions;
    const int totals = form_.by_columns ? form_.lanes : 1;
    for (size_t position = 0; position < passes_.size(); ++position) {
      const Instruction& reduce = kernel_.instructions[position];
      if (reduce.kind != Kind::Reduce || passes_[position] != pass) continue;
      reductions.push_back(position);
      code_.line(fmt::format("Pack<{}, {}> total{};", type_name(reduce.dtype), totals, position));
      code_.line(fmt::format("for (auto& total : total{}.lane) total = {};", position,
                             literal(ir::identity_of(reduce.op, reduce.dtype))));
    }
    const auto total = [&](size_t position, int lane) {
      return fmt::format("total{}.lane[{}]", position, lane % totals);
    };
    for_each_emitter([&](VectorEmitter& emitter, const std::string& counts) {
      for (const size_t position : reductions) {
        const Instruction& reduce = kernel_.instructions[position];
        const Lanes& terms = emitter.value(reduce.operands[0]);
        for (int lane = 0; lane < form_.lanes; ++lane) {
          code_.line(fmt::format(
              "if ({}) {} = {};", counts, total(position, lane),
              call(reduce.op, reduce.dtype, total(position, lane) + ", " + terms[lane])));
        }
      }
    });
    for (const size_t position : reductions) {
      const Instruction& reduce = kernel_.instructions[position];
      code_.line(fmt::format("combine_team<{}, {}>(total{}, [](auto a, auto b) {{ return {}; }});",
                             form_.team, form_.by_columns ? form_.teams : 1, position,
                             call(reduce.op, reduce.dtype, "a, b")));
      for (int lane = 0; lane < form_.lanes; ++lane)
        results_[position].push_back(total(position, lane));
      for (auto& [emitter, counts] : held_) emitter.set(position, results_[position]);
    }
  }

  bool is_inner(const Store& store) const {
    for (size_t axis = 0; axis < inner_.size(); ++axis) {
      if (store.offset.mentions(ir::AtomKind::Axis, outer_.size() + axis)) return true;
    }
    return false;
  }

  void store_from(VectorEmitter& emitter, bool inner, const std::string& condition) {
    for (const Store& store : kernel_.stores) {
      if (is_inner(store) == inner) emitter.value(store.value);
    }
    code_.open(fmt::format("if (in_range && {})", condition));
    for (const Store& store : kernel_.stores) {
      if (is_inner(store) == inner) emitter.store(store);
    }
    code_.close();
  }

  void write_stores() {
    const auto inner_stores =
        std::ranges::count_if(kernel_.stores, [&](const Store& store) { return is_inner(store); });
    if (inner_stores > 0) {
      for (auto& [emitter, counts] : held_) {
        for (const Store& store : kernel_.stores) emitter.value(store.value);
      }
      for_each_emitter([&](VectorEmitter& emitter, const std::string& counts) {
        store_from(emitter, true, counts);
      });
    }
    if (inner_stores < std::ssize(kernel_.stores)) {
      VectorEmitter emitter = make_emitter(std::nullopt);
      store_from(emitter, false, "member == 0");
    }
  }

  const Kernel& kernel_;
  Form form_;
  Code code_;
  ir::Shape outer_;  ///< These two count packs, not elements.
  ir::Shape inner_;
  std::vector<int> passes_;  ///< For each instruction, the reductions in a row that it waits for.
  std::map<size_t, Lanes> results_;
  std::vector<std::pair<VectorEmitter, std::string>> held_;
};

class Reduction final : public StepKernels {
 public:
  Reduction(Kernel kernel, const EmitContext& context)
      : kernel_(std::move(kernel)), context_(context) {
    const auto runs_along = [&](size_t axis) {
      return std::ranges::any_of(kernel_.instructions, [&](const Instruction& load) {
        const bool is_weight = load.buffer != kWorkspace &&
                               context.program.buffers[load.buffer].kind == Buffer::Kind::Constant;
        return load.kind == Kind::Load && !is_weight && mentions_inner(load.index) &&
               ir::stride_along(load.index, axis).value_or(0).is(1);
      });
    };
    const size_t outer = kernel_.outer.size();
    by_columns_ =
        outer > 0 && runs_along(outer - 1) && !runs_along(outer + kernel_.inner.size() - 1);
  }

  size_t variants(Symbols symbols) const override { return candidates(symbols).size(); }

  size_t lasting_variant(Symbols symbols) const override {
    return forms_.lasting_variant(form_of(symbols, 0));
  }

  double cycles(Symbols symbols, size_t variant) const override {
    const Form form = form_of(symbols, variant);
    if (fastest_size(symbols) % form.lanes != 0) return INFINITY;
    const int64_t rows = ir::count_at(kernel_.outer, {symbols}) / (by_columns_ ? form.lanes : 1);
    const int64_t packs = ir::count_at(kernel_.inner, {symbols}) / (by_columns_ ? 1 : form.lanes);
    const double waves =
        static_cast<double>(rows) * form.team / (kThreadsAWave * context_.device.multiprocessors);
    return std::max(waves, 1.0) *
           (kWaveCycles + kPackCycles * static_cast<double>(ceil_div(packs, form.team)));
  }

  std::vector<Launch> launches(Symbols symbols, size_t variant,
                               const Addresses& addresses) const override {
    const int64_t rows = ir::count_at(kernel_.outer, {symbols});
    if (rows == 0) return {};
    const Form form = form_of(symbols, variant);
    Launch launch =
        forms_.get(form, [&] { return ReductionWriter(kernel_, context_.program, form).write(); })
            .launch(symbols, addresses);
    const int totals = by_columns_ ? form.lanes : 1;
    launch.threads = form.threads();
    launch.grid[0] = ceil_div(rows / totals, form.teams);
    launch.shared_bytes = sizeof(double) * totals * form.threads();
    return {std::move(launch)};
  }

 private:
  bool mentions_inner(const ir::Dim& index) const {
    return index.mentions(ir::AtomKind::Axis, kernel_.outer.size() + kernel_.inner.size() - 1);
  }

  int64_t fastest_size(Symbols symbols) const {
    return (by_columns_ ? kernel_.outer : kernel_.inner).back().evaluate({symbols});
  }

  Form form_of(Symbols symbols, size_t variant) const {
    if (const auto form = forms_.lasting(variant)) return *form;
    return candidates(symbols).at(variant);
  }

  std::vector<Form> candidates(Symbols symbols) const {
    int64_t rows = ir::count_at(kernel_.outer, {symbols});
    int64_t packs = ir::count_at(kernel_.inner, {symbols});
    const int64_t fastest = fastest_size(symbols);
    const int lanes = dividing(fastest, by_columns_ ? 4 : widest_lanes(kernel_));
    (by_columns_ ? rows : packs) /= lanes;
    const int least_teams = by_columns_ ? power_of_two_above(fastest / lanes, 32 / lanes) : 1;
    const int most = power_of_two_above(packs, kMostThreads / least_teams);
    const auto with_team = [&](int team) {
      const int teams = std::max(least_teams, kLeastThreads / team);
      return Form{by_columns_, lanes, team, teams};
    };
    // By columns, a warp's teams lie side by side, so a block has at most 32 of them.
    const int least = by_columns_ ? kLeastThreads / 32 : 1;
    int team = power_of_two_above(ceil_div(packs, by_columns_ ? 16 : 4), std::min(most, 256));
    while (team < most && rows * team < int64_t{256} * context_.device.multiprocessors) team *= 2;
    team = std::max(team, least);
    std::vector<Form> forms = {with_team(team)};
    if (team < most) forms.push_back(with_team(team * 2));
    if (team > least) forms.push_back(with_team(team / 2));
    return forms;
  }

  Kernel kernel_;
  EmitContext context_;
  bool by_columns_;
  Forms<Form> forms_;
};

}  // namespace

std::unique_ptr<StepKernels> emit_reduction(Kernel kernel, const EmitContext& context) {
  return std::make_unique<Reduction>(std::move(kernel), context);
}

}  // namespace hotloop::cuda
