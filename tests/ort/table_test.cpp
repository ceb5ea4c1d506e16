// What libonnxruntime.so does where ONNX Runtime differs. tests/abi compares the rest.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

#include "ort/slots.hpp"

namespace {

using Entry = void (*)();

struct ApiBase {
  const Entry* (*api)(uint32_t version);
  const char* (*release)();
};

}  // namespace

extern "C" const ApiBase* OrtGetApiBase();
extern "C" void* OrtSessionOptionsAppendExecutionProvider_CUDA(void* options, int device_id);

namespace {

const std::vector<std::string>& slot_names() {
  static std::istringstream words{std::string(hotloop::ort::kSlotNames)};
  static const std::vector<std::string> names{std::istream_iterator<std::string>(words), {}};
  return names;
}

template <class Result = void*, class... Arguments>
Result call(const char* name, Arguments... arguments) {
  const Entry entry =
      OrtGetApiBase()->api(24)[std::ranges::find(slot_names(), name) - slot_names().begin()];
  return reinterpret_cast<Result (*)(Arguments...)>(entry)(arguments...);
}

template <class... Arguments>
void* make(const char* name, Arguments... arguments) {
  void* made = nullptr;
  EXPECT_EQ(call(name, arguments..., &made), nullptr) << name;
  return made;
}

void expect_status(void* status, int code, const char* words) {
  EXPECT_EQ(call<int>("GetErrorCode", status), code);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, words, call<const char*>("GetErrorMessage", status));
  call<void>("ReleaseStatus", status);
}

constexpr int kInvalidArgument = 2;
constexpr int kNotImplemented = 9;

TEST(OrtTable, ServesOldVersionsAndHasNoNullSlot) {
  for (const uint32_t version : {1, 14, 24, 32}) {
    const Entry* table = OrtGetApiBase()->api(version);
    ASSERT_NE(table, nullptr);
    EXPECT_EQ(std::count(table, table + 640, nullptr), 0);
  }
  EXPECT_EQ(OrtGetApiBase()->api(1000), nullptr);
}

TEST(OrtTable, TheReleaseIsTheNewestThatIsServed) {
  const int minor = std::stoi(std::string(OrtGetApiBase()->release()).substr(2));
  EXPECT_NE(OrtGetApiBase()->api(minor), nullptr);
  EXPECT_EQ(OrtGetApiBase()->api(minor + 1), nullptr);
}

TEST(OrtTable, CudaOptionsAreReadBackAsTritonServerDoes) {
  void* const options = make("CreateCUDAProviderOptions");
  const char* const keys[] = {"device_id", "use_tf32", "cudnn_conv_algo_search"};
  const char* const values[] = {"3", "0", "DEFAULT"};
  ASSERT_EQ(call("UpdateCUDAProviderOptions", options, keys, values, std::size(keys)), nullptr);
  void* const stream = reinterpret_cast<void*>(64);
  call("UpdateCUDAProviderOptionsWithValue", options, "user_compute_stream", stream);
  EXPECT_EQ(make("GetCUDAProviderOptionsByName", options, "user_compute_stream"), stream);
  void* const allocator = make("GetAllocatorWithDefaultOptions");
  void* const text = make("GetCUDAProviderOptionsAsString", options, allocator);
  EXPECT_STREQ(static_cast<char*>(text),
               "device_id=3;use_tf32=0;gpu_mem_limit=18446744073709551615;user_compute_stream=64");
  call("AllocatorFree", allocator, text);
  call<void>("ReleaseCUDAProviderOptions", options);
}

TEST(OrtTable, WebGpuMemoryCanBeNamedButHoldsNoTensor) {
  void* const memory = make("CreateMemoryInfo", "WebGPU_Buf", 0, 0, 0);
  float element = 0;
  void* value = nullptr;
  expect_status(call("CreateTensorWithDataAsOrtValue", memory, &element, sizeof element, nullptr,
                     size_t{0}, 1, &value),
                kInvalidArgument, "WebGPU_Buf");
  call<void>("ReleaseMemoryInfo", memory);
}

TEST(OrtTable, AMissingFunctionNamesItself) {
  for (const char* name : {"FillStringTensor", "RunAsync", "KernelContext_GetSyncStream"}) {
    expect_status(call(name), kNotImplemented, name);
  }
  const auto* compiling = call<const Entry*>("GetCompileApi");
  expect_status(reinterpret_cast<void* (*)()>(compiling[1])(), kNotImplemented, "OrtCompileApi");
}

TEST(OrtTable, NullArgumentsAreRefused) {
  expect_status(call("CreateSessionOptions", nullptr), kInvalidArgument, "null");
  expect_status(OrtSessionOptionsAppendExecutionProvider_CUDA(nullptr, 0), kInvalidArgument,
                "null");
}

TEST(OrtTable, AMissingGpuFallsToTheCpuWithAWarning) {
  // An IR version, a graph that returns its float32 input "x", and operator set 17.
  constexpr std::string_view kModel =
      "\x08\x08\x3a\x16\x5a\x09\x0a\x01x\x12\x04\x0a\x02\x08\x01"
      "\x62\x09\x0a\x01x\x12\x04\x0a\x02\x08\x01\x42\x02\x10\x11";
  std::string log;
  const auto logger = +[](void* text, int, const char*, const char*, const char*,
                          const char* line) { static_cast<std::string*>(text)->append(line); };
  void* const environment = make("CreateEnvWithCustomLogger", logger, &log, 2, "test");
  void* const options = make("CreateSessionOptions");
  ASSERT_EQ(OrtSessionOptionsAppendExecutionProvider_CUDA(options, 99), nullptr);
  call<void>("ReleaseSession",
             make("CreateSessionFromArray", environment, kModel.data(), kModel.size(), options));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "CUDAExecutionProvider is not available", log);
  call<void>("ReleaseSessionOptions", options);
  call<void>("ReleaseEnv", environment);
}

}  // namespace
