#include "hotloop/session.hpp"

#include "onnx/chain.hpp"
#include "onnx/read.hpp"
#include "runtime/errors.hpp"
#include "runtime/explain/explain.hpp"
#include "runtime/session_core.hpp"

namespace hotloop {

Session::Session(const std::filesystem::path& path, const Options& options) try
    : core_(std::make_unique<Core>(onnx::read_model(path), options)) {
} catch (const std::exception&) {
  runtime::rethrow_for_caller();
}

Session::Session(std::span<const std::byte> model, const Options& options) try
    : core_(std::make_unique<Core>(onnx::read_model(model), options)) {
} catch (const std::exception&) {
  runtime::rethrow_for_caller();
}

Session::Session(const onnx::Model& model, const Options& options) try
    : core_(std::make_unique<Core>(model, options)) {
} catch (const std::exception&) {
  runtime::rethrow_for_caller();
}

Session Session::chain(std::span<const ModelSource> models, const Options& options,
                       std::span<const Links> links) try {
  std::vector<onnx::Model> stages;
  for (const ModelSource& model : models) {
    stages.push_back(
        std::visit([](const auto& source) { return onnx::read_model(source); }, model));
  }
  return Session(std::make_unique<Core>(onnx::chain(std::move(stages), links), options));
} catch (const std::exception&) {
  runtime::rethrow_for_caller();
}

Session::Session(std::unique_ptr<Core> core) : core_(std::move(core)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const std::vector<TensorInfo>& Session::inputs() const { return core_->inputs; }
const std::vector<TensorInfo>& Session::overridable_inputs() const {
  return core_->overridable_inputs;
}
const std::vector<TensorInfo>& Session::outputs() const { return core_->plan.outputs; }
const Metadata& Session::metadata() const { return core_->metadata; }
const std::string& Session::device() const { return core_->latest_engine.load()->device.name; }
const std::string& Session::device_reason() const {
  return core_->latest_engine.load()->device.reason;
}

NamedTensors Session::run(const NamedTensors& feed, std::optional<Memory> results) {
  return core_->run_tensors(feed, results);
}

NamedData Session::run_data(const NamedData& feed, std::optional<Memory> results) {
  return run_sharing(feed, {}, results);
}

NamedData Session::run_sharing(const NamedData& feed, const NamedTensors& buffers,
                               std::optional<Memory> results) {
  NamedData data;
  data.reserve(outputs().size());
  for (runtime::Held& held : core_->run(feed, results, core_->sharing(feed, buffers))) {
    data.emplace_back(outputs()[data.size()].name, std::move(held.datum));
  }
  return data;
}

void Session::run_into(const NamedTensors& feed, std::span<const Tensor> outputs) {
  core_->run_into(feed, outputs);
}

std::vector<NamedTensors> Session::run_many(std::span<const NamedTensors> feeds) {
  return core_->run_many(feeds);
}

bool Session::can_batch(const NamedTensors& feed, size_t count) {
  return core_->batcher.may_merge(feed, count);
}

std::future<NamedTensors> Session::submit(NamedTensors feed) {
  return core_->submit(std::move(feed));
}

Timing Session::time(const NamedTensors& feed) {
  Timing timing;
  core_->run(feed, {}, {.timing = &timing});
  return timing;
}

void Session::tune(const NamedTensors& feed, const Progress& progress) {
  core_->run(feed, {}, {.tuning = &progress});
}

Explanation Session::explain(const NamedTensors& feed, double seconds) {
  runtime::CallCosts costs;
  core_->run(feed);
  core_->run(feed, {}, {.costs = &costs});
  return runtime::explain(
      {*this, core_->plan, core_->options, feed, costs, core_->first_call_seconds}, seconds);
}

void Session::start_profile(const ProfileOptions& options) { core_->profiler.start(options); }

ProfileSummary Session::stop_profile(const std::filesystem::path& path) {
  return core_->profiler.stop(path);
}

void Session::trim() { core_->trim(); }

Stats Session::stats() const {
  const Counters& counters = core_->counters;
  return {counters.compiles,       counters.binds,      counters.kernels,
          counters.graph_launches, counters.host_waits, counters.allocations,
          counters.bytes_in,       counters.bytes_out,  counters.kernel_compiles};
}

}  // namespace hotloop
