#include "ort/policy.hpp"

#include <strings.h>

#include <algorithm>
#include <charconv>

#include "onnx/read.hpp"
#include "runtime/errors.hpp"

namespace hotloop::ort {
namespace {

template <class Number>
Number parse(std::string_view key, std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || text.starts_with('-')) {
    refuse(Code::InvalidArgument, "{} is \"{}\"; use a whole number that is not negative", key,
           text);
  }
  return number;
}

bool parse_truth(std::string_view key, const std::string& text) {
  if (strcasecmp(text.c_str(), "true") == 0) return true;
  return strcasecmp(text.c_str(), "false") != 0 && parse<int>(key, text) != 0;
}

}  // namespace

Code code_of(const std::exception& error) {
  if (const auto* status = dynamic_cast<const Status*>(&error)) return status->code;
  if (dynamic_cast<const MissingFileError*>(&error) != nullptr) return Code::NoSuchFile;
  if (dynamic_cast<const FormatError*>(&error) != nullptr) return Code::InvalidProtobuf;
  // ONNX Runtime blames the node for whatever the declared types allow.
  if (dynamic_cast<const SizeError*>(&error) != nullptr) return Code::Fail;
  if (dynamic_cast<const NodeError*>(&error) != nullptr) return Code::Fail;
  if (dynamic_cast<const ModelError*>(&error) != nullptr) return Code::InvalidGraph;
  if (dynamic_cast<const UnsupportedError*>(&error) != nullptr) return Code::NotImplemented;

  return dynamic_cast<const InputError*>(&error) != nullptr ? Code::InvalidArgument : Code::Fail;
}

int parse_count(std::string_view key, std::string_view text) { return parse<int>(key, text); }

void CudaOptions::set(std::string_view key, std::string_view value) {
  if (key == "device_id") device_id = parse<int>(key, value);
  if (key == "use_tf32") use_tf32 = parse_truth(key, std::string(value));
  if (key == "gpu_mem_limit") memory_limit = parse<uint64_t>(key, value);
  if (key == "user_compute_stream" && !value.empty())
    stream = reinterpret_cast<void*>(parse<uintptr_t>(key, value));
}

std::string CudaOptions::str() const {
  return fmt::format("device_id={};use_tf32={:d};gpu_mem_limit={};user_compute_stream={}",
                     device_id, use_tf32, memory_limit != 0 ? memory_limit : UINT64_MAX,
                     reinterpret_cast<uintptr_t>(stream));
}

Options CudaOptions::session_options(int threads) const {
  return {fmt::format("cuda:{}", device_id), use_tf32 ? Precision::TF32 : Precision::FP32, threads,
          static_cast<int64_t>(std::min<uint64_t>(memory_limit, INT64_MAX))};
}

std::span<const char* const> available_providers() {
  static constexpr const char* kNames[] = {kCuda, kCpu};
  return std::span(kNames).last(available_devices().size() > 1 ? 2 : 1);
}

std::optional<CudaOptions> load_on_first(std::span<const Provider> providers, int threads,
                                         const Settings& settings,
                                         const std::function<void(const Options&)>& load,
                                         const std::function<void(const std::string&)>& warn) {
  threads = std::max(threads, 0);
  for (const auto& [name, cuda] : providers) {
    if (name == kCpu) break;
    try {
      if (name != kCuda) throw DeviceError(fmt::format("hotloop has only {} and {}", kCuda, kCpu));
      load(cuda.session_options(threads));
      return cuda;
    } catch (const DeviceError& error) {
      warn(
          fmt::format("{} is not available, so the next provider is used: {}", name, error.what()));
    }
  }
  const auto forbidden = settings.find("session.disable_cpu_ep_fallback");
  if (forbidden != settings.end() && forbidden->second == "1") {
    refuse(Code::Fail,
           "the model would run on the CPU, which {} forbids; remove that entry, or list {} first "
           "on a machine with a GPU",
           forbidden->first, kCuda);
  }
  load({.device = "cpu", .threads = threads});
  return std::nullopt;
}

Session open_session(const ModelSource& model, const Options& options, const Settings& settings,
                     const Initializers& initializers) try {
  onnx::Supplied supplied{.initializers = initializers};
  const auto folder = settings.find("session.model_external_initializers_file_folder_path");
  if (folder != settings.end()) supplied.data_folder = folder->second;
  const auto read = [&](const auto& source) { return onnx::read_model(source, supplied); };
  onnx::Model loaded = std::visit(read, model);
  for (TensorInfo& input : loaded.graph.inputs) {
    if (input.shape && input.shape->empty()) input.shape.reset();
  }
  return {loaded, options};
} catch (const std::exception&) {
  runtime::rethrow_for_caller();
}

}  // namespace hotloop::ort
