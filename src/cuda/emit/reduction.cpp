// Kernels with reductions. A team of threads shares each outer point. When memory runs along the
// inner axes the team's threads are neighbours; when it runs along the outer ones, the teams are.
#include <algorithm>
#include <bit>
#include <cmath>

#include "base/fail.hpp"
#include "cuda/emit/emitters.hpp"
#include "cuda/emit/reduction_writer.hpp"
#include "cuda/emit/vector_emitter.hpp"
#include "ir/shape.hpp"

namespace hotloop::cuda {
namespace {

using Kind = Instruction::Kind;

constexpr int kLeastThreads = 128;
constexpr int kMostThreads = 512;

// A rough model of the time, fitted on an H100.
constexpr double kThreadsAWave = 1024;  ///< On one multiprocessor.
constexpr double kWaveCycles = 600;
constexpr double kPackCycles = 200;  ///< For each pack that a thread reads.

using Form = ReductionForm;

int power_of_two_above(int64_t count, int most) {
  return static_cast<int>(
      std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(count, 1, most))));
}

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

  size_t lasting_variant(Symbols symbols, size_t variant) const override {
    return forms_.lasting_variant(form_of(symbols, variant));
  }

  double cycles(Symbols symbols, size_t variant) const override {
    const Form form = form_of(symbols, variant);
    if (fastest_factor(symbols) % form.lanes != 0) return INFINITY;
    const int64_t rows = ir::count_at(kernel_.outer, {symbols}) / (by_columns_ ? form.lanes : 1);
    const int64_t packs = ir::count_at(kernel_.inner, {symbols}) / (by_columns_ ? 1 : form.lanes);
    const double waves =
        static_cast<double>(rows) * form.team / (kThreadsAWave * context_.device.multiprocessors);
    return std::max(waves, 1.0) *
           (kWaveCycles + kPackCycles * static_cast<double>(ceil_div(packs, form.team)));
  }

  bool serves_smaller_sizes() const override { return true; }

  std::vector<Launch> launches(Symbols symbols, size_t variant,
                               const Addresses& addresses) const override {
    const int64_t rows = ir::count_at(kernel_.outer, {symbols});
    if (rows == 0) return {};
    const Form form = form_of(symbols, variant);
    Launch launch =
        forms_.get(form, [&] { return write_reduction(kernel_, context_.program, form); })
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

  int64_t fastest_factor(Symbols symbols) const {
    return steady_factor((by_columns_ ? kernel_.outer : kernel_.inner).back(), context_.program,
                         symbols);
  }

  Form form_of(Symbols symbols, size_t variant) const {
    if (const auto form = forms_.lasting(variant)) return *form;
    return candidates(symbols).at(variant);
  }

  std::vector<Form> candidates(Symbols symbols) const {
    int64_t rows = ir::count_at(kernel_.outer, {symbols});
    int64_t packs = ir::count_at(kernel_.inner, {symbols});
    const int64_t fastest = fastest_size(symbols);
    const int lanes = dividing(fastest_factor(symbols), by_columns_ ? 4 : widest_lanes(kernel_));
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
