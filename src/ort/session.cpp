#include "ort/session.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "hotloop/gpu.hpp"
#include "ort/entry.hpp"
#include "ort/types.hpp"
#include "runtime/segments/frame.hpp"

namespace hotloop::ort {
namespace {

namespace fs = std::filesystem;
using Source = InferenceSession::Source;

/// On the first provider that works, which `chosen` is set to.
Session open(const Environment& environment, const Source& model, const SessionOptions& options,
             std::optional<CudaOptions>& chosen) {
  std::optional<Session> session;
  const auto load = [&](const Options& given) {
    session = open_session(model, given, options.settings, options.initializers);
  };
  chosen = load_on_first(
      options.providers, options.has_own_threads ? options.threads : environment.threads,
      options.settings, load, [&](const std::string& text) { environment.warn(text); });
  for (const TensorInfo& output : session->outputs()) {
    if (output.strings.empty() && output.keys.empty()) continue;
    refuse(Code::NotImplemented,
           "output \"{}\" holds {}, which this library cannot return; export the model with "
           "integer labels and no ZipMap, or use hotloop's plug-in for ONNX Runtime",
           output.name, output.keys.empty() ? "strings" : "maps");
  }
  return std::move(*session);
}

/// Programs load the "optimised model" in later runs. hotloop's own optimised form is not ONNX.
void copy_model(const Source& model, const fs::path& target) {
  if (const auto* path = std::get_if<fs::path>(&model)) {
    if (fs::exists(target) && fs::equivalent(*path, target)) return;
    fs::copy_file(*path, target, fs::copy_options::overwrite_existing);
    return;
  }
  const auto bytes = std::get<std::span<const std::byte>>(model);
  std::ofstream file(target, std::ios::binary);
  if (!file.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes)).flush()) {
    refuse(Code::Fail, "cannot write \"{}\"; give a path in a folder that exists", target.string());
  }
}

std::string describe(const Tensor& tensor) {
  return fmt::format("{} [{}]", name_of(tensor.dtype()), fmt::join(tensor.shape(), ", "));
}

void check_result(const Request& request, const Datum& result) {
  const auto* made = std::get_if<Tensor>(&result);
  const Tensor* buffer = request.buffer;
  if (buffer != nullptr &&
      (made == nullptr || made->dtype() != buffer->dtype() || made->shape() != buffer->shape())) {
    refuse(Code::InvalidArgument,
           "output \"{}\" is {}, but its buffer is {}; give one that fits, or none", request.name,
           made != nullptr ? describe(*made) : "no tensor", describe(*buffer));
  }
}

}  // namespace

InferenceSession::InferenceSession(const Environment& environment, const Source& model,
                                   SessionOptions options)
    : options_(std::move(options)),
      profile_(options_.profile_prefix),
      engine_(open(environment, model, options_, cuda_)) {
  profile_.record("session_initialization", start_);
  if (!options_.copy_path.empty()) copy_model(model, options_.copy_path);
}

const TensorInfo* InferenceSession::find_input(std::string_view name) const {
  for (const auto* inputs : {&engine_.inputs(), &engine_.overridable_inputs()}) {
    const auto found = std::ranges::find(*inputs, name, &TensorInfo::name);
    if (found != inputs->end()) return &*found;
  }
  return nullptr;
}

void InferenceSession::check_named_sizes(const NamedData& feed) const {
  for (const auto& [name, datum] : feed) {
    const TensorInfo* info = find_input(name);
    const auto* tensor = std::get_if<Tensor>(&datum);
    if (info == nullptr || tensor == nullptr || !info->shape) continue;
    for (size_t axis = 0; axis < std::min(info->shape->size(), tensor->shape().size()); ++axis) {
      const auto* label = std::get_if<std::string>(&(*info->shape)[axis]);
      const auto fixed = label != nullptr ? options_.sizes.find(*label) : options_.sizes.end();
      if (fixed == options_.sizes.end() || fixed->second == tensor->shape()[axis]) continue;
      refuse(Code::InvalidArgument, R"(input "{}" is {}; the session's options fix "{}" at {})",
             name, describe(*tensor), fixed->first, fixed->second);
    }
  }
}

