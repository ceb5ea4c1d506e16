// A program for ONNX Runtime's C++ API, which prints a line for each good or bad use of it.
// It runs in the folder of the models. Its argument is "cpu" or "cuda".
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <iterator>
#include <numeric>
#include <string>
#include <vector>

namespace {

using Sizes = std::vector<int64_t>;
using Names = std::vector<const char*>;

bool use_cuda = false;

template <class... Items>
void say(const Items&... items) {
  ((std::cout << ' ' << items), ...);
}

template <class Function>
void attempt(const char* name, Function function) {
  std::cout << name << ':';
  try {
    function();
  } catch (const Ort::Exception& error) {
    say("error", error.GetOrtErrorCode());
  }
  std::cout << std::endl;
}

void show(const Ort::ConstTypeInfo& type) {
  say("kind", type.GetONNXType());
  if (type.GetONNXType() == ONNX_TYPE_SEQUENCE) {
    show(type.GetSequenceTypeInfo().GetSequenceElementType().GetConst());
  } else if (type.GetONNXType() == ONNX_TYPE_OPTIONAL) {
    show(type.GetOptionalTypeInfo().GetOptionalElementType().GetConst());
  } else {
    const auto tensor = type.GetTensorTypeAndShapeInfo();
    say("element", tensor.GetElementType(), tensor.HasShape());
    for (const int64_t size : tensor.GetShape()) say(size);
    for (const char* name : tensor.GetSymbolicDimensions()) say(std::string("'") + name + "'");
  }
}

void show(const Ort::Value& value) {
  if (!value.HasValue()) return say("absent");
  if (!value.IsTensor()) {
    for (size_t i = 0; i < value.GetCount(); ++i) {
      show(value.GetValue(static_cast<int>(i), Ort::AllocatorWithDefaultOptions()));
    }
    return;
  }
  show(value.GetTypeInfo().GetConst());
  say(value.GetTensorMemoryInfo().GetAllocatorName(), value.GetTensorSizeInBytes(), '=');
  const size_t count = value.GetTensorTypeAndShapeInfo().GetElementCount();
  for (size_t i = 0; i < count; ++i) say(value.GetTensorData<float>()[i]);
}

void show(const std::vector<Ort::Value>& values) {
  for (const Ort::Value& value : values) show(value);
}

void show(const Ort::Session& session) {
  const Ort::AllocatorWithDefaultOptions allocator;
  for (const std::string& name : session.GetInputNames()) say(name);
  for (const std::string& name : session.GetOutputNames()) say(name);
  for (size_t i = 0; i < session.GetInputCount(); ++i) show(session.GetInputTypeInfo(i).GetConst());
  for (size_t i = 0; i < session.GetOutputCount(); ++i)
    show(session.GetOutputTypeInfo(i).GetConst());
  for (size_t i = 0; i < session.GetOverridableInitializerCount(); ++i) {
    say(session.GetOverridableInitializerNameAllocated(i, allocator).get());
    show(session.GetOverridableInitializerTypeInfo(i).GetConst());
  }
}

Ort::MemoryInfo host() { return Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault); }

/// Counts up from 0.
template <class T = float>
Ort::Value tensor(const Sizes& shape) {
  auto value =
      Ort::Value::CreateTensor<T>(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size());
  T* const data = value.template GetTensorMutableData<T>();
  std::iota(data, data + value.GetTensorTypeAndShapeInfo().GetElementCount(), T{0});
  return value;
}

Ort::Value view(std::vector<float>& data, const Sizes& shape) {
  return Ort::Value::CreateTensor(host(), data.data(), data.size(), shape.data(), shape.size());
}

Ort::SessionOptions options() {
  Ort::SessionOptions result;
  result.SetIntraOpNumThreads(1).SetInterOpNumThreads(1).SetLogSeverityLevel(4).DisableMemPattern();
  result.SetGraphOptimizationLevel(ORT_ENABLE_BASIC).SetExecutionMode(ORT_SEQUENTIAL);
  if (use_cuda) {
    Ort::CUDAProviderOptions cuda;
    cuda.Update({{"device_id", "0"}, {"use_tf32", "0"}, {"cudnn_conv_algo_search", "HEURISTIC"}});
    result.AppendExecutionProvider_CUDA_V2(*cuda);
    result.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
  }
  return result;
}

std::vector<Ort::Value> run(Ort::Session& session, const char* input, const Ort::Value& value,
                            const Names& outputs = {"y", "total"}) {
  return session.Run(Ort::RunOptions{nullptr}, &input, &value, 1, outputs.data(), outputs.size());
}

