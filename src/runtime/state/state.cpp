#include "hotloop/state.hpp"

#include <algorithm>
#include <bit>

#include "base/fail.hpp"
#include "base/printable.hpp"
#include "hotloop/gpu.hpp"
#include "runtime/feed.hpp"
#include "runtime/session_core.hpp"
#include "runtime/state/links.hpp"
#include "runtime/state/masks.hpp"

namespace hotloop {

using runtime::batch_axis_of;
using runtime::Extent;
using runtime::GrowingTensor;
using runtime::Held;

namespace {

constexpr int64_t kDefaultCapacity = 512;
constexpr int64_t kMostCapacity = int64_t{1} << 31;

Tensor host_zeros(DType dtype, std::vector<int64_t> shape) {
  Tensor zeros = Tensor::empty(dtype, std::move(shape));
  std::fill_n(static_cast<char*>(zeros.data()), zeros.bytes(), 0);
  return zeros;
}

Tensor host_copy(const Tensor& tensor) {
  Tensor copy = Tensor::empty(tensor.dtype(), tensor.shape());
  gpu::copy(copy, tensor);
  return copy;
}

/// One linked input.
struct Kept {
  const TensorInfo* info;
  runtime::Link link;
  /// If the model uses it as a cache, its memory is the state's own, and programs update it there.
  /// Otherwise each call's result simply takes its place.
  std::optional<onnx::CacheUse> cache;
  std::optional<Tensor> initial = {};
  GrowingTensor value = {};
  Tensor spare = {};        ///< For `select` to write into.
  bool is_settled = false;  ///< Whether it is on the device, and the last call left it there.

  std::optional<size_t> growing_axis() const {
    return cache && cache->grows ? std::optional(cache->axis) : std::nullopt;
  }
};

}  // namespace

class State::Core {
 public:
  Core(Session::Core& session, const StateOptions& options)
      : session_(session),
        links_(runtime::checked_links(session.plan, options.links)),
        capacity_(options.capacity != 0 ? options.capacity : kDefaultCapacity),
        has_capacity_(options.capacity != 0) {
    if (capacity_ < 0 || capacity_ > kMostCapacity) {
      fail<InputError>("capacity is {}; use a count of positions up to {}", capacity_,
                       kMostCapacity);
    }
    for (const runtime::Link& link : links_) {
      const Kept& kept = kept_.emplace_back(
          Kept{&session.plan.inputs[link.input], link, session.cache_uses[link.input]});
      names.emplace(kept.info->name, session.plan.outputs[link.output].name);
      if (kept.cache) engine_ = &session.main_engine();
    }
    for (const auto& [name, tensor] : options.initial) {
      Kept& kept = find(name);
      runtime::check_tensor(*kept.info, tensor);
      kept.initial = host_copy(tensor);
    }
  }

  NamedData run(const NamedData& feed, std::optional<Memory> results) {
    require_whole();
    for (const auto& [name, datum] : feed) {
      if (names.contains(name)) {
        fail<InputError>(
            "input \"{}\" is linked, so the state supplies it; leave it out of the feed",
            printable(name));
      }
    }
    if (!has_values_) start(feed);
    std::vector<Held> outputs = run_with_room(feed, results.value_or(memory_for(feed)));
    take_results(outputs);
    has_values_ = true;
    NamedData unlinked;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (std::ranges::count(links_, i, &runtime::Link::output) == 0) {
        unlinked.emplace_back(session_.plan.outputs[i].name, std::move(outputs[i].datum));
      }
    }
    return unlinked;
  }

  Tensor get(const std::string& name) {
    require_whole();
    const Kept& kept = find(name);
    if (!has_values_) return host_copy(first_value(kept, {}));
    if (!kept.value.used) return host_copy(kept.value.memory);
    Tensor value = Tensor::empty(kept.info->dtype, kept.value.shape());
    session_.guarded([&] { backend().copy(std::array{kept.value.copy_into(value)}); });
    return value;
  }

  void truncate(int64_t length) {
    require_whole();
    if (std::ranges::none_of(kept_,
                             [](const Kept& kept) { return kept.growing_axis().has_value(); })) {
      fail<InputError>(
          "no linked input has an axis that the model appends along, so there is nothing to "
          "truncate");
    }
    if (!has_values_) start({});
    if (length < 0 || length > longest()) {
      fail<InputError>("the state cannot keep {} positions, as it has {}", length, longest());
    }
    has_values_ = has_values_ || longest() > 0;
    for (Kept& kept : kept_) {
      if (auto& used = kept.value.used) used->length = std::min(used->length, length);
    }
  }

  void select(std::span<const int64_t> rows) {
    require_whole();
    if (!has_values_) start({});
    if (engine_ == nullptr) engine_ = &session_.main_engine();
    session_.guarded([&] {
      std::vector<StridedCopy> copies;
      for (Kept& kept : kept_) plan_selection(kept, rows, copies);
      backend().copy(copies);
    });
    for (Kept& kept : kept_) {
      std::swap(kept.value.memory, kept.spare);
      if (!kept.cache && !kept.is_settled) kept.spare = {};
    }
    has_values_ = true;
  }

