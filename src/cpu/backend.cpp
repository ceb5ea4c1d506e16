#include "cpu/backend.hpp"

#include <algorithm>
#include <list>
#include <mutex>

#include "base/fail.hpp"
#include "cpu/binding.hpp"
#include "cpu/onednn.hpp"
#include "cpu/profile.hpp"
#include "cpu/threads.hpp"

namespace hotloop::cpu {
namespace {

constexpr size_t kFewestKept = 32;

/// A small program keeps more bindings, since a loop whose state grows needs one for each length.
size_t bindings_to_keep(const Program& program) {
  constexpr size_t kSteps = 2048;
  constexpr size_t kMost = 256;
  size_t steps = 1;
  for (const Step* step : all_steps(program)) {
    steps += std::holds_alternative<ConvStep>(step->work) ? kSteps : 1;  // Its code is large.
  }
  return std::clamp(kSteps / steps, kFewestKept, kMost);
}

/// Things that one run at a time uses. The least recently used go when there are too many.
template <class T>
class Pool {
 public:
  explicit Pool(size_t capacity) : capacity_(capacity) {}

  size_t capacity() const { return capacity_; }

  /// Holds an item, or nothing yet, and hands it to the pool at the end of its life.
  class Lease {
   public:
    template <class Wanted>
    Lease(Pool& pool, Wanted is_wanted) : pool_(pool) {
      const std::lock_guard lock(pool.mutex_);
      const auto found = std::ranges::find_if(pool.idle_, is_wanted);
      if (found != pool.idle_.end()) held.splice(held.end(), pool.idle_, found);
    }
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() {
      const std::lock_guard lock(pool_.mutex_);
      pool_.idle_.splice(pool_.idle_.begin(), held);
      if (pool_.idle_.size() > pool_.capacity_)
        held.splice(held.end(), pool_.idle_, --pool_.idle_.end());
    }

    std::list<T> held;

   private:
    Pool& pool_;
  };

  void clear() {
    const std::lock_guard lock(mutex_);
    idle_.clear();
  }

 private:
  size_t capacity_;
  std::mutex mutex_;
  std::list<T> idle_;
};

/// What a back end's executables have in common.
struct Shared {
  int threads;
  Counters& counters;
  WeightStore weights;
  Pool<Tensor> arenas{kFewestKept};
};

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(Program program, Shared& shared)
      : program_(std::move(program)),
        weights_(prepare(program_, shared.weights)),
        planner_(program_),
        shared_(shared),
        bindings_(bindings_to_keep(program_)) {}

  std::vector<Tensor> run(const Call& call) override {
    return with_binding(call, [&](Binding& binding, std::byte* arena) {
      const trace::Span span(trace::Phase::Compute, call.timing);
      std::vector<Tensor> outputs = binding.run(
          call.inputs, arena, trace::wants_kernels() ? trace_step : Binding::Observer());
      shared_.counters.kernels += binding.step_count();
      return outputs;
    });
  }

  ProgramCost work(std::span<const int64_t> symbols) const override {
    return work_of(program_, symbols);
  }

  ProgramCost measure(const Call& call) override {
    return with_binding(call, [&](Binding& binding, std::byte* arena) {
      return cost_of(program_, call, binding, arena);
    });
  }

 private:
  template <class Use>
  std::invoke_result_t<Use, Binding&, std::byte*> with_binding(const Call& call, Use use) {
    const ThreadLimit limit(shared_.threads);
    Pool<Binding>::Lease bindings(
        bindings_, [&](const Binding& binding) { return binding.is_for(call.symbols); });
    if (bindings.held.empty()) {
      bindings.held = bind(call.symbols);
    } else {
      new_sizes_in_a_row_ = 0;
    }
    Binding& binding = bindings.held.front();

    Pool<Tensor>::Lease arenas(shared_.arenas, [](const Tensor&) { return true; });
    const size_t bytes = binding.arena_bytes() + kBufferAlignment;
    if (arenas.held.empty() || arenas.held.front().bytes() < bytes) {
      arenas.held.clear();
      arenas.held.push_back(Tensor::empty(DType::UInt8, {static_cast<int64_t>(bytes)}));
      ++shared_.counters.allocations;
    }
    auto* arena = static_cast<std::byte*>(arenas.held.front().data());
    arena += -reinterpret_cast<uintptr_t>(arena) % kBufferAlignment;
    return use(binding, arena);
  }

  /// Sizes that keep changing, as when a cache grows, will not come again. So then the latest
  /// binding is moved on, which costs far less than a new one.
  std::list<Binding> bind(std::span<const int64_t> symbols) {
    const trace::Span span(trace::Phase::Bind);
    const BindContext context{program_, symbols, shared_.threads, weights_};
    std::list<Binding> made;
    if (++new_sizes_in_a_row_ > bindings_.capacity()) {
      Pool<Binding>::Lease latest(bindings_, [](const Binding&) { return true; });
      made.swap(latest.held);
    }
    if (made.empty() || !made.front().move_on(context, planner_)) {
      made.clear();
      made.emplace_back(context, planner_);
    }
    ++shared_.counters.binds;
    return made;
  }

  std::atomic<size_t> new_sizes_in_a_row_ = 0;
  Program program_;
  WeightsByView weights_;
  MemoryPlanner planner_;
  Shared& shared_;
  Pool<Binding> bindings_;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Options& options, Counters& counters)
      : shared_{thread_count(options.threads), counters},
        target_{.depthwise_conv = true, .wide_prefixes = true, .parallelism = shared_.threads} {}

  const Target& target() const override { return target_; }

  std::unique_ptr<Executable> compile(Program program) override {
    return std::make_unique<CpuExecutable>(std::move(program), shared_);
  }

  Tensor to_host(const Tensor& tensor) override {
    ensure(tensor.memory() == Memory::Host, "the CPU is given host tensors");
    return tensor;
  }

  Tensor zeros(DType dtype, std::vector<int64_t> shape) override {
    Tensor tensor = Tensor::empty(dtype, std::move(shape));
    std::fill_n(static_cast<char*>(tensor.data()), tensor.bytes(), 0);
    ++shared_.counters.allocations;
    return tensor;
  }

  void copy(std::span<const StridedCopy> copies) override {
    std::ranges::for_each(copies, &StridedCopy::do_on_host);
  }

  void trim() override { shared_.arenas.clear(); }

 private:
  Shared shared_;
  Target target_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Options& options, Counters& counters) {
  return std::make_unique<CpuBackend>(options, counters);
}

}  // namespace hotloop::cpu
