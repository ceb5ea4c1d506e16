// The OrtApi table, statuses, and the library's exported symbols.
#include <array>
#include <cstdint>
#include <cstdio>
#include <vector>

#include "base/fail.hpp"
#include "ort/entry.hpp"
#include "ort/options.hpp"
#include "ort/slots.hpp"

namespace hotloop::ort {

Status* current_status() noexcept {
  try {
    throw;
  } catch (const std::exception& error) {
    return new Status(code_of(error), error.what());
  }
}

namespace {

/// Later versions add slots after the named ones, so the table has room to spare.
constexpr uint32_t kNewestVersion = HOTLOOP_ORT_NEWEST_VERSION;
constexpr size_t kSlots = 640;

using Table = std::array<Entry, kSlots>;

const std::vector<std::string_view>& slot_names() {
  static const std::vector<std::string_view> names = [] {
    constexpr std::string_view kSpace = " \n";
    std::vector<std::string_view> words;
    for (size_t end = 0; end + 1 < kSlotNames.size();) {
      const size_t start = kSlotNames.find_first_not_of(kSpace, end);
      end = kSlotNames.find_first_of(kSpace, start);
      words.push_back(kSlotNames.substr(start, end - start));
    }
    return words;
  }();
  return names;
}

Status* not_implemented(std::string_view what) {
  return new Status(Code::NotImplemented,
                    fmt::format("hotloop's libonnxruntime does not implement {}", what));
}

[[gnu::noinline]] Status* missing_slot(size_t slot) {
  return not_implemented(slot < slot_names().size() ? std::string(slot_names()[slot])
                                                    : fmt::format("slot {} of OrtApi", slot));
}

template <size_t Slot>
Status* missing() {
  return missing_slot(Slot);
}

template <size_t... Slots>
Table all_missing(std::index_sequence<Slots...> /*slots*/) {
  return {reinterpret_cast<Entry>(&missing<Slots>)...};
}

/// The entry that returns a further table. The C# binding reads these too, so they are not null.
template <const char* Name>
Entry missing_table() {
  return plain([]() -> const Table* {
    static const Table table = [] {
      Table entries;
      entries.fill(plain([] { return not_implemented(Name); }));
      return entries;
    }();
    return &table;
  });
}

constexpr char kCompileApi[] = "OrtCompileApi";
constexpr char kEditorApi[] = "OrtModelEditorApi";
constexpr char kProviderApi[] = "OrtEpApi";
constexpr char kInteropApi[] = "OrtInteropApi";

Entries general_entries() {
  return {
      {"CreateStatus", plain([](Code code, const char* text) {
         return new Status(code, text != nullptr ? text : "");
       })},
      {"GetErrorCode",
       plain([](const Status* status) { return status != nullptr ? status->code : Code::Ok; })},
      {"GetErrorMessage",
       plain([](const Status* status) { return status != nullptr ? status->what() : ""; })},
      {"ReleaseStatus", release<Status>()},
      {"GetBuildInfoString", plain([]() -> const char* { return "hotloop " HOTLOOP_VERSION; })},
      {"GetTrainingApi", ignored()},
      {"GetExperimentalFunction", ignored()},
      {"GetCompileApi", missing_table<kCompileApi>()},
      {"GetModelEditorApi", missing_table<kEditorApi>()},
      {"GetEpApi", missing_table<kProviderApi>()},
      {"GetInteropApi", missing_table<kInteropApi>()},
  };
}

Table make_table() {
  Entries served;
  for (const auto group : {general_entries, option_entries, memory_entries, type_entries,
                           value_entries, session_entries, binding_entries}) {
    served.merge(group());
  }
  Table table = all_missing(std::make_index_sequence<kSlots>());
  for (size_t slot = 0; slot < slot_names().size(); ++slot) {
    const std::string_view name = slot_names()[slot];
    if (const auto found = served.extract(name)) {
      table[slot] = found.mapped();
    } else if (name.starts_with("Release")) {
      table[slot] = ignored();  // No such object is ever the caller's.
    }
  }
  ensure(served.empty(), "every entry has a slot");
  return table;
}

const Table* get_api(uint32_t version) {
  static const Table table = make_table();
  if (version >= 1 && version <= kNewestVersion) return &table;
  std::fprintf(stderr, "hotloop serves versions 1 to %u of ONNX Runtime's API, not %u\n",
               kNewestVersion, version);
  return nullptr;
}

/// Bindings compare the release with the one that they were made for, so it is the newest served.
struct ApiBase {
  const Table* (*api)(uint32_t) = get_api;
  const char* (*version)() = []() -> const char* { return HOTLOOP_ORT_RELEASE; };
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const void* OrtGetApiBase() {
  static constexpr ApiBase kBase;
  return &kBase;
}

void* OrtSessionOptionsAppendExecutionProvider_CPU(void* options, int /*use_arena*/) {
  auto append = [](SessionOptions& given) { given.providers.push_back({kCpu}); };
  return Guarded<decltype(append)>::call(static_cast<SessionOptions*>(options));
}

void* OrtSessionOptionsAppendExecutionProvider_CUDA(void* options, int device_id) {
  auto append = [](SessionOptions& given, int ordinal) {
    given.providers.push_back({kCuda, {ordinal}});
  };
  return Guarded<decltype(append)>::call(static_cast<SessionOptions*>(options), device_id);
}
}
#pragma GCC visibility pop

}  // namespace hotloop::ort
