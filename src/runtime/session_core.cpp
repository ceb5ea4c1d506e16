#include "runtime/session_core.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/printable.hpp"
#include "hotloop/gpu.hpp"
#include "runtime/errors.hpp"
#include "runtime/feed.hpp"

namespace hotloop {
namespace {

/// Calls on a GPU at once: one each to copy in, to compute and to copy out.
constexpr size_t kOverlappingCalls = 3;

void check_fit(const std::string& name, const Datum& result, const Tensor& buffer) {
  const auto* made = std::get_if<Tensor>(&result);
  if (made == nullptr || made->dtype() != buffer.dtype() || made->shape() != buffer.shape() ||
      (buffer.data() == nullptr && buffer.count() != 0)) {
    fail<InputError>("output \"{}\" is {}, but its buffer is {}{}; give one that fits", name,
                     made != nullptr ? onnx::describe(*made) : "no tensor", onnx::describe(buffer),
                     buffer.data() == nullptr ? " with no memory" : "");
  }
}

std::vector<std::optional<onnx::CacheUse>> cache_uses_of(const onnx::Plan& plan) {
  std::vector<std::optional<onnx::CacheUse>> uses(plan.inputs_without_initializer);
  for (onnx::Slot slot = 0; slot < uses.size(); ++slot) uses[slot] = cache_use_of(plan, slot);
  return uses;
}

}  // namespace

Session::Core::Core(const onnx::Model& model, const Options& options)
    : options(options),
      plan(onnx::make_plan(model)),
      inputs(plan.inputs.begin(),
             plan.inputs.begin() + static_cast<int64_t>(plan.inputs_without_initializer)),
      overridable_inputs(plan.inputs.begin() + std::ssize(inputs), plan.inputs.end()),
      metadata(model.metadata),
      cache_uses(cache_uses_of(plan)),
      latest_engine(&engine_),
      engine_(plan, runtime::open_device(options, counters), counters) {
  if (options.device == "auto" && engine_.is_gpu()) small_calls_.emplace(plan, options, counters);
}

template <class Work>
auto Session::Core::call(const Work& work) try {
  const runtime::ForkGuard::Entry entry(fork_guard_);
  const trace::Listening listening(profiler.if_started());
  const trace::Span span(trace::Phase::Call);
  try {
    return work();
  } catch (const OutOfMemory&) {
    trim();
  }
  return work();
} catch (const std::exception&) {
  runtime::rethrow_for_caller();
}

template <class Feed>
std::vector<runtime::Held> Session::Core::interpret(const Feed& feed, std::optional<Memory> results,
                                                    runtime::Manner manner,
                                                    runtime::Engine*& engine) try {
  const bool is_first = first_call_seconds == 0;
  const auto start = is_first ? trace::Clock::now() : trace::Clock::time_point();
  runtime::Frame frame = runtime::frame_for(plan, feed);
  const bool starts_on_gpu = engine_.is_gpu() && runtime::has_gpu_input(plan, frame);
  manner.results = results.value_or(starts_on_gpu ? Memory::Device : Memory::Host);
  const bool is_small = engine == nullptr && small_calls_ && !starts_on_gpu &&
                        manner.results == Memory::Host && small_calls_->includes(frame);
  if (engine == nullptr) engine = is_small ? &small_calls_->cpu : &engine_;
  if (manner.link) manner.link(frame);
  if (latest_engine != engine) latest_engine = engine;

  const std::future<void> waking = is_first ? engine->device.backend->wake() : std::future<void>();
  std::vector<runtime::Held> outputs = engine->run(std::move(frame), entropy_, manner);
  if (is_first) first_call_seconds = trace::seconds_between(start, trace::Clock::now());
  return outputs;
} catch (const ModelError& error) {
  runtime::blame_sizes(plan, runtime::frame_for(plan, feed), error);
  throw NodeError(error.what());
}

template <class Feed>
std::vector<runtime::Held> Session::Core::run(const Feed& feed, std::optional<Memory> results,
                                              runtime::Manner manner) {
  runtime::Engine* engine = nullptr;
  return call([&] { return interpret(feed, results, manner, engine); });
}

template std::vector<runtime::Held> Session::Core::run(const NamedTensors&, std::optional<Memory>,
                                                       runtime::Manner);
template std::vector<runtime::Held> Session::Core::run(const NamedData&, std::optional<Memory>,
                                                       runtime::Manner);

std::vector<runtime::Held> Session::Core::run_on(runtime::Engine*& engine, const NamedData& feed,
                                                 Memory results, const runtime::Manner& manner) {
  return call([&] { return interpret(feed, results, manner, engine); });
}

void Session::Core::guarded(const std::function<void()>& work) { call(work); }

runtime::Manner Session::Core::sharing(const NamedData& feed, const NamedTensors& buffers) const {
  const Memory memory = engine_.is_gpu() ? Memory::Device : Memory::Host;
  const size_t alignment = engine_.is_gpu() ? kBufferAlignment : 1;
  std::vector<runtime::Link> links;
  for (const auto& [name, buffer] : buffers) {
    const auto is_there = [data = buffer.data()](const auto& entry) {
      const auto* tensor = std::get_if<Tensor>(&entry.second);
      return tensor != nullptr && tensor->data() == data;
    };
    if (std::ranges::count_if(feed, is_there) != 1 || buffer.count() == 0 ||
        buffer.memory() != memory || reinterpret_cast<uintptr_t>(buffer.data()) % alignment != 0) {
      continue;
    }
    const auto& [input_name, given] = *std::ranges::find_if(feed, is_there);
    const size_t input = std::ranges::find(inputs, input_name, &TensorInfo::name) - inputs.begin();
    const size_t output =
        std::ranges::find(plan.outputs, name, &TensorInfo::name) - plan.outputs.begin();
    if (input < inputs.size() && cache_uses[input] && output < plan.outputs.size() &&
        std::get<Tensor>(given).shape() == buffer.shape()) {
      links.push_back({static_cast<onnx::Slot>(input), output});
    }
  }
  if (links.empty()) return {};
  return {.link = [links](runtime::Frame& frame) {
    frame.links = links;
    for (const runtime::Link& link : links) {
      runtime::Held held = frame[link.input];
      held.fixed_axes = ~uint64_t{0};
      held.is_lasting = held.is_writable = true;
      frame.set(link.input, std::move(held));
    }
  }};
}

NamedTensors Session::Core::run_tensors(const NamedTensors& feed, std::optional<Memory> results) {
  NamedTensors tensors;
  tensors.reserve(plan.outputs.size());
  for (runtime::Held& held : run(feed, results)) {
    const std::string& name = plan.outputs[tensors.size()].name;
    auto* tensor = std::get_if<Tensor>(&held.datum);
    if (tensor == nullptr) {
      fail<InputError>("output \"{}\" is not a tensor; call run_data instead of run",
                       printable(name));
    }
    tensors.emplace_back(name, std::move(*tensor));
  }
  return tensors;
}

void Session::Core::run_into(const NamedTensors& feed, std::span<const Tensor> outputs) {
  call([&] {
    if (engine_.shortcuts.take(feed, outputs)) {
      if (latest_engine != &engine_) latest_engine = &engine_;
      return;
    }
    if (outputs.size() != plan.outputs.size()) {
      fail<InputError>("the model has {} outputs, but {} buffers are given; give one for each",
                       plan.outputs.size(), outputs.size());
    }
    const bool ends_on_gpu =
        engine_.is_gpu() && std::ranges::count(outputs, Memory::Device, &Tensor::memory) > 0;
    NamedTensors buffers;
    for (const Tensor& buffer : outputs)
      buffers.emplace_back(plan.outputs[buffers.size()].name, buffer);
    const runtime::Manner manner = sharing({feed.begin(), feed.end()}, buffers);
    runtime::Engine* engine = nullptr;
    const std::vector<runtime::Held> results =
        interpret(feed, ends_on_gpu ? Memory::Device : Memory::Host, manner, engine);
    for (size_t i = 0; i < results.size(); ++i) {
      check_fit(plan.outputs[i].name, results[i].datum, outputs[i]);
    }
    // This comes first, as an output may overwrite an input that decides the program.
    if (engine->is_gpu() && !manner.link) {
      engine->shortcuts.remember(plan, feed, outputs,
                                 engine->first_program(runtime::frame_for(plan, feed)));
    }
    for (size_t i = 0; i < results.size(); ++i) {
      gpu::copy(outputs[i], std::get<Tensor>(results[i].datum));
    }
  });
}

std::vector<NamedTensors> Session::Core::run_many(std::span<const NamedTensors> feeds) {
  // Each further call at once has working memory of its own.
  const bool overlaps = latest_engine.load()->is_gpu() && options.gpu_memory_limit == 0;
  return batcher.run_many(
      feeds, [&](const NamedTensors& feed) { return run_tensors(feed); },
      overlaps ? kOverlappingCalls : 1);
}

std::future<NamedTensors> Session::Core::submit(NamedTensors feed) {
  Request request{std::move(feed)};
  std::future<NamedTensors> results = request.results.get_future();
  const std::lock_guard lock(submitting_);
  if (requests_.push(std::move(request))) {
    // With both policies it is a new thread, or if the system refuses one, this thread's wait.
    server_ = std::async([this] { requests_.serve([this](auto batch) { answer(batch); }); });
    if (server_.wait_for(std::chrono::seconds(0)) == std::future_status::deferred) server_.wait();
  }
  return results;
}

void Session::Core::answer(std::span<Request> batch) {
  std::vector<NamedTensors> feeds;
  for (const Request& request : batch) feeds.push_back(request.feed);
  std::vector<NamedTensors> results = run_many(feeds);
  for (size_t i = 0; i < batch.size(); ++i) batch[i].results.set_value(std::move(results[i]));
}

void Session::Core::trim() {
  engine_.device.backend->trim();
  if (small_calls_) small_calls_->cpu.device.backend->trim();
}

}  // namespace hotloop