std::string contents(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

void loading(const Ort::Env& env) {
  const std::string bytes = contents("weighted.onnx");
  const Ort::AllocatorWithDefaultOptions allocator;
  attempt("from memory", [&] { show(Ort::Session(env, bytes.data(), bytes.size(), options())); });
  attempt("no options",
          [&] { show(Ort::Session(env, "weighted.onnx", Ort::SessionOptions{nullptr})); });
  attempt("container types",
          [&] { show(Ort::Session(env, "containers.onnx", options().Clone())); });
  attempt("bad no file", [&] { Ort::Session(env, "absent.onnx", options()); });
  attempt("bad cut short", [&] { Ort::Session(env, bytes.data(), 70, options()); });
  attempt("bad index", [&] { Ort::Session(env, "weighted.onnx", options()).GetInputTypeInfo(1); });
  attempt("metadata", [&] {
    const auto about = Ort::Session(env, "weighted.onnx", options()).GetModelMetadata();
    say(about.GetProducerNameAllocated(allocator).get(), about.GetDomainAllocated(allocator).get(),
        about.GetDescriptionAllocated(allocator).get(),
        about.GetGraphNameAllocated(allocator).get(),
        about.GetGraphDescriptionAllocated(allocator).get(), about.GetVersion());
    for (const auto& key : about.GetCustomMetadataMapKeysAllocated(allocator)) {
      say(key.get(), about.LookupCustomMetadataMapAllocated(key.get(), allocator).get());
    }
    say(about.LookupCustomMetadataMapAllocated("absent", allocator) == nullptr);
  });
  attempt("saved model", [&] {
    Ort::SessionOptions saving = options();
    saving.SetOptimizedModelFilePath("saved.onnx");
    Ort::Session(env, "weighted.onnx", saving);
    Ort::Session saved(env, "saved.onnx", options());
    show(run(saved, "x", tensor({1, 3})));
    std::remove("saved.onnx");
  });
  Ort::SessionOptions fixed = options();
  Ort::ThrowOnError(Ort::GetApi().AddFreeDimensionOverrideByName(fixed, "batch", 2));
  Ort::Session pairs(env, "weighted.onnx", fixed);
  attempt("fixed size", [&] { show(pairs), show(run(pairs, "x", tensor({2, 3}))); });
  attempt("bad fixed size", [&] { run(pairs, "x", tensor({3, 3})); });

  std::vector<float> factors{3, 2, 1};
  const Ort::Value scale = view(factors, {3});
  Ort::SessionOptions supplying = options();
  supplying.AddInitializer("scale", scale);
  attempt("supplied initialiser", [&] {
    Ort::Session session(env, "weighted.onnx", supplying);
    show(run(session, "x", tensor({2, 3})));
  });
  attempt("bad repeated initialiser", [&] { supplying.AddInitializer("scale", scale); });
}

void settings() {
  attempt("entries", [] {
    Ort::SessionOptions given;
    given.AddConfigEntry("key", "value");
    say(given.HasConfigEntry("key"), given.HasConfigEntry("other"), given.GetConfigEntry("key"));
    Ort::RunOptions call;
    call.SetRunTag("tag").SetRunLogSeverityLevel(3).AddConfigEntry("key", "value");
    say(call.GetRunTag(), call.GetRunLogSeverityLevel(), call.GetRunLogVerbosityLevel(),
        call.GetConfigEntry("key"));
    Ort::KeyValuePairs pairs({{"a", "1"}, {"b", "2"}});
    pairs.Remove("a");
    say(pairs.GetValue("b"), pairs.GetKeyValuePairs().size(), Ort::GetAvailableProviders().back());
  });
  attempt("bad entry", [] { Ort::SessionOptions().GetConfigEntry("key"); });
  attempt("status", [] {
    const Ort::Status status("text", ORT_EP_FAIL);
    say(status.GetErrorMessage(), status.GetErrorCode());
  });
  attempt("memory", [] {
    for (const char* name : {"Cpu", "Cuda", "CudaPinned"}) {
      const Ort::MemoryInfo info(name, OrtDeviceAllocator, 0, OrtMemTypeDefault);
      say(info.GetAllocatorName(), info.GetAllocatorType(), info.GetDeviceId(),
          info.GetMemoryType(), info.GetDeviceType(), info.GetDeviceMemoryType(),
          info.GetVendorId(), info == host());
    }
    say(Ort::MemoryInfo("WebGPU_Buffer", OrtDeviceAllocator, 0, OrtMemTypeDefault).GetDeviceType());
    say(host() == host(), Ort::AllocatorWithDefaultOptions().GetInfo().GetAllocatorName());
  });
}

void values() {
  std::vector<float> six(6, 1);
  attempt("tensors", [&] {
    show(tensor({})), show(tensor({0, 3})), show(view(six, {2, 2}));
    say(tensor({2, 3}).At<float>({1, 1}), view(six, {6}).GetTensorData<float>() == six.data());
  });
  attempt("bad short buffer", [&] { view(six, {7}); });
  attempt("bad negative size", [&] { view(six, {-1, 3}); });
  attempt("bad place", [&] { tensor({2, 3}).At<float>({2, 0}); });
  attempt("bad count of a tensor", [&] { tensor({2}).GetCount(); });
}

void calls(const Ort::Env& env) {
  Ort::Session session(env, "weighted.onnx", options());
  for (const int64_t batch : {0, 1, 4}) {
    attempt(("batch " + std::to_string(batch)).c_str(), [&] {
      show(run(session, "x", tensor({batch, 3})));
    });
  }
  attempt("reordered", [&] { show(run(session, "x", tensor({2, 3}), {"total", "y"})); });
  attempt("override into a buffer", [&] {
    const Ort::Value inputs[] = {tensor({3}), tensor({2, 3})};
    std::vector<float> totals(2);
    Ort::Value outputs[] = {view(totals, {2}), Ort::Value{nullptr}};
    session.Run({}, Names{"scale", "x"}.data(), inputs, 2, Names{"total", "y"}.data(), outputs, 2);
    say(totals[0], totals[1]), show(outputs[1]);
  });
  attempt("containers", [&] {
    std::vector<Ort::Value> items;
    for (const int64_t size : {2, 3}) items.push_back(tensor({size}));
    Ort::Session passing(env, "containers.onnx", options());
    show(run(passing, "items", Ort::Value::CreateSequence(items), {"same", "still"}));
  });
  attempt("bad input name", [&] { run(session, "z", tensor({2, 3})); });
  attempt("bad output name", [&] { run(session, "x", tensor({2, 3}), {"z"}); });
  attempt("bad no output", [&] { run(session, "x", tensor({2, 3}), {}); });
  attempt("bad type", [&] { run(session, "x", tensor<double>({2, 3})); });
  attempt("bad rank", [&] { run(session, "x", tensor({3})); });
  attempt("bad size", [&] { run(session, "x", tensor({3, 2})); });
  attempt("bad null input", [&] { run(session, "x", Ort::Value{nullptr}); });
  attempt("bad terminated", [&] {
    const Ort::Value x = tensor({2, 3});
    session.Run(Ort::RunOptions().SetTerminate(), Names{"x"}.data(), &x, 1, Names{"y"}.data(), 1);
  });
}

void bindings(const Ort::Env& env) {
  Ort::SessionOptions profiling = options();
  profiling.EnableProfiling("trace");
  Ort::Session session(env, "weighted.onnx", profiling);
  attempt("one buffer in and out", [&] {
    std::vector<float> state(3, 1);
    Ort::IoBinding binding(session);
    binding.BindInput("x", view(state, {1, 3}));
    binding.BindOutput("total", host());
    binding.BindOutput("y", view(state, {1, 3}));
    for (int step = 0; step < 2; ++step) session.Run({}, binding);
    binding.SynchronizeOutputs();
    for (const std::string& name : binding.GetOutputNames()) say(name);
    show(binding.GetOutputValues()), say(state[2]);
    binding.ClearBoundOutputs();
    say(binding.GetOutputNames().size(), binding.GetOutputValues().size());
  });
  attempt("a binding and buffers for each call", [&] {
    Ort::Allocator allocator(session, host());
    double sum = 0;
    for (int call = 0; call < 4096; ++call) {
      const Sizes shape{1, 3};
      Ort::Value x = Ort::Value::CreateTensor<float>(allocator, shape.data(), 2);
      const Ort::Value total = Ort::Value::CreateTensor<float>(allocator, shape.data(), 1);
      std::fill_n(x.GetTensorMutableData<float>(), 3, static_cast<float>(call));
      Ort::IoBinding binding(session);
      binding.BindInput("x", x);
      binding.BindOutput("total", total);
      session.Run({}, binding);
      sum += std::abs(*total.GetTensorData<float>() - 111.0 * call);
    }
    say(sum);
  });
  attempt("profile", [&] {
    const Ort::AllocatorWithDefaultOptions allocator;
    const std::string path = session.EndProfilingAllocated(allocator).get();
    say(path.substr(0, 6), session.GetProfilingStartTimeNs() > 0);
    std::rename(path.c_str(), "trace.json");
  });
  attempt("bad bound name", [&] { Ort::IoBinding(session).BindInput("z", tensor({1, 3})); });
  attempt("bad nothing bound", [&] { session.Run({}, Ort::IoBinding(session)); });
  attempt("bad bound type", [&] {
    Ort::IoBinding binding(session);
    binding.BindInput("x", tensor({1, 3}));
    binding.BindOutput("y", tensor<double>({1, 3}));
    session.Run({}, binding);
  });
}

}  // namespace

int main(int /*count*/, char** words) {
  use_cuda = words[1] == std::string("cuda");
  std::cout << "library: " << Ort::GetBuildInfoString() << '\n';
  const Ort::Env env(ORT_LOGGING_LEVEL_FATAL, "program");
  loading(env);
  settings();
  values();
  calls(env);
  bindings(env);
}
