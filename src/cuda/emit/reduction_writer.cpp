#include "cuda/emit/reduction_writer.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "cuda/emit/vector_emitter.hpp"
#include "ir/shape.hpp"

namespace hotloop::cuda {
namespace {

using Kind = Instruction::Kind;

/// A thread keeps up to this many of a row's packs in registers from one pass to the next.
constexpr int64_t kMostHeld = 8;

class ReductionWriter {
 public:
  ReductionWriter(Code& code, const Kernel& kernel, ReductionForm form)
      : kernel_(kernel), form_(form), code_(code), outer_(kernel.outer), inner_(kernel.inner) {
    ir::Dim& packed = form.by_columns ? outer_.back() : inner_.back();
    packed = floor_div(packed, form.lanes);
    for (const Instruction& instruction : kernel.instructions) {
      int pass = 0;
      for (const size_t operand : instruction.operands) pass = std::max(pass, passes_[operand]);
      passes_.push_back(pass + (instruction.kind == Kind::Reduce ? 1 : 0));
    }
  }

  Generated write_kernel() {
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
    write_passes_and_stores();
    code_.close();
    return code_.finish(name, "reduce.cuh");
  }

  void write_in_block() {
    code_.line("const Index member = threadIdx.x;");
    code_.line("constexpr bool in_range = true;");
    code_.open(
        fmt::format("for (Index row = 0; row < {}; ++row)", code_.index(ir::count_of(outer_))));
    code_.unflatten("row", outer_, 0);
    hold_short_rows();
    // No other block hides the latency of a load that comes after a barrier, so all start first.
    for (auto& [emitter, counts] : held_) {
      for (size_t position = 0; position < passes_.size(); ++position) {
        if (kernel_.instructions[position].kind == Kind::Load && passes_[position] == 0)
          emitter.value(position);
      }
    }
    write_passes_and_stores();
    code_.close();
  }

 private:
  void write_passes_and_stores() {
    for (int pass = 1; pass <= std::ranges::max(passes_); ++pass) write_pass(pass);
    write_stores();
  }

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
      if (is_inner(store) == inner) emitter.prepare(store);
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
        for (const Store& store : kernel_.stores) emitter.prepare(store);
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
  ReductionForm form_;
  Code& code_;
  ir::Shape outer_;  ///< These two count packs, not elements.
  ir::Shape inner_;
  std::vector<int> passes_;  ///< For each instruction, the reductions in a row that it waits for.
  std::map<size_t, Lanes> results_;
  std::vector<std::pair<VectorEmitter, std::string>> held_;
};

}  // namespace

Generated write_reduction(const Kernel& kernel, const Program& program, ReductionForm form) {
  Code code(program);
  return ReductionWriter(code, kernel, form).write_kernel();
}

void write_reduction_in_block(Code& code, const Kernel& kernel, int threads) {
  const int lanes = dividing(kernel.inner.back().constant(), widest_lanes(kernel));
  ReductionWriter(code, kernel, {false, lanes, threads, 1}).write_in_block();
}

}  // namespace hotloop::cuda
