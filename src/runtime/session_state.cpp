#include "runtime/session_state.hpp"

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

}  // namespace

Session::State::State(const onnx::Model& model, const Options& options)
    : options(options),
      plan(onnx::make_plan(model)),
      inputs(plan.inputs.begin(),
             plan.inputs.begin() + static_cast<int64_t>(plan.inputs_without_initializer)),
      overridable_inputs(plan.inputs.begin() + std::ssize(inputs), plan.inputs.end()),
      metadata(model.metadata),
      latest_engine(&engine_),
      engine_(plan, runtime::open_device(options, counters), counters) {
  if (options.device == "auto" && engine_.is_gpu()) small_calls_.emplace(plan, options, counters);
}

template <class Work>
auto Session::State::call(const Work& work) try {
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
std::vector<runtime::Held> Session::State::interpret(const Feed& feed,
                                                     std::optional<Memory> results,
                                                     runtime::Manner manner,
                                                     runtime::Engine*& engine) try {
  const bool is_first = first_call_seconds == 0;
  const auto start = is_first ? trace::Clock::now() : trace::Clock::time_point();
  runtime::Frame frame = runtime::frame_for(plan, feed);
  const bool starts_on_gpu = engine_.is_gpu() && runtime::has_gpu_input(plan, frame);
  manner.results = results.value_or(starts_on_gpu ? Memory::Device : Memory::Host);
  const bool is_small = small_calls_ && !starts_on_gpu && manner.results == Memory::Host &&
                        small_calls_->includes(frame);
  engine = is_small ? &small_calls_->cpu : &engine_;
  if (latest_engine != engine) latest_engine = engine;

  std::vector<runtime::Held> outputs = engine->run(std::move(frame), entropy_, manner);
  if (is_first) first_call_seconds = trace::seconds_between(start, trace::Clock::now());
  return outputs;
} catch (const ModelError& error) {
  runtime::blame_sizes(plan, runtime::frame_for(plan, feed), error);
  throw NodeError(error.what());
}

template <class Feed>
std::vector<runtime::Held> Session::State::run(const Feed& feed, std::optional<Memory> results,
                                               runtime::Manner manner) {
  runtime::Engine* engine = nullptr;
  return call([&] { return interpret(feed, results, manner, engine); });
}

template std::vector<runtime::Held> Session::State::run(const NamedTensors&, std::optional<Memory>,
                                                        runtime::Manner);
template std::vector<runtime::Held> Session::State::run(const NamedData&, std::optional<Memory>,
                                                        runtime::Manner);

NamedTensors Session::State::run_tensors(const NamedTensors& feed, std::optional<Memory> results) {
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

void Session::State::run_into(const NamedTensors& feed, std::span<const Tensor> outputs) {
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
    runtime::Engine* engine = nullptr;
    const std::vector<runtime::Held> results =
        interpret(feed, ends_on_gpu ? Memory::Device : Memory::Host, {}, engine);
    for (size_t i = 0; i < results.size(); ++i) {
      check_fit(plan.outputs[i].name, results[i].datum, outputs[i]);
    }
    // This comes first, as an output may overwrite an input that decides the program.
    if (engine->is_gpu()) {
      engine->shortcuts.remember(plan, feed, outputs,
                                 engine->first_program(runtime::frame_for(plan, feed)));
    }
    for (size_t i = 0; i < results.size(); ++i) {
      gpu::copy(outputs[i], std::get<Tensor>(results[i].datum));
    }
  });
}

std::vector<NamedTensors> Session::State::run_many(std::span<const NamedTensors> feeds) {
  // Each further call at once has working memory of its own.
  const bool overlaps = latest_engine.load()->is_gpu() && options.gpu_memory_limit == 0;
  return batcher.run_many(
      feeds, [&](const NamedTensors& feed) { return run_tensors(feed); },
      overlaps ? kOverlappingCalls : 1);
}

std::future<NamedTensors> Session::State::submit(NamedTensors feed) {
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

void Session::State::answer(std::span<Request> batch) {
  std::vector<NamedTensors> feeds;
  for (const Request& request : batch) feeds.push_back(request.feed);
  std::vector<NamedTensors> results = run_many(feeds);
  for (size_t i = 0; i < batch.size(); ++i) batch[i].results.set_value(std::move(results[i]));
}

void Session::State::trim() {
  engine_.device.backend->trim();
  if (small_calls_) small_calls_->cpu.device.backend->trim();
}

}  // namespace hotloop