  void reset() { has_values_ = is_damaged_ = false; }

  Links names;

 private:
  Backend& backend() const { return *engine_->device.backend; }

  Kept& find(const std::string& name) {
    const auto found =
        std::ranges::find_if(kept_, [&](const Kept& kept) { return kept.info->name == name; });
    if (found == kept_.end())
      fail<InputError>("\"{}\" is not one of the state's linked inputs", printable(name));
    return *found;
  }

  void require_whole() const {
    if (is_damaged_)
      fail<InputError>("a call that failed has overwritten a part of this state; reset it");
  }

  int64_t longest() const {
    int64_t length = 0;
    for (const Kept& kept : kept_)
      length = std::max(length, kept.value.used ? kept.value.used->length : 0);
    return length;
  }

  Memory memory_for(const NamedData& feed) const {
    const auto is_on_gpu = [](const auto& entry) {
      return std::ranges::count(runtime::tensors_in(entry.second), Memory::Device,
                                &Tensor::memory) > 0;
    };
    return session_.main_engine().is_gpu() && std::ranges::any_of(feed, is_on_gpu) ? Memory::Device
                                                                                   : Memory::Host;
  }

  Tensor first_value(const Kept& kept, const NamedData& feed) const {
    if (kept.initial) return *kept.initial;
    std::vector<int64_t> shape =
        runtime::implied_shape(session_.plan, kept.link.input, kept.growing_axis(), feed);
    if (kept.cache && !kept.cache->grows && shape[kept.cache->axis] == 0) {
      if (!has_capacity_) {
        fail<InputError>(
            "the model writes into \"{}\" but does not say how long it is; give capacity or "
            "initial",
            printable(kept.info->name));
      }
      shape[kept.cache->axis] = capacity_;
    }
    return host_zeros(kept.info->dtype, std::move(shape));
  }

  /// Until a call succeeds, the next may still imply other shapes.
  void start(const NamedData& feed) {
    std::vector<std::optional<GrowingTensor>> values;
    for (const Kept& kept : kept_) values.emplace_back(whole(kept, first_value(kept, feed)));
    store(values);
  }

  static GrowingTensor whole(const Kept& kept, const Tensor& tensor) {
    const std::optional<size_t> axis = kept.growing_axis();
    return {tensor, axis ? std::optional(Extent{*axis, tensor.shape()[*axis]}) : std::nullopt};
  }

  /// Gives the links these values, where there are any, and every cache room for `length`
  /// positions. If it fails for lack of memory, nothing has changed.
  void store(std::vector<std::optional<GrowingTensor>> values, int64_t length = 0) {
    for (const auto& value : values)
      length = std::max(length, value && value->used ? value->used->length : 0);
    int64_t capacity = capacity_;
    while (capacity < length) capacity *= 2;
    const auto needs_copy = [&](size_t i) {
      return kept_[i].cache && (values[i] || (kept_[i].value.used && capacity > capacity_));
    };
    std::vector<Tensor> memories(kept_.size());
    bool copies_any = false;
    for (size_t i = 0; i < kept_.size(); ++i) copies_any = copies_any || needs_copy(i);
    if (copies_any) {
      session_.guarded([&] {
        std::vector<StridedCopy> copies;
        for (size_t i = 0; i < kept_.size(); ++i) {
          if (!needs_copy(i)) continue;
          const GrowingTensor& value = values[i] ? *values[i] : kept_[i].value;
          const Tensor& old = kept_[i].value.memory;
          const std::vector<int64_t> shape = value.shape_with_room(capacity);
          memories[i] = old.data() != nullptr && old.shape() == shape
                            ? old
                            : backend().zeros(value.memory.dtype(), shape);
          copies.push_back(value.copy_into(memories[i]));
        }
        backend().copy(copies);
      });
    }
    for (size_t i = 0; i < kept_.size(); ++i) {
      const bool is_copied = needs_copy(i);
      if (values[i]) kept_[i].value = *values[i];
      if (values[i]) kept_[i].is_settled = false;
      if (is_copied) kept_[i].value.memory = memories[i];
    }
    capacity_ = capacity;
  }

  void link(runtime::Frame& frame) {
    frame.links = links_;
    masks_.pad(frame, capacity_);
    for (const Kept& kept : kept_) {
      // A cache's other sizes are those of the model, whatever it declares, and kernels need them.
      uint64_t fixed_axes = frame[kept.link.input].fixed_axes;
      if (kept.cache) fixed_axes |= ~Held::bit_of(batch_axis_of(*kept.info, kept.growing_axis()));
      if (kept.value.used) fixed_axes &= ~Held::bit_of(kept.value.used->axis);
      frame.set(kept.link.input, {kept.value.memory, fixed_axes, kept.value.used,
                                  kept.cache || kept.is_settled, kept.cache.has_value()});
    }
  }

