#include "ort/options.hpp"

#include <cstdio>
#include <cstring>
#include <utility>

#include "hotloop/gpu.hpp"
#include "ort/entry.hpp"
#include "ort/values.hpp"

namespace hotloop::ort {

void Environment::warn(const std::string& message) const {
  constexpr int kWarning = 2;
  if (severity > kWarning) return;
  if (logger != nullptr) {
    logger(context, kWarning, "hotloop", id.c_str(), "", message.c_str());
  } else {
    std::fprintf(stderr, "hotloop: %s\n", message.c_str());
  }
}

namespace {

using Text = std::string_view;
using Texts = const char* const*;

struct ThreadingOptions {
  int threads = 0;
};

/// The start of OrtCUDAProviderOptions.
struct CudaStruct {
  int device_id;
  int convolution_search;
  size_t memory_limit;
  int arena_strategy;
  int copies_in_default_stream;
  int has_stream;
  void* stream;
};

/// OrtKeyValuePairs. Its entries return no status, so it cannot be left out.
struct Pairs {
  Settings settings;
  std::vector<const char*> keys;
  std::vector<const char*> values;

  void list() {
    keys.clear();
    values.clear();
    for (const auto& [key, value] : settings) {
      keys.push_back(key.c_str());
      values.push_back(value.c_str());
    }
  }
};

const char* find(const Settings& settings, const char* key) {
  const auto found = key != nullptr ? settings.find(key) : settings.end();
  return found != settings.end() ? found->second.c_str() : nullptr;
}

void update(CudaOptions& options, Texts keys, Texts values, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    options.set(&required((&required(keys))[i]), &required((&required(values))[i]));
  }
}

void read_setting(const SessionOptions& options, Text key, char* buffer, size_t& size) {
  const auto found = options.settings.find(key);
  if (found == options.settings.end()) {
    refuse(Code::InvalidArgument, "the options have no entry \"{}\"; add it first", key);
  }
  const size_t room = std::exchange(size, found->second.size() + 1);
  if (buffer == nullptr) return;
  if (room < size) refuse(Code::InvalidArgument, "the entry \"{}\" needs {} bytes", key, size);
  std::memcpy(buffer, found->second.c_str(), size);
}

void add_initializer(SessionOptions& options, Text name, const Value& value) {
  if (value.tensor().memory() != Memory::Host) {
    refuse(Code::InvalidArgument, "the initialiser \"{}\" is on a GPU; give it in host memory",
           name);
  }
  if (!options.initializers.emplace(name, value.tensor()).second) {
    refuse(Code::InvalidArgument, "the initialiser \"{}\" is given twice; give it once", name);
  }
}

/// The caller may free these once the session is made, and hotloop reads weights later than that.
void add_copies(SessionOptions& options, Texts names, const Value* const* values, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const Tensor& given = required((&required(values))[i]).tensor();
    const Tensor copy = Tensor::empty(given.dtype(), given.shape());
    gpu::copy(copy, given);
    add_initializer(options, &required((&required(names))[i]), {copy});
  }
}

Entries environment_entries() {
  using Logger = Environment::Logger;
  return {
      {"CreateEnv", entry([](int level, Text id) {
         return new Environment{level, std::string(id)};
       })},
      {"CreateEnvWithCustomLogger", entry([](Logger logger, void* context, int level, Text id) {
         return new Environment{level, std::string(id), logger, context};
       })},
      {"CreateEnvWithGlobalThreadPools",
       entry([](int level, Text id, const ThreadingOptions& pool) {
         return new Environment{level, std::string(id), nullptr, nullptr, pool.threads};
       })},
      {"CreateEnvWithCustomLoggerAndGlobalThreadPools",
       entry([](Logger logger, void* context, int level, Text id, const ThreadingOptions& pool) {
         return new Environment{level, std::string(id), logger, context, pool.threads};
       })},
      {"UpdateEnvWithCustomLogLevel",
       entry([](Environment& given, int level) { given.severity = level; })},
      {"ReleaseEnv", release<Environment>()},
      {"CreateThreadingOptions", create<ThreadingOptions>()},
      {"SetGlobalIntraOpNumThreads",
       entry([](ThreadingOptions& pool, int count) { pool.threads = count; })},
      {"ReleaseThreadingOptions", release<ThreadingOptions>()},
  };
}

Entries provider_entries() {
  return {
      {"GetAvailableProviders", entry([](Texts& names, int& count) {
         names = available_providers().data();
         count = static_cast<int>(available_providers().size());
       })},
      {"SessionOptionsAppendExecutionProvider_CUDA",
       entry([](SessionOptions& options, const CudaStruct& cuda) {
         options.providers.push_back({kCuda,
                                      {.device_id = cuda.device_id,
                                       .memory_limit = cuda.memory_limit,
                                       .stream = cuda.has_stream != 0 ? cuda.stream : nullptr}});
       })},
      {"SessionOptionsAppendExecutionProvider_CUDA_V2",
       entry([](SessionOptions& options, const CudaOptions& cuda) {
         options.providers.push_back({kCuda, cuda});
       })},
      {"CreateCUDAProviderOptions", create<CudaOptions>()},
      {"UpdateCUDAProviderOptions", entry([](CudaOptions& cuda, Texts keys, Texts values,
                                             size_t count) { update(cuda, keys, values, count); })},
      {"UpdateCUDAProviderOptionsWithValue", entry([](CudaOptions& cuda, Text key, void* value) {
         if (key == "user_compute_stream") cuda.stream = value;
       })},
      {"GetCUDAProviderOptionsByName", entry([](const CudaOptions& cuda, Text key) {
         if (key != "user_compute_stream") {
           refuse(Code::InvalidArgument, R"(the option "{}" is no pointer; ask for it as a string)",
                  key);
         }
         return cuda.stream;
       })},
      {"GetCUDAProviderOptionsAsString", entry([](const CudaOptions& cuda, Allocator& allocator) {
         return allocator.copy(cuda.str());
       })},
      {"ReleaseCUDAProviderOptions", release<CudaOptions>()},
  };
}

