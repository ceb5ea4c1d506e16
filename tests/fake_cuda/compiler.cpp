#include "compiler.hpp"

#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/hash.hpp"
#include "driver.hpp"

namespace fake {
namespace {

namespace fs = std::filesystem;

// Kernels pun types as CUDA lets them, and their integers wrap.
constexpr const char* kFlags =
    "-std=c++20 -x c++ -w -shared -fPIC -pipe -nostdinc -nostdlib -fno-exceptions -fno-rtti "
    "-fno-strict-aliasing -fwrapv -fno-math-errno -fvisibility-inlines-hidden";
constexpr const char* kFastFlags = "-O2 -march=native";
constexpr const char* kCheckedFlags =
    "-Og -fsanitize=alignment,bounds,integer-divide-by-zero,shift-exponent"
#ifndef __clang__
    " -fsanitize=kernel-address --param asan-instrumentation-with-call-threshold=0"
    " --param asan-stack=0 --param asan-globals=0"
#endif
    ;

std::string contents_of(const fs::path& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

const std::map<std::string, std::string>& shim() {
  static const auto files = [] {
    std::map<std::string, std::string> read;
    for (const auto& entry : fs::directory_iterator(FAKE_CUDA_SOURCE "/shim")) {
      read[entry.path().filename()] = contents_of(entry.path());
    }
    return read;
  }();
  return files;
}

fs::path cache_path(const std::string& recipe, const Unit& unit, const char* extension) {
  std::string text = recipe + unit.source;
  for (const auto& [name, header] : unit.headers) text += name + header;
  const hotloop::Digest digest = hotloop::digest_of(text.data(), text.size());
  fs::create_directories(settings().cache_folder);
  return fmt::format("{}/{:016x}{:016x}{}", settings().cache_folder, digest.high, digest.low,
                     extension);
}

/// A kernel that never asks which card it is for is compiled once for all of them.
std::string definitions_for(const Unit& unit) {
  const auto mentions = [&](const char* macro) {
    const auto header_does = [&](const auto& header) {
      return !shim().contains(header.first) && header.first != "scalar_functions.hpp" &&
             header.second.find(macro) != std::string::npos;
    };
    return unit.source.find(macro) != std::string::npos ||
           std::ranges::any_of(unit.headers, header_does);
  };
  std::string definitions = fmt::format("-DSHIM_ARCHITECTURE={}",
                                        mentions("__CUDA_ARCH__") ? 10 * unit.architecture() : 0);
  for (const std::string& option : unit.options) {
    if (option.starts_with("-D") && mentions(option.c_str() + 2)) definitions += " " + option;
  }
  return definitions;
}

void* real_nvrtc_function(const char* name) {
  static void* const library =
      dlopen(settings().real_nvrtc.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  expect(library != nullptr, "the real NVRTC was found at build time", CUDA_ERROR_NOT_FOUND);
  return dlsym(library, name);
}
#define REAL(function) reinterpret_cast<decltype(&(function))>(real_nvrtc_function(#function))

void compile_with_nvrtc(const Unit& unit) {
  std::vector<const char*> options;
  std::vector<const char*> names;
  std::vector<const char*> texts;
  std::string recipe = settings().real_nvrtc;
  for (const std::string& option : unit.options) {
    options.push_back(option.c_str());
    recipe += option;
  }
  const fs::path passed = cache_path(recipe, unit, ".passed");
  if (fs::exists(passed)) return;
  for (const auto& [name, text] : unit.headers) {
    names.push_back(name.c_str());
    texts.push_back(text.c_str());
  }
  nvrtcProgram program = nullptr;
  REAL(nvrtcCreateProgram)
  (&program, unit.source.c_str(), unit.name.c_str(), static_cast<int>(names.size()), texts.data(),
   names.data());
  const nvrtcResult status =
      REAL(nvrtcCompileProgram)(program, static_cast<int>(options.size()), options.data());
  size_t bytes = 0;
  REAL(nvrtcGetProgramLogSize)(program, &bytes);
  std::string log(bytes, '\0');
  REAL(nvrtcGetProgramLog)(program, log.data());
  REAL(nvrtcDestroyProgram)(&program);

  const std::string heading = fmt::format("NVRTC on {} with {}:\n", unit.name, unit.options[0]);
  if (status != NVRTC_SUCCESS) throw Refusal{CUDA_ERROR_INVALID_SOURCE, heading + log};
  // These are ptxas saying that it serialised wgmma, or ignored setmaxnreg.
  if (log.find("(C75") != std::string::npos) {
    std::fprintf(stderr, "%s%s\n", heading.c_str(), log.c_str());
    return;
  }
  std::ofstream(passed).flush();
}

}  // namespace

std::string compile_for_host(const Unit& unit) {
  const std::string command =
      fmt::format("'{}' {} {} {} -I.", FAKE_CUDA_COMPILER, kFlags,
                  settings().fast ? kFastFlags : kCheckedFlags, definitions_for(unit));
  Unit host = unit;
  for (const auto& [name, text] : shim()) host.headers[name] = text;
  const fs::path library = cache_path(command, host, ".so");
  if (fs::exists(library)) return library;

  const fs::path folder = fmt::format("{}.{:08x}", library.string(), std::random_device()());
  fs::create_directories(folder);
  for (const auto& [name, text] : host.headers) std::ofstream(folder / name) << text;
  std::ofstream(folder / unit.name) << unit.source;
  const std::string line =
      fmt::format("cd '{}' && {} '{}' -x none '{}/libcuda.so.1' -lgcc -o kernel.so 2> messages",
                  folder.string(), command, unit.name, FAKE_CUDA_BUILD);
  if (std::system(line.c_str()) != 0) {
    throw Refusal{CUDA_ERROR_INVALID_SOURCE,
                  fmt::format("{}\n{}", line, contents_of(folder / "messages"))};
  }
  fs::rename(folder / "kernel.so", library);
  fs::remove_all(folder);
  return library;
}

void check_with_nvrtc(const Unit& unit) {
  compile_with_nvrtc(unit);
  if (unit.is_for_hopper()) return;
  Unit later = unit;
  for (const auto& [architecture, suffix] : {std::pair{80, ""}, {90, "a"}, {120, ""}}) {
    later.options[0] = fmt::format("-arch=sm_{}{}", architecture, suffix);
    later.options.emplace_back("-DHAS_MMA");
    later.options.emplace_back(architecture >= 90 ? "-DHAS_PDL" : "-DHAS_ASYNC_COPY");
    const bool is_known = architecture < 100 || settings().driver_version >= 12080;
    if (is_known && architecture > unit.architecture()) compile_with_nvrtc(later);
  }
}

}  // namespace fake
