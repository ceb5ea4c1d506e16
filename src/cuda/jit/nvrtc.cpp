#include "cuda/jit/nvrtc.hpp"

#include <algorithm>
#include <filesystem>
#include <map>
#include <mutex>

#include "base/fail.hpp"
#include "cpu/threads.hpp"
#include "cuda/jit/disk_cache.hpp"
#include "cuda/jit/embedded.hpp"
#include "cuda/jit/nvrtc_pool.hpp"
#include "cuda/jit/stalls.hpp"

namespace hotloop::cuda {

namespace {

struct Header {
  const char* text;
  Digest digest;
  std::vector<std::string_view> includes;
};

std::vector<std::string_view> includes_in(std::string_view text) {
  constexpr std::string_view kDirective = "#include \"";
  std::vector<std::string_view> names;
  for (size_t at = 0; (at = text.find(kDirective, at)) != std::string_view::npos;) {
    at += kDirective.size();
    names.push_back(text.substr(at, text.find('"', at) - at));
  }
  return names;
}

/// The embedded headers that `text` includes, directly or not, by name.
std::map<std::string, const Header*> headers_of(std::string_view text) {
  static const auto embedded = [] {
    std::map<std::string_view, Header> headers;
    for (const EmbeddedHeader& header : embedded_headers()) {
      headers[header.name] = {header.text, digest_of(header.text), includes_in(header.text)};
    }
    return headers;
  }();
  std::map<std::string, const Header*> found;
  for (auto pending = includes_in(text); !pending.empty();) {
    const auto header = embedded.find(pending.back());
    pending.pop_back();
    if (header == embedded.end() || !found.emplace(header->first, &header->second).second) continue;
    pending.insert(pending.end(), header->second.includes.begin(), header->second.includes.end());
  }
  return found;
}

/// Stands for all the headers that `text` includes.
Digest headers_digest(std::string_view text) {
  static std::mutex mutex;
  static auto& known = *new std::map<std::string, Digest>;
  std::string names;
  for (const std::string_view name : includes_in(text)) names += name;
  const std::lock_guard lock(mutex);
  const auto [entry, is_new] = known.try_emplace(names);
  if (is_new) {
    for (const auto& [name, header] : headers_of(text)) names += name + str(header->digest);
    entry->second = digest_of(names);
  }
  return entry->second;
}

std::pair<int, int> nvrtc_version() {
  std::pair<int, int> version;
  nvrtc().nvrtcVersion(&version.first, &version.second);
  return version;
}

}  // namespace

LibraryInfo nvrtc_info() {
  const auto [major, minor] = nvrtc_version();
  if (nvrtc_version() < std::pair(12, 4)) {
    fail<DeviceError>(
        "{} is NVRTC {}.{}, and hotloop needs 12.4; run `pip install -U nvidia-cuda-nvrtc-cu12`",
        nvrtc().library.path(), major, minor);
  }
  return {"NVRTC", fmt::format("{}.{}", major, minor), nvrtc().library.path()};
}

void require_nvrtc_for(int architecture) {
  const LibraryInfo info = nvrtc_info();
  int count = 0;
  nvrtc().nvrtcGetNumSupportedArchs(&count);
  std::vector<int> known(count);
  nvrtc().nvrtcGetSupportedArchs(known.data());
  if (std::ranges::count(known, architecture) > 0) return;
  fail<DeviceError>(
      "{} is NVRTC {}, which cannot compile for sm_{}; run `pip install -U nvidia-cuda-nvrtc{}`, "
      "or "
      "use device=\"cpu\"",
      info.path, info.version, architecture, nvrtc_version().first == 12 ? "-cu12" : "");
}

Compiler::Compiler(const Capabilities& device, bool stall_patch)
    : options_{fmt::format("-arch=sm_{}{}", device.architecture, device.wgmma ? "a" : ""),
               "-std=c++20", "-default-device", "--minimal"},
      mends_stalls_(stall_patch && has_short_stalls(nvrtc_version(), device.architecture)) {
  // From 12.9 on NVRTC has a disk cache of its own, which would only repeat hotloop's.
  if (nvrtc_version() >= std::pair(12, 9)) options_.emplace_back("--no-cache");
  if (device.mma) options_.emplace_back("-DHAS_MMA");
  if (device.async_copy) options_.emplace_back("-DHAS_ASYNC_COPY");
  if (device.clusters) options_.emplace_back("-DHAS_CLUSTERS");
  if (device.pdl) options_.emplace_back("-DHAS_PDL");

  // NVRTC does not report its patch level, so the size of its file stands for that.
  const LibraryInfo info = nvrtc_info();
  std::error_code ignored;
  std::string identity = fmt::format("{} {} {}", info.version,
                                     std::filesystem::file_size(info.path, ignored), mends_stalls_);
  for (const std::string& option : options_) identity += " " + option;
  identity_ = digest_of(identity);
}

Digest Compiler::key_of(const Source& source) const {
  const std::array parts = {identity_, headers_digest(source.text), source.digest};
  return hotloop::digest_of(parts.data(), sizeof parts);
}

std::string Compiler::compile(const Source& source) const {
  NvrtcJob job{source.name, source.text, options_};
  for (const auto& [name, header] : headers_of(source.text)) job.headers[name] = header->text;
  static auto& pool = *new NvrtcPool(cpu::usable_cores());
  std::string cubin = pool.take()->compile(job);
  if (mends_stalls_) edit_code(cubin, lengthen_stalls);
  return cubin;
}

}  // namespace hotloop::cuda