Entries session_option_entries() {
  return {
      {"CreateSessionOptions", create<SessionOptions>()},
      {"CloneSessionOptions",
       entry([](const SessionOptions& options) { return new SessionOptions(options); })},
      {"SetIntraOpNumThreads",
       entry([](SessionOptions& options, int count) { options.threads = count; })},
      {"DisablePerSessionThreads",
       entry([](SessionOptions& options) { options.has_own_threads = false; })},
      {"EnableProfiling",
       entry([](SessionOptions& options, Text prefix) { options.profile_prefix = prefix; })},
      {"DisableProfiling", entry([](SessionOptions& options) { options.profile_prefix.reset(); })},
      {"SetOptimizedModelFilePath",
       entry([](SessionOptions& options, Text path) { options.copy_path = path; })},
      {"AddFreeDimensionOverrideByName",
       entry([](SessionOptions& options, Text name, int64_t size) {
         options.sizes[std::string(name)] = size;
       })},
      {"AddSessionConfigEntry", entry([](SessionOptions& options, Text key, Text value) {
         options.settings[std::string(key)] = value;
       })},
      {"HasSessionConfigEntry", entry([](const SessionOptions& options, Text key) -> int {
         return options.settings.contains(key);
       })},
      {"GetSessionConfigEntry",
       entry([](const SessionOptions& options, Text key, char* buffer, size_t& size) {
         read_setting(options, key, buffer, size);
       })},
      {"AddInitializer", entry([](SessionOptions& options, Text name, const Value& value) {
         add_initializer(options, name, value);
       })},
      {"AddExternalInitializers",
       entry([](SessionOptions& options, Texts names, const Value* const* values, size_t count) {
         add_copies(options, names, values, count);
       })},
      {"ReleaseSessionOptions", release<SessionOptions>()},
  };
}

Entries run_option_entries() {
  return {
      {"CreateRunOptions", create<RunOptions>()},
      {"RunOptionsSetTerminate", entry([](RunOptions& options) { options.terminate = true; })},
      {"RunOptionsUnsetTerminate", entry([](RunOptions& options) { options.terminate = false; })},
      {"RunOptionsSetRunTag", entry([](RunOptions& options, Text tag) { options.tag = tag; })},
      {"RunOptionsGetRunTag", entry([](const RunOptions& options) { return options.tag.c_str(); })},
      {"RunOptionsSetRunLogSeverityLevel",
       entry([](RunOptions& options, int level) { options.severity = level; })},
      {"RunOptionsGetRunLogSeverityLevel",
       entry([](const RunOptions& options) { return options.severity; })},
      {"RunOptionsSetRunLogVerbosityLevel",
       entry([](RunOptions& options, int level) { options.verbosity = level; })},
      {"RunOptionsGetRunLogVerbosityLevel",
       entry([](const RunOptions& options) { return options.verbosity; })},
      {"AddRunConfigEntry", entry([](RunOptions& options, Text key, Text value) {
         options.settings[std::string(key)] = value;
       })},
      {"GetRunConfigEntry", plain([](const RunOptions* options, const char* key) {
         return find(options->settings, key);
       })},
      {"ReleaseRunOptions", release<RunOptions>()},
  };
}

Entries pair_entries() {
  return {
      {"CreateKeyValuePairs", plain([](Pairs** out) { *out = new Pairs(); })},
      {"AddKeyValuePair", plain([](Pairs* pairs, const char* key, const char* value) {
         if (key != nullptr && value != nullptr) pairs->settings[key] = value;
         pairs->list();
       })},
      {"RemoveKeyValuePair", plain([](Pairs* pairs, const char* key) {
         if (key != nullptr) pairs->settings.erase(key);
         pairs->list();
       })},
      {"GetKeyValue",
       plain([](const Pairs* pairs, const char* key) { return find(pairs->settings, key); })},
      {"GetKeyValuePairs", plain([](const Pairs* pairs, Texts* keys, Texts* values, size_t* count) {
         *keys = pairs->keys.data();
         *values = pairs->values.data();
         *count = pairs->keys.size();
       })},
      {"ReleaseKeyValuePairs", release<Pairs>()},
  };
}

}  // namespace

Entries option_entries() {
  Entries entries;
  for (const auto group : {environment_entries, provider_entries, session_option_entries,
                           run_option_entries, pair_entries}) {
    entries.merge(group());
  }
  for (const Text needless : {"EnableTelemetryEvents",
                              "DisableTelemetryEvents",
                              "SetLanguageProjection",
                              "SetGlobalInterOpNumThreads",
                              "SetGlobalSpinControl",
                              "SetGlobalDenormalAsZero",
                              "SetGlobalIntraOpThreadAffinity",
                              "SetSessionExecutionMode",
                              "SetInterOpNumThreads",
                              "SetSessionGraphOptimizationLevel",
                              "SetDeterministicCompute",
                              "EnableMemPattern",
                              "DisableMemPattern",
                              "EnableCpuMemArena",
                              "DisableCpuMemArena",
                              "SetSessionLogId",
                              "SetSessionLogVerbosityLevel",
                              "SetSessionLogSeverityLevel",
                              "AddFreeDimensionOverride",
                              "CreateAndRegisterAllocator",
                              "CreateAndRegisterAllocatorV2",
                              "UnregisterAllocator"}) {
    entries[needless] = ignored();
  }
  return entries;
}

}  // namespace hotloop::ort
