// ONNX Runtime's own API, as the plug-in calls it, and the way back from exceptions to its
// statuses.
#pragma once

// The table comes from whichever ONNX Runtime loads the plug-in. None is linked.
#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <cstdint>
#include <exception>

#include "ort/policy.hpp"

namespace hotloop::ort::plugin {

/// The oldest release, 1.24, that the plug-in runs in. It uses nothing newer, whatever the headers.
inline constexpr uint32_t kApiVersion = 24;

inline constexpr const char* kProviderName = "HotloopExecutionProvider";

/// NVIDIA's number on the PCI bus, by which ONNX Runtime knows "cuda" memory.
inline constexpr uint32_t kNvidia = 0x10DE;

/// Does `work`, and returns null or the status of what it threw.
template <class Work>
OrtStatus* status_of(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const Ort::Exception& error) {
    return Ort::GetApi().CreateStatus(error.GetOrtErrorCode(), error.what());
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(static_cast<OrtErrorCode>(code_of(error)), error.what());
  }
}

}  // namespace hotloop::ort::plugin