  std::vector<Held> run_with_room(const NamedData& given, Memory results) {
    const bool pads = engine_ != nullptr && engine_->is_gpu();  // Only there is binding so costly.
    int64_t length = pads ? masks_.find(session_.plan, given, longest()) : 0;
    while (true) {
      if (length > capacity_)
        store(std::vector<std::optional<GrowingTensor>>(kept_.size()), length);
      // The feed's checks and messages see each linked input at its true shape.
      NamedData feed = given;
      for (const Kept& kept : kept_)
        feed.emplace_back(kept.info->name, kept.value.memory.reshaped(kept.value.shape()));
      try {
        std::vector<Held> outputs = session_.run_on(
            engine_, feed, results,
            {.link = [this](runtime::Frame& frame) { link(frame); }, .overwrites = &is_damaged_});
        is_damaged_ = false;
        return outputs;
      } catch (const runtime::NeedsRoom& need) {
        length = need.length;
      }
    }
  }

  void take_results(const std::vector<Held>& outputs) {
    std::vector<std::optional<GrowingTensor>> values(kept_.size());
    std::vector<size_t> unchanged;
    for (size_t i = 0; i < kept_.size(); ++i) {
      const Kept& kept = kept_[i];
      const Held& output = outputs[kept.link.output];
      const auto& tensor = std::get<Tensor>(output.datum);
      // An empty constant stands for "as before".
      if (tensor.count() == 0 && std::countr_one(output.fixed_axes) >= std::ssize(tensor.shape())) {
        unchanged.push_back(i);
      } else if (!kept.cache || tensor.data() != kept.value.memory.data()) {
        check_result(kept, tensor);
        values[i] = whole(kept, tensor);
      }
    }
    store(std::move(values));
    for (const size_t i : unchanged)
      kept_[i].is_settled = kept_[i].value.memory.memory() == Memory::Device;
    for (Kept& kept : kept_) {
      if (const auto& used = outputs[kept.link.output].used) kept.value.used = used;
    }
  }

  void check_result(const Kept& kept, const Tensor& result) const try {
    runtime::check_tensor(*kept.info, result);
  } catch (const InputError& error) {
    fail<InputError>("the output \"{}\" cannot be linked to {}",
                     printable(names.at(kept.info->name)), error.what());
  }

  void plan_selection(Kept& kept, std::span<const int64_t> rows,
                      std::vector<StridedCopy>& copies) const {
    const size_t axis = batch_axis_of(*kept.info, kept.growing_axis());
    std::vector<int64_t> shape = kept.value.memory.shape();
    const int64_t count = axis < shape.size() ? std::exchange(shape[axis], std::ssize(rows)) : 0;
    if (rows.empty() ||
        std::ranges::any_of(rows, [&](int64_t row) { return row < 0 || row >= count; })) {
      fail<InputError>("\"{}\" has {} rows; select at least one, each from 0 to {}",
                       printable(kept.info->name), count, count - 1);
    }
    if (kept.spare.data() == nullptr || kept.spare.shape() != shape)
      kept.spare = backend().zeros(kept.info->dtype, shape);
    for (size_t row = 0; row < rows.size(); ++row) {
      copies.push_back(
          kept.value.copy_row_into(kept.spare, axis, rows[row], static_cast<int64_t>(row)));
    }
  }

  Session::Core& session_;
  std::vector<runtime::Link> links_;
  std::vector<Kept> kept_;
  runtime::Engine* engine_ = nullptr;  ///< Of every call, once one has been chosen.
  runtime::Masks masks_;
  int64_t capacity_;
  bool has_capacity_;        ///< Whether the caller gave one.
  bool has_values_ = false;  ///< Other than the first ones.
  bool is_damaged_ = false;
};

State Session::state(const StateOptions& options) {
  return State(std::make_unique<State::Core>(*core_, options));
}
State Session::state() { return state({}); }

State::State(std::unique_ptr<Core> core) : core_(std::move(core)) {}
State::State(State&&) noexcept = default;
State& State::operator=(State&&) noexcept = default;
State::~State() = default;

const Links& State::links() const { return core_->names; }

NamedTensors State::run(const NamedTensors& feed, std::optional<Memory> results) {
  NamedTensors tensors;
  for (auto& [name, datum] : run_data({feed.begin(), feed.end()}, results)) {
    auto* tensor = std::get_if<Tensor>(&datum);
    if (tensor == nullptr)
      fail<InputError>("output \"{}\" is not a tensor; call run_data instead of run",
                       printable(name));
    tensors.emplace_back(std::move(name), std::move(*tensor));
  }
  return tensors;
}

NamedData State::run_data(const NamedData& feed, std::optional<Memory> results) {
  return core_->run(feed, results);
}
Tensor State::get(const std::string& name) { return core_->get(name); }
void State::truncate(int64_t length) { core_->truncate(length); }
void State::select(std::span<const int64_t> rows) { core_->select(rows); }
void State::reset() { core_->reset(); }

}  // namespace hotloop