void InferenceSession::await_caller(const NamedData& feed,
                                    std::span<const Request> requests) const {
  if (!cuda_) return;
  const auto is_on_gpu = [](const auto& input) {
    return std::ranges::count(runtime::tensors_in(input.second), Memory::Device, &Tensor::memory) >
           0;
  };
  if (cuda_->stream != nullptr || std::ranges::any_of(feed, is_on_gpu) ||
      std::ranges::count(requests, Memory::Device, &Request::memory) > 0) {
    gpu::wait(cuda_->device_id, cuda_->stream);
  }
}

/// With no copy between, if every output has a buffer and every input is a tensor.
bool InferenceSession::fill_buffers(const NamedData& feed, std::span<const Request> requests) {
  const auto has_buffer = [](const Request& request, const TensorInfo& output) {
    return request.buffer != nullptr && request.name == output.name;
  };
  if (!std::ranges::equal(requests, engine_.outputs(), has_buffer)) return false;
  NamedTensors tensors;
  for (const auto& [name, datum] : feed) {
    if (!std::holds_alternative<Tensor>(datum)) return false;
    tensors.emplace_back(name, std::get<Tensor>(datum));
  }
  std::vector<Tensor> buffers;
  for (const Request& request : requests) buffers.push_back(*request.buffer);
  engine_.run_into(tensors, buffers);
  return true;
}

std::vector<Datum> InferenceSession::deliver(const NamedData& outputs,
                                             std::span<const Request> requests) const {
  std::vector<Datum> results;
  results.reserve(requests.size());
  for (const Request& request : requests) {
    const auto found = std::ranges::find(outputs, request.name, &NamedData::value_type::first);
    if (found == outputs.end()) {
      refuse(Code::InvalidArgument,
             "the model has no output \"{}\"; use a name from SessionGetOutputName", request.name);
    }
    require_unpacked(engine_.outputs()[static_cast<size_t>(found - outputs.begin())].dtype);
    check_result(request, results.emplace_back(found->second));
  }
  for (size_t i = 0; i < requests.size(); ++i) {
    const auto* made = std::get_if<Tensor>(&results[i]);
    const Tensor* buffer = requests[i].buffer;
    if (made == nullptr || (buffer == nullptr && made->memory() == requests[i].memory)) continue;
    const Tensor target = buffer != nullptr ? *buffer : Tensor::empty(made->dtype(), made->shape());
    gpu::copy(target, *made);
    results[i] = target;
  }
  return results;
}

std::vector<Datum> InferenceSession::run(const RunOptions* options, const NamedData& feed,
                                         std::span<const Request> requests) {
  const auto start = Profile::Clock::now();
  if (options != nullptr && options->terminate) {
    refuse(Code::Fail, "the call was stopped, since its options ask to terminate");
  }
  if (requests.empty()) refuse(Code::InvalidArgument, "no output is asked for; name at least one");
  if (!options_.sizes.empty()) check_named_sizes(feed);
  await_caller(feed, requests);
  std::vector<Datum> results;
  if (fill_buffers(feed, requests)) {
    for (const Request& request : requests) results.emplace_back(*request.buffer);
  } else {
    const bool to_gpu = std::ranges::count(requests, Memory::Device, &Request::memory) > 0;
    NamedTensors buffers;
    for (const Request& request : requests) {
      if (request.buffer != nullptr) buffers.emplace_back(request.name, *request.buffer);
    }
    results = deliver(engine_.run_sharing(feed, buffers, to_gpu ? Memory::Device : Memory::Host),
                      requests);
  }

  profile_.record("model_run", start);
  return results;
}

}  // namespace hotloop::ort
