// The table's functions that make, describe and run a session.
#include "ort/entry.hpp"
#include "ort/session.hpp"
#include "ort/types.hpp"
#include "ort/values.hpp"

namespace hotloop::ort {
namespace {

using Source = InferenceSession::Source;
using Names = const char* const*;
using Declarations = const std::vector<TensorInfo>& (Session::*)() const;

template <Declarations List>
const TensorInfo& declaration(const InferenceSession& session, size_t index) {
  const std::vector<TensorInfo>& all = (session.engine().*List)();
  if (index >= all.size())
    refuse(Code::Fail, "the index is {}, but there are only {}", index, all.size());
  return all[index];
}

template <Declarations List>
Entry count_entry() {
  return entry([](const InferenceSession& session) { return (session.engine().*List)().size(); });
}

template <Declarations List>
Entry name_entry() {
  return entry([](const InferenceSession& session, size_t index, Allocator& allocator) {
    return allocator.copy(declaration<List>(session, index).name);
  });
}

template <Declarations List>
Entry type_entry() {
  return entry([](const InferenceSession& session, size_t index) {
    return new Type(type_of(declaration<List>(session, index), session.options().sizes));
  });
}

template <std::string Metadata::*Field>
Entry text_entry() {
  return entry([](const Metadata& metadata, Allocator& allocator) {
    return allocator.copy(metadata.*Field);
  });
}

InferenceSession* new_session(const Environment& environment, const Source& model,
                              const SessionOptions* options) {
  return new InferenceSession(environment, model, options != nullptr ? *options : SessionOptions());
}

template <class T>
std::span<T> list(T* items, size_t count) {
  return {count == 0 ? items : &required(items), count};
}

Entry run_entry() {
  return entry([](InferenceSession& session, const RunOptions* options, Names input_names,
                  const Value* const* inputs, size_t input_count, Names output_names,
                  size_t output_count, Value** outputs) {
    NamedData feed;
    feed.reserve(input_count);
    for (size_t i = 0; i < input_count; ++i) {
      feed.emplace_back(&required(list(input_names, input_count)[i]),
                        required(list(inputs, input_count)[i]).datum);
    }
    std::vector<Request> requests;
    requests.reserve(output_count);
    for (size_t i = 0; i < output_count; ++i) {
      const Value* given = list(outputs, output_count)[i];
      requests.push_back({&required(list(output_names, output_count)[i]),
                          given != nullptr ? &given->tensor() : nullptr,
                          given != nullptr ? given->memory.memory() : Memory::Host});
    }
    std::vector<Datum> results = session.run(options, feed, requests);
    for (size_t i = 0; i < output_count; ++i) {
      if (outputs[i] == nullptr) outputs[i] = new Value{std::move(results[i])};
    }
  });
}

}  // namespace

Entries session_entries() {
  return {
      {"CreateSession", entry([](const Environment& environment, std::string_view path,
                                 const SessionOptions* options) {
         return new_session(environment, std::filesystem::path(path), options);
       })},
      {"CreateSessionFromArray", entry([](const Environment& environment, const std::byte* data,
                                          size_t size, const SessionOptions* options) {
         return new_session(environment, list(data, size), options);
       })},
      {"SessionReleaseCapturedGraph", ignored()},
      {"ReleaseSession", release<InferenceSession>()},
      {"Run", run_entry()},
      {"SessionGetInputCount", count_entry<&Session::inputs>()},
      {"SessionGetInputName", name_entry<&Session::inputs>()},
      {"SessionGetInputTypeInfo", type_entry<&Session::inputs>()},
      {"SessionGetOutputCount", count_entry<&Session::outputs>()},
      {"SessionGetOutputName", name_entry<&Session::outputs>()},
      {"SessionGetOutputTypeInfo", type_entry<&Session::outputs>()},
      {"SessionGetOverridableInitializerCount", count_entry<&Session::overridable_inputs>()},
      {"SessionGetOverridableInitializerName", name_entry<&Session::overridable_inputs>()},
      {"SessionGetOverridableInitializerTypeInfo", type_entry<&Session::overridable_inputs>()},
      {"SessionEndProfiling", entry([](InferenceSession& session, Allocator& allocator) {
         return allocator.copy(session.profile().finish());
       })},
      {"SessionGetProfilingStartTimeNs",
       entry([](InferenceSession& session) { return session.profile().start_nanoseconds(); })},
      {"SessionGetModelMetadata", entry([](const InferenceSession& session) {
         return new Metadata(session.engine().metadata());
       })},
      {"ModelMetadataGetProducerName", text_entry<&Metadata::producer>()},
      {"ModelMetadataGetDomain", text_entry<&Metadata::domain>()},
      {"ModelMetadataGetDescription", text_entry<&Metadata::description>()},
      {"ModelMetadataGetGraphName", text_entry<&Metadata::graph_name>()},
      {"ModelMetadataGetGraphDescription", text_entry<&Metadata::graph_description>()},
      {"ModelMetadataGetVersion",
       entry([](const Metadata& metadata) { return metadata.version.value_or(INT64_MAX); })},
      {"ModelMetadataLookupCustomMetadataMap",
       entry([](const Metadata& metadata, Allocator& allocator, std::string_view key) {
         const auto found = metadata.properties.find(std::string(key));
         return found != metadata.properties.end() ? allocator.copy(found->second) : nullptr;
       })},
      {"ModelMetadataGetCustomMetadataMapKeys",
       entry([](const Metadata& metadata, Allocator& allocator, char**& keys, int64_t& count) {
         keys = allocator.array<char*>(metadata.properties.size());
         count = 0;
         for (const auto& [key, value] : metadata.properties) keys[count++] = allocator.copy(key);
       })},
      {"ReleaseModelMetadata", release<Metadata>()},
  };
}

}  // namespace hotloop::ort
