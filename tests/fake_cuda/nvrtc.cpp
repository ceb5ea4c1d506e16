// The stand-in for NVRTC.
#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <utility>

#include "compiler.hpp"
#include "driver.hpp"

namespace {

/// A cubin is a list of strings, each ended by a zero: this, the name, the source, the options, an
/// empty one, the names and texts of the headers, and another empty one.
constexpr std::string_view kMagic = "fake cubin";

constexpr std::string_view kArchitecture = "-arch=sm_";

}  // namespace

struct _nvrtcProgram {  // NOLINT(readability-identifier-naming)
  fake::Unit unit;
  std::string cubin;
};

namespace fake {

int Unit::architecture() const { return std::stoi(options.at(0).substr(kArchitecture.size())); }

bool Unit::is_for_hopper() const { return options.at(0).ends_with("90a"); }

bool Unit::has_clusters() const { return std::ranges::count(options, "-DHAS_CLUSTERS") > 0; }

Unit Unit::from_cubin(const void* cubin) {
  const char* at = static_cast<const char*>(cubin);
  const auto next = [&] {
    std::string text = at;
    at += text.size() + 1;
    return text;
  };
  expect(next() == kMagic, "the cubin is the stand-in's", CUDA_ERROR_INVALID_IMAGE);
  Unit unit{next(), next()};
  for (std::string option; !(option = next()).empty();) unit.options.push_back(option);
  for (std::string name; !(name = next()).empty();) unit.headers[name] = next();
  return unit;
}

}  // namespace fake

nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = fake::settings().driver_version / 1000;
  *minor = fake::settings().driver_version % 1000 / 10;
  return NVRTC_SUCCESS;
}

namespace {
constexpr std::array kArchitectures = {75, 80, 86, 89, 90, 100, 120};
}

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  *count =
      static_cast<int>(kArchitectures.size()) - (fake::settings().driver_version < 12080 ? 2 : 0);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* architectures) {
  int count = 0;
  nvrtcGetNumSupportedArchs(&count);
  std::copy_n(kArchitectures.begin(), count, architectures);
  return NVRTC_SUCCESS;
}

const char* nvrtcGetErrorString(nvrtcResult /*status*/) { return "an error of the stand-in"; }

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name,
                               int count, const char* const* texts, const char* const* names) {
  *program = new _nvrtcProgram{{name, source}};
  for (int header = 0; header < count; ++header)
    (*program)->unit.headers[names[header]] = texts[header];
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete std::exchange(*program, nullptr);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  if (count < 1 || !std::string_view(options[0]).starts_with(kArchitecture)) {
    return NVRTC_ERROR_INVALID_OPTION;
  }
  const auto append = [&](std::string_view text) { (program->cubin += text) += '\0'; };
  append(kMagic);
  append(program->unit.name);
  append(program->unit.source);
  std::for_each(options, options + count, append);
  append("");
  for (const auto& [name, text] : program->unit.headers) {
    append(name);
    append(text);
  }
  append("");
  fake::guarded([] { ++fake::observed().compilations; });
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram /*program*/, size_t* bytes) {
  *bytes = 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram /*program*/, char* log) {
  *log = '\0';
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* bytes) {
  *bytes = program->cubin.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  std::ranges::copy(program->cubin, cubin);
  return NVRTC_SUCCESS;
}
